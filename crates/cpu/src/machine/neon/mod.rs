//! Machine code for AArch64 with NEON.
//!
//! `x19` holds the workspace, `x20` the table of bases and `x21` the constants. `x16`, `x17` and
//! the last two vector registers are scratch. `x18` belongs to the system. Arithmetic is always on
//! whole registers, whatever the number of lanes.

mod control;
mod emitter;
mod encode;
mod memory;
mod registers;
mod vector;

use emitter::NeonEmitter;
use encode::LoadOrStore;
pub(super) use encode::NeonWriter;
use registers::{ADDRESS, CALL_BYTES, FIRST, VECTOR_BYTES, WORKSPACE};

use super::allocate::{Assembler, Location, Registers, allocate};
use super::assemble::{FunctionWriter, JumpTarget};
use super::function::{Instruction, Label, MachineFunction, MachineOp};
use super::types::{Class, MachineType};

impl FunctionWriter for NeonWriter {
    fn trampoline(&mut self) -> JumpTarget {
        control::trampoline(self)
    }

    fn function(
        &mut self,
        function: &mut MachineFunction,
        entries: &[Label],
        places: &[JumpTarget],
        exit: JumpTarget,
    ) -> usize {
        let mut emitter = NeonEmitter { writer: self, function, places, exit };
        let first_offset = function.reserved_bytes + CALL_BYTES;
        allocate(function, entries, &mut emitter, first_offset, VECTOR_BYTES)
    }
}

impl Assembler for NeonEmitter<'_> {
    const WORKSPACE: u8 = WORKSPACE;

    fn free(&self) -> Registers {
        [(1 << ADDRESS) - 1, (1 << FIRST) - 1]
    }

    fn takes_any(instruction: &Instruction, position: usize) -> bool {
        matches!(instruction.op, MachineOp::Sum | MachineOp::Branch(..)) && position == 1
    }

    fn emit(
        &mut self,
        instruction: &Instruction,
        result: u8,
        from: [Location; 4],
        busy: Registers,
    ) {
        let Instruction { op, ty, .. } = *instruction;
        match op {
            MachineOp::Load(transfer) => self.load_lanes(result, transfer, from),
            MachineOp::Gather(transfer) => self.gather(ty, result, transfer, from),
            MachineOp::Store { transfer, first, .. } => self.store_lanes(ty, transfer, first, from),
            MachineOp::Call(callout) => self.call(callout, result, from, busy),
            _ if ty.class == Class::Address => self.control(op, result, from),
            _ => self.vector(op, ty, result, from),
        }
    }

    fn load(&mut self, ty: MachineType, register: u8, from: Location) {
        match ty.class {
            _ if from == Location::Register(register) => {}
            Class::Address => self.load_address(register, from),
            _ => self.load_vector(register, from),
        }
    }

    fn spill(&mut self, ty: MachineType, offset: u32, register: u8) {
        let store = match ty.class {
            Class::Address => LoadOrStore::STORE_ADDRESS,
            _ => LoadOrStore::store(VECTOR_BYTES),
        };
        self.writer.access(store, register, WORKSPACE, offset.into());
    }
}
