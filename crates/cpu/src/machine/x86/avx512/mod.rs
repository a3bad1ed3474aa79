//! Vectors of 512 bits, and the sixteen further registers that come with them.
//!
//! Smaller vectors keep the instructions of AVX2, which cannot name those registers. Unless
//! one has a [short form](short), its arguments and results pass through three low ones that are set
//! aside for that.

mod memory;
pub(super) mod short;
mod vector;

use iced_x86::Code::VEX_Kmovw_kr_km16;
use iced_x86::Register::K1;

use super::emitter::X86Emitter;
use super::encode::Size;
use crate::machine::allocate::Location;
use crate::machine::function::{Instruction, MachineFunction, MachineOp};
use crate::machine::types::{Class, MachineType};

const ZMM: Size = Size::Zmm;
/// The low registers that stand in for high ones.
pub(super) const STAND_INS: [u8; 3] = [11, 12, 13];
const FIRST_HIGH_REGISTER: u8 = 16;

/// The size of the largest vector that an instruction reads or writes.
pub(super) fn largest_size(Instruction { op, ty, .. }: &Instruction) -> Size {
    match *op {
        MachineOp::Lane(vector, _) => Size::of(vector),
        MachineOp::NarrowFloat
        | MachineOp::NarrowInt
        | MachineOp::FloatToInt(Class::Wide)
        | MachineOp::UpperHalf => Size::of(MachineType { class: Class::Wide, ..*ty }),
        _ => Size::of(*ty),
    }
}

pub(super) fn is_needed_by(function: &MachineFunction) -> bool {
    function.code.iter().any(|instruction| largest_size(instruction) == ZMM)
}

impl X86Emitter<'_> {
    /// Emits an instruction on smaller vectors, whose registers may be high ones.
    pub(super) fn through_stand_ins(
        &mut self,
        instruction: &Instruction,
        result: u8,
        mut from: [Location; 4],
    ) {
        let is_high = |at: &Location| matches!(at, Location::Register(FIRST_HIGH_REGISTER..));
        let has_high = result >= FIRST_HIGH_REGISTER || from.iter().any(is_high);
        if has_high && self.in_high_registers(instruction, result, from) {
            return;
        }
        let mut unused = STAND_INS.into_iter();
        for location in &mut from {
            if let Location::Register(high @ FIRST_HIGH_REGISTER..) = *location {
                let low = unused.next().expect("an instruction has at most three vectors");
                self.move_vector(Size::Ymm, low, Size::Ymm.register(high));
                *location = Location::Register(low);
            }
        }
        if result < FIRST_HIGH_REGISTER {
            return self.with_avx2(instruction, result, from);
        }
        self.with_avx2(instruction, STAND_INS[0], from);
        self.move_vector(Size::Ymm, result, Size::Ymm.register(STAND_INS[0]));
    }

    pub(super) fn with_avx512(&mut self, instruction: &Instruction, to: u8, from: [Location; 4]) {
        let Instruction { op, ty, .. } = *instruction;
        match op {
            MachineOp::Load(transfer) => self.load_512(ty, to, transfer, from),
            MachineOp::Gather(transfer) => self.gather_512(ty, to, transfer, from),
            MachineOp::Store { transfer, first, .. } => {
                self.guarded(from[3], |this| this.store_512(ty, transfer, first, from));
            }
            MachineOp::Lane(vector, lane) => self.lane_512(vector, lane, to, from[0]),
            _ => self.vector_512(op, ty, to, from),
        }
    }

    /// Chooses the elements that the next masked instructions touch.
    fn set_mask(&mut self, bits: u16) {
        let bits = self.writer.constant(2, |_| bits.into());
        self.writer.put(VEX_Kmovw_kr_km16, &[K1.into(), bits]);
    }
}
