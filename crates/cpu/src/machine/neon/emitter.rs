//! The state of one function's assembly.

use super::super::allocate::Location;
use super::super::assemble::JumpTarget;
use super::super::function::{MachineFunction, Provenance};
use super::super::types::MachineType;
use super::encode::{LoadOrStore, NeonWriter};
use super::registers::{BASES, VECTOR_BYTES, WORKSPACE};

pub(super) struct NeonEmitter<'a> {
    pub writer: &'a mut NeonWriter,
    pub function: &'a MachineFunction,
    /// One for each label.
    pub places: &'a [JumpTarget],
    pub exit: JumpTarget,
}

impl NeonEmitter<'_> {
    pub(super) fn load_address(&mut self, to: u8, from: Location) {
        match from {
            Location::Spilled(offset) => {
                self.writer.access(LoadOrStore::LOAD_ADDRESS, to, WORKSPACE, offset.into())
            }
            Location::Ambient(Provenance::Base(index), _) => {
                self.writer.access(LoadOrStore::LOAD_ADDRESS, to, BASES, i64::from(index) * 8)
            }
            Location::Ambient(Provenance::Constant(bits), _) => self.writer.set(to, bits as i64),
            other => self.writer.add_number(to, other.register(), 0),
        }
    }

    pub(super) fn load_vector(&mut self, to: u8, from: Location) {
        let lane_bytes = |class| MachineType { class, lanes: 1 }.lane_bytes();
        match from {
            Location::Spilled(offset) => {
                self.writer.access(LoadOrStore::load(VECTOR_BYTES), to, WORKSPACE, offset.into())
            }
            Location::Ambient(Provenance::Constant(bits), class) => {
                self.writer.load_constant(to, lane_bytes(class), |_| bits)
            }
            Location::Ambient(Provenance::Ramp(step), class) => {
                let bits = |lane: usize| step.wrapping_mul(lane as i64) as u64;
                self.writer.load_constant(to, lane_bytes(class), bits);
            }
            other => self.move_vector(to, other.register()),
        }
    }
}
