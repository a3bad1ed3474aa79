//! Machine code for x86-64 with AVX2, FMA and F16C.
//!
//! `r15` holds the workspace and `r14` the table of bases. `rax`, `rdx` and the last two vector
//! registers are scratch: any instruction may use them, and it writes its result last.

mod control;
mod encode;
mod memory;
mod vector;

use iced_x86::Register;

use super::allocate::{Assembler, Location, Registers, allocate};
use super::coalesce::coalesce;
use super::function::{Class, Function, Instruction, Label, Op, Type};
use super::native::Image;
use crate::error::Result;
use encode::Writer;

const VECTOR_BYTES: usize = 32;
const WORKSPACE: Register = Register::R15;
const BASES: Register = Register::R14;
/// The scratch vector registers.
const FIRST: u8 = 14;
const SECOND: u8 = 15;
/// Room for a callout's arguments, and for every register while it runs.
const CALL_BYTES: usize = (4 + 16) * VECTOR_BYTES + 16 * 8;

pub(super) fn emit(functions: &mut [(Function, Vec<Label>)]) -> Result<Image> {
    let mut writer = Writer::new();
    let exit = control::gate(&mut writer);
    let mut entries = Vec::with_capacity(functions.len());
    let mut workspace_bytes = 0;
    for (function, labels) in functions {
        coalesce(function);
        let places = (0..function.label_count).map(|_| writer.mark()).collect();
        let mut emitter = Emitter { writer: &mut writer, function, places, exit };
        let first_offset = function.reserved_bytes + CALL_BYTES;
        let needed = allocate(function, labels, &mut emitter, first_offset, VECTOR_BYTES);
        workspace_bytes = needed.max(workspace_bytes);
        let place = |label: &Label| emitter.writer.offset_of(emitter.places[label.0 as usize]);
        entries.push(labels.iter().map(place).collect::<Vec<_>>());
    }
    let (bytes, start) = writer.finish()?;
    entries.iter_mut().flatten().for_each(|offset| *offset += start);
    Ok(Image { bytes, gate: start, entries, workspace_bytes })
}

struct Emitter<'a> {
    writer: &'a mut Writer,
    function: &'a Function,
    /// One for each label.
    places: Vec<encode::Mark>,
    exit: encode::Mark,
}

impl Assembler for Emitter<'_> {
    /// All but `rax`, `rdx`, `rsp`, `r14` and `r15`; all but the scratch vectors.
    const FREE: Registers = [0b0011_1111_1110_1010, (1 << FIRST) - 1];
    const WORKSPACE: u8 = 15;

    fn takes_any(instruction: &Instruction, position: usize) -> bool {
        match instruction.op {
            Op::MultiplyAdd => position > 0,
            Op::Sum | Op::Branch(..) | Op::Select => position == 1,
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
        let Instruction { op, ty, .. } = *instruction;
        match op {
            Op::Load(transfer) => self.load_lanes(ty, result, transfer, from),
            Op::Gather(transfer) => self.gather(ty, result, transfer, from),
            Op::Store { transfer, first, .. } => self.store_lanes(ty, transfer, first, from),
            Op::Call(callout) => self.call(callout, result, from, busy),
            _ if ty.class == Class::Address => self.control(op, result, from),
            _ => self.vector(op, ty, result, from),
        }
    }

    fn load(&mut self, ty: Type, register: u8, from: Location) {
        match ty.class {
            _ if from == Location::Register(register) => {}
            Class::Address => self.load_address(encode::general(register), from),
            _ => self.load_vector(ty, register, from),
        }
    }

    fn spill(&mut self, ty: Type, offset: u32, register: u8) {
        let to = encode::at(WORKSPACE, offset.into());
        match ty.class {
            Class::Address => self
                .writer
                .put(iced_x86::Code::Mov_rm64_r64, &[to, encode::general(register).into()]),
            _ => self.store_vector(encode::Size::of(ty), to, register),
        }
    }
}
