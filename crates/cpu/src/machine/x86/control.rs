//! Entering and leaving, jumps, addresses, and calls to libraries.

use std::sync::Arc;

use iced_x86::Code::*;
use iced_x86::Register::{self, EAX, K1, R12, R13, RAX, RBP, RBX, RDI, RDX, RSI, RSP};

use super::emitter::X86Emitter;
use super::encode::{Size, X86Condition, X86Operand, X86Writer, at, general};
use super::registers::{BASES, FIRST, VECTOR_BYTES, WORKSPACE};
use crate::machine::allocate::{Location, Registers, members};
use crate::machine::assemble::{CodeWriter, JumpTarget};
use crate::machine::callout::Callout;
use crate::machine::function::{Condition, MachineOp, Provenance, RunParameter};
use crate::machine::types::{Class, MachineType};

/// What the System V convention, which is used on every system, has a function preserve.
const PRESERVED: [Register; 6] = [RBX, RBP, R12, R13, BASES, WORKSPACE];

/// Writes the way in, and gives the way out, which returns `rax`.
pub(super) fn trampoline(writer: &mut X86Writer) -> JumpTarget {
    PRESERVED.into_iter().for_each(|register| writer.put(Push_r64, &[register.into()]));
    // Calls need the stack aligned to 16 bytes.
    writer.put(Sub_rm64_imm32, &[RSP.into(), X86Operand::Number(8)]);
    writer.put(Mov_r64_rm64, &[BASES.into(), RSI.into()]);
    writer.put(Mov_r64_rm64, &[WORKSPACE.into(), RDX.into()]);
    writer.put(Jmp_rm64, &[RDI.into()]);

    let exit = writer.mark();
    writer.place(exit);
    writer.put(VEX_Vzeroupper, &[]);
    writer.put(Add_rm64_imm32, &[RSP.into(), X86Operand::Number(8)]);
    PRESERVED.into_iter().rev().for_each(|register| writer.put(Pop_r64, &[register.into()]));
    writer.put(Retnq, &[]);
    exit
}

/// # Safety
/// `area` must hold the callout's arguments, a full vector apart. The result replaces the first.
unsafe extern "sysv64" fn run_callout(callout: &Callout, area: *mut u8) {
    let arguments = std::array::from_fn(|at| area.wrapping_add(at * VECTOR_BYTES).cast_const());
    // SAFETY: each argument has a full vector, which has room for the result.
    unsafe { callout.run(arguments, area) }
}

fn parameter(parameter: RunParameter) -> X86Operand {
    at(WORKSPACE, parameter as i64 * 8)
}

impl X86Emitter<'_> {
    pub(super) fn load_address(&mut self, to: Register, from: Location) {
        match self.address(from) {
            X86Operand::Number(number) => self.set(to, number.into()),
            other => self.writer.put(Mov_r64_rm64, &[to.into(), other]),
        }
    }

    fn set(&mut self, to: Register, number: i64) {
        match i32::try_from(number) {
            Ok(small) => self.writer.put(Mov_rm64_imm32, &[to.into(), X86Operand::Number(small)]),
            Err(_) => self.writer.put(Mov_r64_imm64, &[to.into(), X86Operand::Long(number as u64)]),
        }
    }

    /// An address as an operand. A large number goes to `rax`.
    fn address(&mut self, location: Location) -> X86Operand {
        match location {
            Location::Spilled(offset) => at(WORKSPACE, offset.into()),
            Location::Ambient(Provenance::Base(index), _) => at(BASES, i64::from(index) * 8),
            Location::Ambient(Provenance::Constant(bits), _) => match i32::try_from(bits as i64) {
                Ok(small) => X86Operand::Number(small),
                Err(_) => {
                    self.set(RAX, bits as i64);
                    RAX.into()
                }
            },
            other => general(other.register()).into(),
        }
    }

    /// An instruction whose result, if it has one, is an address.
    pub(super) fn control(&mut self, op: MachineOp, result: u8, [a, b, ..]: [Location; 4]) {
        let to = general(result);
        let first = || general(a.register());
        match op {
            MachineOp::Parameter(which) => {
                self.writer.put(Mov_r64_rm64, &[to.into(), parameter(which)])
            }
            MachineOp::Sum => {
                let sum = match self.address(b) {
                    X86Operand::Number(number) => at(first(), number.into()),
                    X86Operand::Register(index) => {
                        X86Operand::Memory { base: first(), index, scale: 1, offset: 0 }
                    }
                    memory => {
                        self.writer.put(Mov_r64_rm64, &[RAX.into(), memory]);
                        X86Operand::Memory { base: first(), index: RAX, scale: 1, offset: 0 }
                    }
                };
                self.writer.put(Lea_r64_m, &[to.into(), sum]);
            }
            MachineOp::Scale(factor) => match i32::try_from(factor) {
                Ok(small) => {
                    let operands = [to.into(), first().into(), X86Operand::Number(small)];
                    self.writer.put(Imul_r64_rm64_imm32, &operands);
                }
                Err(_) => {
                    self.set(RAX, factor);
                    self.writer.put(Imul_r64_rm64, &[RAX.into(), first().into()]);
                    self.writer.put(Mov_r64_rm64, &[to.into(), RAX.into()]);
                }
            },
            MachineOp::Quotient(divisor) => {
                let divisor = self.writer.constant(8, |_| divisor);
                self.writer.put(Mov_r64_rm64, &[RAX.into(), first().into()]);
                self.set(RDX, 0);
                self.writer.put(Div_rm64, &[divisor]);
                self.writer.put(Mov_r64_rm64, &[to.into(), RAX.into()]);
            }
            MachineOp::Least => {
                let second = general(b.register());
                let (kept, other) =
                    if to == second { (second, first()) } else { (first(), second) };
                self.writer.put(Mov_r64_rm64, &[to.into(), kept.into()]);
                self.writer.put(Cmp_r64_rm64, &[to.into(), other.into()]);
                self.writer.put(Cmovg_r64_rm64, &[to.into(), other.into()]);
            }
            MachineOp::Lane(ty, lane) => {
                let (vector, lane) = self.group_of(ty, a.register(), lane.into());
                self.lane_to_general(ty.class, to, vector, lane);
            }
            MachineOp::Label(label) => self.writer.place(self.places[label.0 as usize]),
            MachineOp::Jump(label) => self.writer.jump(None, self.places[label.0 as usize]),
            MachineOp::Branch(condition, label) => {
                match self.address(b) {
                    small @ X86Operand::Number(_) => {
                        self.writer.put(Cmp_rm64_imm32, &[first().into(), small]);
                    }
                    other => self.writer.put(Cmp_r64_rm64, &[first().into(), other]),
                }
                let when = match condition {
                    Condition::Equal => X86Condition::Zero,
                    Condition::NotEqual => X86Condition::NotZero,
                    Condition::Less => X86Condition::Less,
                };
                self.writer.jump(Some(when), self.places[label.0 as usize]);
            }
            MachineOp::Return(number) => self.leave(number),
            MachineOp::Spend { cost_ns, number } => {
                let goes_on = self.writer.mark();
                let operands =
                    [parameter(RunParameter::Budget), X86Operand::Number(cost_ns as i32)];
                self.writer.put(Sub_rm64_imm32, &operands);
                self.writer.jump(Some(X86Condition::NotNegative), goes_on);
                self.leave(number);
                self.writer.place(goes_on);
            }
            _ => unreachable!("{op:?} does not give an address"),
        }
    }

    fn leave(&mut self, number: u32) {
        self.set(RAX, number.into());
        self.writer.jump(None, self.exit);
    }

    /// The 128-bit register that has a lane, and the lane's number there.
    pub(super) fn group_of(&mut self, ty: MachineType, vector: u8, lane: usize) -> (u8, u8) {
        let per_group = 16 / ty.lane_bytes();
        if lane < per_group {
            return (vector, lane as u8);
        }
        self.upper_half(FIRST, vector);
        (FIRST, (lane - per_group) as u8)
    }

    /// Extends a narrow lane with its sign.
    pub(super) fn lane_to_general(&mut self, class: Class, to: Register, vector: u8, lane: u8) {
        let from = Size::Xmm.register(vector);
        match (class, lane) {
            (Class::Narrow, 0) => self.writer.put(VEX_Vmovd_rm32_xmm, &[EAX.into(), from]),
            (Class::Narrow, _) => {
                self.writer
                    .put(VEX_Vpextrd_rm32_xmm_imm8, &[EAX.into(), from, X86Operand::Byte(lane)]);
            }
            (_, 0) => self.writer.put(VEX_Vmovq_rm64_xmm, &[to.into(), from]),
            _ => self
                .writer
                .put(VEX_Vpextrq_rm64_xmm_imm8, &[to.into(), from, X86Operand::Byte(lane)]),
        }
        if class == Class::Narrow {
            self.writer.put(Movsxd_r64_rm32, &[to.into(), EAX.into()]);
        }
    }

    pub(super) fn call(&mut self, index: u32, result: u8, from: [Location; 4], busy: Registers) {
        let callout = &self.function.callouts[index as usize];
        let size = Size::of(callout.ty);
        let done = self.writer.mark();
        if callout.is_guarded {
            let needed = self.writer.mark();
            let bytes = callout.count * callout.ty.lane_bytes();
            let lanes = self.writer.constant(1, |byte| if byte < bytes { 0xff } else { 0 });
            let mask = size.register(from[callout.operands + 1].register());
            if size == Size::Zmm {
                self.writer.put(EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, &[K1.into(), mask, lanes]);
                self.writer.put(VEX_Kortestw_kr_kr, &[K1.into(), K1.into()]);
            } else {
                self.move_vector(size, FIRST, mask);
                let forms = [VEX_Vptest_xmm_xmmm128, VEX_Vptest_ymm_ymmm256];
                self.put(size, forms, &[size.register(FIRST), lanes]);
            }
            self.writer.jump(Some(X86Condition::NotZero), needed);
            self.load_vector(callout.ty, result, from[callout.operands]);
            self.writer.jump(None, done);
            self.writer.place(needed);
        }
        let area = at(WORKSPACE, self.function.reserved_bytes as i64);
        let vector_at = |index: usize| area.moved((index * VECTOR_BYTES) as i64);
        for (index, &argument) in from.iter().enumerate().filter(|(_, at)| **at != Location::None) {
            self.store_vector(size, vector_at(index), argument.register());
        }
        let vectors = members(busy[1]).map(|number| (number, vector_at(4 + usize::from(number))));
        let addresses = members(busy[0])
            .filter(|&number| !PRESERVED.contains(&general(number)))
            .map(|number| (general(number), vector_at(4 + 32).moved(i64::from(number) * 8)));

        for (number, place) in vectors.clone() {
            self.store_vector(self.sizes[usize::from(number)], place, number);
        }
        for (register, place) in addresses.clone() {
            self.writer.put(Mov_rm64_r64, &[place, register.into()]);
        }
        self.writer.put(VEX_Vzeroupper, &[]);
        self.set(RDI, Arc::as_ptr(callout).expose_provenance() as i64);
        self.writer.put(Lea_r64_m, &[RSI.into(), area]);
        // Not through `set`: LLVM folds its range test into a relocation that cannot be linked.
        let function = (run_callout as *const ()).expose_provenance() as u64;
        self.writer.put(Mov_r64_imm64, &[RAX.into(), X86Operand::Long(function)]);
        self.writer.put(Call_rm64, &[RAX.into()]);
        for (number, place) in vectors {
            self.move_vector(self.sizes[usize::from(number)], number, place);
        }
        for (register, place) in addresses {
            self.writer.put(Mov_r64_rm64, &[register.into(), place]);
        }
        self.move_vector(size, result, area);
        self.writer.place(done);
    }
}
