//! The state of one function's assembly.

use super::super::allocate::Location;
use super::super::assemble::JumpTarget;
use super::super::function::{Instruction, MachineFunction, MachineOp};
use super::super::types::Class;
use super::encode::{Size, X86Writer};

pub(super) struct X86Emitter<'a> {
    pub writer: &'a mut X86Writer,
    pub function: &'a MachineFunction,
    /// One for each label.
    pub places: &'a [JumpTarget],
    pub exit: JumpTarget,
    /// Whether the function has vectors of 512 bits.
    pub has_512: bool,
    /// The size of what each vector register holds.
    pub sizes: [Size; 32],
}

impl X86Emitter<'_> {
    pub(super) fn with_avx2(&mut self, instruction: &Instruction, result: u8, from: [Location; 4]) {
        let Instruction { op, ty, .. } = *instruction;
        match op {
            MachineOp::Load(transfer) => self.load_lanes(ty, result, transfer, from),
            MachineOp::Gather(transfer) => {
                let indices = self.indices_in_memory(ty, from[1]);
                self.gather(ty, result, transfer, from[0], indices);
            }
            MachineOp::Store { transfer, first, .. } => {
                self.guarded(from[3], |this| this.store_lanes(ty, transfer, first, from));
            }
            _ if ty.class == Class::Address => self.control(op, result, from),
            _ => self.vector(op, ty, result, from),
        }
    }
}
