//! Machine code for x86-64 with AVX2, FMA and F16C, or with AVX-512.
//!
//! `r15` holds the workspace and `r14` the table of bases. `rax`, `rdx`, `k1` and vector registers
//! 14 and 15 are scratch: any instruction may use them, and it writes its result last.

mod avx512;
mod control;
mod emitter;
mod encode;
mod memory;
mod registers;
mod vector;

use emitter::X86Emitter;
use encode::Size;
pub(super) use encode::X86Writer;
use registers::{CALL_BYTES, FIRST, SECOND, VECTOR_BYTES, WORKSPACE};

use super::allocate::{Assembler, Location, Registers, allocate};
use super::assemble::{FunctionWriter, JumpTarget};
use super::constants::shorten_constants;
use super::function::{Instruction, Label, MachineFunction, MachineOp};
use super::types::{Class, MachineType};

impl FunctionWriter for X86Writer {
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
        shorten_constants(function);
        let has_512 = avx512::is_needed_by(function);
        let sizes = [Size::Xmm; 32];
        let mut emitter = X86Emitter { writer: self, function, places, exit, has_512, sizes };
        let slot_bytes = if has_512 { VECTOR_BYTES } else { VECTOR_BYTES / 2 };
        allocate(function, entries, &mut emitter, function.reserved_bytes + CALL_BYTES, slot_bytes)
    }
}

impl Assembler for X86Emitter<'_> {
    const WORKSPACE: u8 = 15;

    fn free(&self) -> Registers {
        // All but `rax`, `rdx`, `rsp`, `r14` and `r15`.
        let addresses = 0b0011_1111_1110_1010;
        match self.has_512 {
            true => [addresses, 0xffff_0000 | ((1 << avx512::STAND_INS[0]) - 1)],
            false => [addresses, (1 << FIRST) - 1],
        }
    }

    fn suited(&self, ty: MachineType) -> u32 {
        let [addresses, vectors] = self.free();
        match (ty.class, Size::of(ty)) {
            (Class::Address, _) => addresses,
            (_, Size::Zmm) => vectors,
            _ => vectors & 0xffff,
        }
    }

    fn takes_any(instruction: &Instruction, position: usize) -> bool {
        match instruction.op {
            MachineOp::MultiplyAdd => position > 0,
            MachineOp::Sum | MachineOp::Branch(..) | MachineOp::Select => position == 1,
            op => position == 1 && vector::plain_binary(op, instruction.ty).is_some(),
        }
    }

    fn emit(
        &mut self,
        instruction: &Instruction,
        result: u8,
        from: [Location; 4],
        busy: Registers,
    ) {
        match instruction.op {
            MachineOp::Call(callout) => self.call(callout, result, from, busy),
            _ if avx512::largest_size(instruction) == Size::Zmm => {
                self.with_avx512(instruction, result, from);
            }
            _ => self.through_stand_ins(instruction, result, from),
        }
        if instruction.result.is_some() && instruction.ty.class != Class::Address {
            self.sizes[usize::from(result)] = Size::of(instruction.ty);
        }
    }

    fn load(&mut self, ty: MachineType, register: u8, from: Location) {
        match ty.class {
            _ if from == Location::Register(register) => {}
            Class::Address => self.load_address(encode::general(register), from),
            _ => self.load_vector(ty, register, from),
        }
        if ty.class != Class::Address {
            self.sizes[usize::from(register)] = Size::of(ty);
        }
    }

    fn spill(&mut self, ty: MachineType, offset: u32, register: u8) {
        let to = encode::at(WORKSPACE, offset.into());
        match ty.class {
            Class::Address => self
                .writer
                .put(iced_x86::Code::Mov_rm64_r64, &[to, encode::general(register).into()]),
            _ => self.store_vector(Size::of(ty), to, register),
        }
    }
}
