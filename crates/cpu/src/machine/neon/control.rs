//! Entering and leaving, jumps, addresses, and calls to libraries.

use std::sync::Arc;

use super::emitter::NeonEmitter;
use super::encode::{ADD, LoadOrStore, NeonCondition, NeonWriter};
use super::registers::{ADDRESS, BASES, CONSTANTS, FIRST, VECTOR_BYTES, WORKSPACE};
use super::vector::AND;
use crate::machine::allocate::{Location, Registers, members};
use crate::machine::assemble::{CodeWriter, JumpTarget};
use crate::machine::callout::Callout;
use crate::machine::function::{Condition, MachineOp, Provenance, RunParameter};
use crate::machine::types::Class;

const FRAME: u8 = 29;
const LINK: u8 = 30;
/// The stack pointer as an address, and zero as a number.
const STACK: u8 = 31;
const ZERO: u8 = 31;
/// A frame record, and the other registers that the calling convention has a function preserve.
const PRESERVED: [u8; 5] = [FRAME, LINK, WORKSPACE, BASES, CONSTANTS];
const PRESERVED_LOW_HALVES: std::ops::Range<u8> = 8..16;
const FRAME_BYTES: i64 = 112;

const SUBTRACT_SETTING_FLAGS: u32 = 0xeb00_0000;
const MULTIPLY: u32 = 0x9b00_7c00;
const DIVIDE: u32 = 0x9ac0_0800;
const SELECT: u32 = 0x9a80_0000;
const JUMP_TO_REGISTER: u32 = 0xd61f_0000;
const CALL: u32 = 0xd63f_0000;
const RETURN: u32 = 0xd65f_03c0;
const GREATEST_LANE: u32 = 0x6eb0_a800;

fn transfer_preserved(writer: &mut NeonWriter, addresses: LoadOrStore, vectors: LoadOrStore) {
    let all = PRESERVED.into_iter().map(|register| (addresses, register));
    let all = all.chain(PRESERVED_LOW_HALVES.map(|register| (vectors, register)));
    for (index, (access, register)) in (0..).zip(all) {
        writer.access(access, register, STACK, 8 * index);
    }
}

/// Writes the way in, and gives the way out, which returns `x0`.
pub(super) fn trampoline(writer: &mut NeonWriter) -> JumpTarget {
    writer.add_number(STACK, STACK, -FRAME_BYTES);
    transfer_preserved(writer, LoadOrStore::STORE_ADDRESS, LoadOrStore::store(8));
    writer.add_number(FRAME, STACK, 0);
    writer.add_number(BASES, 1, 0);
    writer.add_number(WORKSPACE, 2, 0);
    writer.locate_constants();
    writer.put(JUMP_TO_REGISTER, [0, 0]);

    let exit = writer.mark();
    writer.place(exit);
    transfer_preserved(writer, LoadOrStore::LOAD_ADDRESS, LoadOrStore::load(8));
    writer.add_number(STACK, STACK, FRAME_BYTES);
    writer.put(RETURN, []);
    exit
}

/// # Safety
/// `area` must hold the callout's arguments, a full vector apart. The result replaces the first.
unsafe extern "C" fn run_callout(callout: &Callout, area: *mut u8) {
    let arguments = std::array::from_fn(|at| area.wrapping_add(at * VECTOR_BYTES).cast_const());
    // SAFETY: each argument has a full vector, which has room for the result.
    unsafe { callout.run(arguments, area) }
}

impl NeonEmitter<'_> {
    /// The register that has an address, which may be the scratch one.
    fn in_register(&mut self, location: Location) -> u8 {
        match location {
            Location::Register(register) => register,
            Location::Ambient(Provenance::Constant(0), _) => ZERO,
            other => {
                self.load_address(ADDRESS, other);
                ADDRESS
            }
        }
    }

    pub(super) fn jump_if_zero(&mut self, register: u8, to: JumpTarget) {
        self.writer.put(SUBTRACT_SETTING_FLAGS, [ZERO, register, ZERO]);
        self.writer.jump_if(NeonCondition::Equal, to);
    }

    /// Extends a narrow lane with its sign.
    pub(super) fn lane_to_address(&mut self, class: Class, to: u8, vector: u8, lane: u8) {
        let opcode = match class {
            Class::Narrow => 0x4e04_2c00 | u32::from(lane) << 19,
            _ => 0x4e08_3c00 | u32::from(lane) << 20,
        };
        self.writer.put(opcode, [to, vector]);
    }

    /// An instruction whose result, if it has one, is an address.
    pub(super) fn control(&mut self, op: MachineOp, to: u8, [a, b, ..]: [Location; 4]) {
        match op {
            MachineOp::Parameter(which) => {
                self.writer.access(LoadOrStore::LOAD_ADDRESS, to, WORKSPACE, which as i64 * 8)
            }
            MachineOp::Sum => match b {
                Location::Ambient(Provenance::Constant(bits), _) => {
                    self.writer.add_number(to, a.register(), bits as i64)
                }
                _ => {
                    let second = self.in_register(b);
                    self.writer.put(ADD, [to, a.register(), second]);
                }
            },
            MachineOp::Scale(factor) => {
                self.writer.set(ADDRESS, factor);
                self.writer.put(MULTIPLY, [to, a.register(), ADDRESS]);
            }
            MachineOp::Quotient(divisor) => {
                self.writer.set(ADDRESS, divisor as i64);
                self.writer.put(DIVIDE, [to, a.register(), ADDRESS]);
            }
            MachineOp::Least => {
                self.writer.put(SUBTRACT_SETTING_FLAGS, [ZERO, a.register(), b.register()]);
                self.writer.put(
                    SELECT | (NeonCondition::Less as u32) << 12,
                    [to, a.register(), b.register()],
                );
            }
            MachineOp::Lane(ty, lane) => self.lane_to_address(ty.class, to, a.register(), lane),
            MachineOp::Label(label) => self.writer.place(self.places[label.0 as usize]),
            MachineOp::Jump(label) => self.writer.jump(self.places[label.0 as usize]),
            MachineOp::Branch(condition, label) => {
                let second = self.in_register(b);
                self.writer.put(SUBTRACT_SETTING_FLAGS, [ZERO, a.register(), second]);
                let when = match condition {
                    Condition::Equal => NeonCondition::Equal,
                    Condition::NotEqual => NeonCondition::NotEqual,
                    Condition::Less => NeonCondition::Less,
                };
                self.writer.jump_if(when, self.places[label.0 as usize]);
            }
            MachineOp::Return(number) => self.leave(number),
            MachineOp::Spend { cost_ns, number } => {
                let goes_on = self.writer.mark();
                let budget = RunParameter::Budget as i64 * 8;
                self.writer.access(LoadOrStore::LOAD_ADDRESS, ADDRESS, WORKSPACE, budget);
                self.writer.add_number(ADDRESS, ADDRESS, -i64::from(cost_ns));
                self.writer.access(LoadOrStore::STORE_ADDRESS, ADDRESS, WORKSPACE, budget);
                self.writer.put(SUBTRACT_SETTING_FLAGS, [ZERO, ADDRESS, ZERO]);
                self.writer.jump_if(NeonCondition::NotNegative, goes_on);
                self.leave(number);
                self.writer.place(goes_on);
            }
            _ => unreachable!("{op:?} does not give an address"),
        }
    }

    fn leave(&mut self, number: u32) {
        self.writer.set(0, number.into());
        self.writer.jump(self.exit);
    }

    pub(super) fn call(&mut self, index: u32, result: u8, from: [Location; 4], busy: Registers) {
        let callout = &self.function.callouts[index as usize];
        let area = self.function.reserved_bytes as i64;
        let vector_at = |index: usize| area + (index * VECTOR_BYTES) as i64;
        let [unneeded, done] = [(); 2].map(|()| self.writer.mark());

        if callout.is_guarded {
            let bytes = callout.count * callout.ty.lane_bytes();
            self.writer.load_constant(FIRST, 1, |byte| if byte < bytes { 0xff } else { 0 });
            self.writer.put(AND, [FIRST, FIRST, from[callout.operands + 1].register()]);
            self.writer.put(GREATEST_LANE, [FIRST, FIRST]);
            self.lane_to_address(Class::Narrow, ADDRESS, FIRST, 0);
            self.jump_if_zero(ADDRESS, unneeded);
        }

        for (index, argument) in from.iter().enumerate().filter(|(_, at)| **at != Location::None) {
            self.writer.access(
                LoadOrStore::store(VECTOR_BYTES),
                argument.register(),
                WORKSPACE,
                vector_at(index),
            );
        }
        let transfer_busy = |writer: &mut NeonWriter,
                             addresses: LoadOrStore,
                             vectors: LoadOrStore| {
            for register in members(busy[0]) {
                writer.access(
                    addresses,
                    register,
                    WORKSPACE,
                    vector_at(4 + 32) + 8 * i64::from(register),
                );
            }
            for register in members(busy[1]) {
                writer.access(vectors, register, WORKSPACE, vector_at(4 + usize::from(register)));
            }
        };

        transfer_busy(self.writer, LoadOrStore::STORE_ADDRESS, LoadOrStore::store(VECTOR_BYTES));
        self.writer.set(0, Arc::as_ptr(callout).expose_provenance() as i64);
        self.writer.add_number(1, WORKSPACE, area);
        self.writer.set(ADDRESS, (run_callout as *const ()).expose_provenance() as i64);
        self.writer.put(CALL, [0, ADDRESS]);
        transfer_busy(self.writer, LoadOrStore::LOAD_ADDRESS, LoadOrStore::load(VECTOR_BYTES));
        self.writer.access(LoadOrStore::load(VECTOR_BYTES), result, WORKSPACE, area);

        if callout.is_guarded {
            self.writer.jump(done);
            self.writer.place(unneeded);
            self.move_vector(result, from[callout.operands].register());
            self.writer.place(done);
        }
    }
}
