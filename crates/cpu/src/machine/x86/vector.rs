//! Arithmetic, conversions and shuffles.

use iced_x86::Code::*;

use super::avx512::short::resized;
use super::emitter::X86Emitter;
use super::encode::{Forms, Size, X86Operand, at, general};
use super::registers::{FIRST, SECOND, WORKSPACE};
use crate::machine::allocate::Location;
use crate::machine::function::{ByteOp, MachineOp, Provenance};
use crate::machine::types::{Class, MachineType};

const XMM: Size = Size::Xmm;
const YMM: Size = Size::Ymm;

/// The immediate byte of a comparison of floats.
pub(super) fn predicate(op: MachineOp) -> Option<u8> {
    match op {
        MachineOp::IsEqual => Some(0x00),
        MachineOp::IsUnordered => Some(0x03),
        MachineOp::IsNotEqual => Some(0x04),
        MachineOp::IsLess => Some(0x11),
        MachineOp::IsLessOrEqual => Some(0x12),
        _ => None,
    }
}

/// The instruction, with its immediate byte, that does an op of two vectors on its own.
pub(super) fn plain_binary(op: MachineOp, ty: MachineType) -> Option<(Forms, Option<u8>)> {
    let by_width = |narrow, wide| if ty.class == Class::Wide { wide } else { narrow };
    let comparison = by_width(
        [VEX_Vcmpps_xmm_xmm_xmmm128_imm8, VEX_Vcmpps_ymm_ymm_ymmm256_imm8],
        [VEX_Vcmppd_xmm_xmm_xmmm128_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8],
    );
    if let Some(byte) = predicate(op) {
        return Some((comparison, Some(byte)));
    }
    let forms = match op {
        MachineOp::Add => by_width(
            [VEX_Vaddps_xmm_xmm_xmmm128, VEX_Vaddps_ymm_ymm_ymmm256],
            [VEX_Vaddpd_xmm_xmm_xmmm128, VEX_Vaddpd_ymm_ymm_ymmm256],
        ),
        MachineOp::Subtract => by_width(
            [VEX_Vsubps_xmm_xmm_xmmm128, VEX_Vsubps_ymm_ymm_ymmm256],
            [VEX_Vsubpd_xmm_xmm_xmmm128, VEX_Vsubpd_ymm_ymm_ymmm256],
        ),
        MachineOp::Multiply => by_width(
            [VEX_Vmulps_xmm_xmm_xmmm128, VEX_Vmulps_ymm_ymm_ymmm256],
            [VEX_Vmulpd_xmm_xmm_xmmm128, VEX_Vmulpd_ymm_ymm_ymmm256],
        ),
        MachineOp::Divide => by_width(
            [VEX_Vdivps_xmm_xmm_xmmm128, VEX_Vdivps_ymm_ymm_ymmm256],
            [VEX_Vdivpd_xmm_xmm_xmmm128, VEX_Vdivpd_ymm_ymm_ymmm256],
        ),
        MachineOp::Lesser => by_width(
            [VEX_Vminps_xmm_xmm_xmmm128, VEX_Vminps_ymm_ymm_ymmm256],
            [VEX_Vminpd_xmm_xmm_xmmm128, VEX_Vminpd_ymm_ymm_ymmm256],
        ),
        MachineOp::Greater => by_width(
            [VEX_Vmaxps_xmm_xmm_xmmm128, VEX_Vmaxps_ymm_ymm_ymmm256],
            [VEX_Vmaxpd_xmm_xmm_xmmm128, VEX_Vmaxpd_ymm_ymm_ymmm256],
        ),
        MachineOp::IntAdd => by_width(
            [VEX_Vpaddd_xmm_xmm_xmmm128, VEX_Vpaddd_ymm_ymm_ymmm256],
            [VEX_Vpaddq_xmm_xmm_xmmm128, VEX_Vpaddq_ymm_ymm_ymmm256],
        ),
        MachineOp::IntSubtract => by_width(
            [VEX_Vpsubd_xmm_xmm_xmmm128, VEX_Vpsubd_ymm_ymm_ymmm256],
            [VEX_Vpsubq_xmm_xmm_xmmm128, VEX_Vpsubq_ymm_ymm_ymmm256],
        ),
        MachineOp::IntIsEqual => by_width(
            [VEX_Vpcmpeqd_xmm_xmm_xmmm128, VEX_Vpcmpeqd_ymm_ymm_ymmm256],
            [VEX_Vpcmpeqq_xmm_xmm_xmmm128, VEX_Vpcmpeqq_ymm_ymm_ymmm256],
        ),
        MachineOp::IntIsGreater => by_width(
            [VEX_Vpcmpgtd_xmm_xmm_xmmm128, VEX_Vpcmpgtd_ymm_ymm_ymmm256],
            [VEX_Vpcmpgtq_xmm_xmm_xmmm128, VEX_Vpcmpgtq_ymm_ymm_ymmm256],
        ),
        MachineOp::ShiftLeft => by_width(
            [VEX_Vpsllvd_xmm_xmm_xmmm128, VEX_Vpsllvd_ymm_ymm_ymmm256],
            [VEX_Vpsllvq_xmm_xmm_xmmm128, VEX_Vpsllvq_ymm_ymm_ymmm256],
        ),
        MachineOp::ShiftRight => by_width(
            [VEX_Vpsrlvd_xmm_xmm_xmmm128, VEX_Vpsrlvd_ymm_ymm_ymmm256],
            [VEX_Vpsrlvq_xmm_xmm_xmmm128, VEX_Vpsrlvq_ymm_ymm_ymmm256],
        ),
        MachineOp::ShiftSigned => [VEX_Vpsravd_xmm_xmm_xmmm128, VEX_Vpsravd_ymm_ymm_ymmm256],
        MachineOp::IntMultiply => [VEX_Vpmulld_xmm_xmm_xmmm128, VEX_Vpmulld_ymm_ymm_ymmm256],
        MachineOp::MultiplyHalves => [VEX_Vpmuludq_xmm_xmm_xmmm128, VEX_Vpmuludq_ymm_ymm_ymmm256],
        MachineOp::IntMinimum { signed: true } => {
            [VEX_Vpminsd_xmm_xmm_xmmm128, VEX_Vpminsd_ymm_ymm_ymmm256]
        }
        MachineOp::IntMinimum { signed: false } => {
            [VEX_Vpminud_xmm_xmm_xmmm128, VEX_Vpminud_ymm_ymm_ymmm256]
        }
        MachineOp::IntMaximum { signed: true } => {
            [VEX_Vpmaxsd_xmm_xmm_xmmm128, VEX_Vpmaxsd_ymm_ymm_ymmm256]
        }
        MachineOp::IntMaximum { signed: false } => {
            [VEX_Vpmaxud_xmm_xmm_xmmm128, VEX_Vpmaxud_ymm_ymm_ymmm256]
        }
        MachineOp::Bytewise(op) => match op {
            ByteOp::Add => [VEX_Vpaddb_xmm_xmm_xmmm128, VEX_Vpaddb_ymm_ymm_ymmm256],
            ByteOp::Subtract => [VEX_Vpsubb_xmm_xmm_xmmm128, VEX_Vpsubb_ymm_ymm_ymmm256],
            ByteOp::Minimum => [VEX_Vpminub_xmm_xmm_xmmm128, VEX_Vpminub_ymm_ymm_ymmm256],
            ByteOp::Maximum => [VEX_Vpmaxub_xmm_xmm_xmmm128, VEX_Vpmaxub_ymm_ymm_ymmm256],
            ByteOp::IsEqual => [VEX_Vpcmpeqb_xmm_xmm_xmmm128, VEX_Vpcmpeqb_ymm_ymm_ymmm256],
        },
        MachineOp::And => [VEX_Vpand_xmm_xmm_xmmm128, VEX_Vpand_ymm_ymm_ymmm256],
        MachineOp::Or => [VEX_Vpor_xmm_xmm_xmmm128, VEX_Vpor_ymm_ymm_ymmm256],
        MachineOp::Xor => [VEX_Vpxor_xmm_xmm_xmmm128, VEX_Vpxor_ymm_ymm_ymmm256],
        MachineOp::AndNot => [VEX_Vpandn_xmm_xmm_xmmm128, VEX_Vpandn_ymm_ymm_ymmm256],
        _ => return None,
    };
    Some((forms, None))
}

/// Likewise for an op of one vector, with the sizes of its result and its argument.
fn plain_unary(op: MachineOp, ty: MachineType) -> Option<(Forms, Option<u8>, [Size; 2])> {
    let is_wide = ty.class == Class::Wide;
    let by_width = |narrow, wide| if is_wide { wide } else { narrow };
    let same = [Size::of(ty); 2];
    let widening = [Size::of(ty), XMM];
    let narrowing = [XMM, Size::of(MachineType { class: Class::Wide, ..ty })];

    Some(match op {
        MachineOp::Sqrt => (
            by_width(
                [VEX_Vsqrtps_xmm_xmmm128, VEX_Vsqrtps_ymm_ymmm256],
                [VEX_Vsqrtpd_xmm_xmmm128, VEX_Vsqrtpd_ymm_ymmm256],
            ),
            None,
            same,
        ),
        // The added bit keeps the inexact flag down.
        MachineOp::Round(how) => (
            by_width(
                [VEX_Vroundps_xmm_xmmm128_imm8, VEX_Vroundps_ymm_ymmm256_imm8],
                [VEX_Vroundpd_xmm_xmmm128_imm8, VEX_Vroundpd_ymm_ymmm256_imm8],
            ),
            Some(how as u8 | 8),
            same,
        ),
        MachineOp::ShiftLeftBy(bits) => (
            by_width(
                [VEX_Vpslld_xmm_xmm_imm8, VEX_Vpslld_ymm_ymm_imm8],
                [VEX_Vpsllq_xmm_xmm_imm8, VEX_Vpsllq_ymm_ymm_imm8],
            ),
            Some(bits),
            same,
        ),
        MachineOp::ShiftRightBy(bits) => (
            by_width(
                [VEX_Vpsrld_xmm_xmm_imm8, VEX_Vpsrld_ymm_ymm_imm8],
                [VEX_Vpsrlq_xmm_xmm_imm8, VEX_Vpsrlq_ymm_ymm_imm8],
            ),
            Some(bits),
            same,
        ),
        MachineOp::ShiftSignedBy(bits) => {
            ([VEX_Vpsrad_xmm_xmm_imm8, VEX_Vpsrad_ymm_ymm_imm8], Some(bits), same)
        }
        MachineOp::IntToFloat if is_wide => {
            ([VEX_Vcvtdq2pd_xmm_xmmm64, VEX_Vcvtdq2pd_ymm_xmmm128], None, widening)
        }
        MachineOp::IntToFloat => {
            ([VEX_Vcvtdq2ps_xmm_xmmm128, VEX_Vcvtdq2ps_ymm_ymmm256], None, same)
        }
        MachineOp::FloatToInt(Class::Wide) => {
            ([VEX_Vcvttpd2dq_xmm_xmmm128, VEX_Vcvttpd2dq_xmm_ymmm256], None, narrowing)
        }
        MachineOp::FloatToInt(_) => {
            ([VEX_Vcvttps2dq_xmm_xmmm128, VEX_Vcvttps2dq_ymm_ymmm256], None, same)
        }
        MachineOp::WidenFloat => {
            ([VEX_Vcvtps2pd_xmm_xmmm64, VEX_Vcvtps2pd_ymm_xmmm128], None, widening)
        }
        MachineOp::NarrowFloat => {
            ([VEX_Vcvtpd2ps_xmm_xmmm128, VEX_Vcvtpd2ps_xmm_ymmm256], None, narrowing)
        }
        MachineOp::WidenInt { signed: true } => {
            ([VEX_Vpmovsxdq_xmm_xmmm64, VEX_Vpmovsxdq_ymm_xmmm128], None, widening)
        }
        MachineOp::WidenInt { signed: false } => {
            ([VEX_Vpmovzxdq_xmm_xmmm64, VEX_Vpmovzxdq_ymm_xmmm128], None, widening)
        }
        MachineOp::Swap(distance) => match usize::from(distance) * ty.lane_bytes() {
            4 => (
                [VEX_Vpshufd_xmm_xmmm128_imm8, VEX_Vpshufd_ymm_ymmm256_imm8],
                Some(0b10_11_00_01),
                same,
            ),
            8 => (
                [VEX_Vpshufd_xmm_xmmm128_imm8, VEX_Vpshufd_ymm_ymmm256_imm8],
                Some(0b01_00_11_10),
                same,
            ),
            _ => ([VEX_Vpermq_ymm_ymmm256_imm8; 2], Some(0b01_00_11_10), same),
        },
        _ => return None,
    })
}

impl X86Emitter<'_> {
    pub(super) fn put(&mut self, size: Size, forms: Forms, operands: &[X86Operand]) {
        self.writer.put(forms[size as usize], operands);
    }

    /// An instruction on registers of one size, perhaps with a byte after them.
    pub(super) fn on<const N: usize>(
        &mut self,
        size: Size,
        forms: Forms,
        registers: [u8; N],
        byte: Option<u8>,
    ) {
        let mut operands = [X86Operand::Byte(byte.unwrap_or(0)); 4];
        operands[..N].copy_from_slice(&registers.map(|number| size.register(number)));
        self.put(size, forms, &operands[..N + usize::from(byte.is_some())]);
    }

    pub(super) fn operand(&mut self, size: Size, location: Location) -> X86Operand {
        let lane_bytes = |class| MachineType { class, lanes: 1 }.lane_bytes();
        match location {
            Location::Spilled(offset) => at(WORKSPACE, offset.into()),
            Location::Ambient(Provenance::Constant(bits), class) => {
                self.writer.constant(lane_bytes(class), |_| bits)
            }
            Location::Ambient(Provenance::Ramp(step), class) => self
                .writer
                .constant(lane_bytes(class), |lane| step.wrapping_mul(lane as i64) as u64),
            other => size.register(other.register()),
        }
    }

    pub(super) fn move_vector(&mut self, size: Size, to: u8, from: X86Operand) {
        let operands = [size.register(to), from];
        let code = match (size, operands.iter().any(|operand| operand.is_high())) {
            (XMM, false) => VEX_Vmovups_xmm_xmmm128,
            (YMM, false) => VEX_Vmovups_ymm_ymmm256,
            (XMM, true) => EVEX_Vmovups_xmm_k1z_xmmm128,
            (YMM, true) => EVEX_Vmovups_ymm_k1z_ymmm256,
            (Size::Zmm, _) => EVEX_Vmovups_zmm_k1z_zmmm512,
        };
        self.writer.put(code, &operands);
    }

    pub(super) fn load_vector(&mut self, ty: MachineType, to: u8, from: Location) {
        let size = Size::of(ty);
        match from {
            Location::Register(number) if number == to => {}
            Location::Ambient(Provenance::Constant(0), _) if !size.register(to).is_high() => {
                self.on(XMM, [VEX_Vpxor_xmm_xmm_xmmm128, VEX_Vpxor_ymm_ymm_ymmm256], [to; 3], None)
            }
            _ => {
                let from = self.operand(size, from);
                self.move_vector(size, to, from);
            }
        }
    }

    pub(super) fn store_vector(&mut self, size: Size, to: X86Operand, from: u8) {
        let from = size.register(from);
        let code = match (size, from.is_high()) {
            (XMM, false) => VEX_Vmovups_xmmm128_xmm,
            (YMM, false) => VEX_Vmovups_ymmm256_ymm,
            (XMM, true) => EVEX_Vmovups_xmmm128_k1z_xmm,
            (YMM, true) => EVEX_Vmovups_ymmm256_k1z_ymm,
            (Size::Zmm, _) => EVEX_Vmovups_zmmm512_k1z_zmm,
        };
        self.writer.put(code, &[to, from]);
    }

    pub(super) fn upper_half(&mut self, to: u8, from: u8) {
        let operands = [XMM.register(to), YMM.register(from), X86Operand::Byte(1)];
        self.writer.put(VEX_Vextracti128_xmmm128_ymm_imm8, &operands);
    }

    /// Puts narrow lanes that fit in 16 bits side by side in the first scratch register.
    pub(super) fn pack_to_words(&mut self, size: Size, from: u8, signed: bool) {
        let forms = if signed {
            [VEX_Vpackssdw_xmm_xmm_xmmm128, VEX_Vpackssdw_ymm_ymm_ymmm256]
        } else {
            [VEX_Vpackusdw_xmm_xmm_xmmm128, VEX_Vpackusdw_ymm_ymm_ymmm256]
        };
        let mut upper = from;
        if size == YMM {
            upper = FIRST;
            self.upper_half(upper, from);
        }
        self.on(XMM, forms, [FIRST, from, upper], None);
    }

    pub(super) fn vector(
        &mut self,
        op: MachineOp,
        ty: MachineType,
        to: u8,
        [a, b, c, _]: [Location; 4],
    ) {
        let size = Size::of(ty);
        let first = a.register();
        if let Some((forms, byte)) = plain_binary(op, ty) {
            let second = self.operand(size, b);
            let last = X86Operand::Byte(byte.unwrap_or(0));
            let operands = [size.register(to), size.register(first), second, last];
            return self.put(size, forms, &operands[..3 + usize::from(byte.is_some())]);
        }
        if let Some((forms, byte, sizes)) = plain_unary(op, ty) {
            let last = X86Operand::Byte(byte.unwrap_or(0));
            let operands = [sizes[0].register(to), sizes[1].register(first), last];
            let larger = if sizes.contains(&YMM) { YMM } else { XMM };
            return self.put(larger, forms, &operands[..2 + usize::from(byte.is_some())]);
        }
        match op {
            MachineOp::MultiplyAdd => self.multiply_add(ty, to, first, [b, c]),
            MachineOp::Select => {
                let forms = [VEX_Vblendvps_xmm_xmm_xmmm128_xmm, VEX_Vblendvps_ymm_ymm_ymmm256_ymm];
                let [to, no, mask] = [to, c.register(), first].map(|number| size.register(number));
                let yes = self.operand(size, b);
                self.put(size, forms, &[to, no, yes, mask]);
            }
            MachineOp::MultiplyHigh => {
                // The even lanes and the odd ones are multiplied apart.
                let shift = [VEX_Vpsrlq_xmm_xmm_imm8, VEX_Vpsrlq_ymm_ymm_imm8];
                let multiply = [VEX_Vpmuludq_xmm_xmm_xmmm128, VEX_Vpmuludq_ymm_ymm_ymmm256];
                self.on(size, shift, [FIRST, first], Some(32));
                self.on(size, shift, [SECOND, b.register()], Some(32));
                self.on(size, multiply, [SECOND, FIRST, SECOND], None);
                self.on(size, multiply, [FIRST, first, b.register()], None);
                self.on(size, shift, [FIRST, FIRST], Some(32));
                self.on(
                    size,
                    [VEX_Vpblendd_xmm_xmm_xmmm128_imm8, VEX_Vpblendd_ymm_ymm_ymmm256_imm8],
                    [to, FIRST, SECOND],
                    Some(0b1010_1010),
                );
            }
            MachineOp::NarrowInt if ty.lanes == 2 => self.on(
                XMM,
                [VEX_Vpshufd_xmm_xmmm128_imm8, VEX_Vpshufd_ymm_ymmm256_imm8],
                [to, first],
                Some(0x88),
            ),
            MachineOp::NarrowInt => {
                self.upper_half(FIRST, first);
                self.on(
                    XMM,
                    [VEX_Vshufps_xmm_xmm_xmmm128_imm8, VEX_Vshufps_ymm_ymm_ymmm256_imm8],
                    [to, first, FIRST],
                    Some(0x88),
                );
            }
            MachineOp::HalfToFloat => {
                self.pack_to_words(size, first, false);
                let forms = [VEX_Vcvtph2ps_xmm_xmmm64, VEX_Vcvtph2ps_ymm_xmmm128];
                self.put(size, forms, &[size.register(to), XMM.register(FIRST)]);
            }
            MachineOp::FloatToHalf => {
                let forms = [VEX_Vcvtps2ph_xmmm64_xmm_imm8, VEX_Vcvtps2ph_xmmm128_ymm_imm8];
                self.put(
                    size,
                    forms,
                    &[XMM.register(FIRST), size.register(first), X86Operand::Byte(0)],
                );
                let forms = [VEX_Vpmovzxwd_xmm_xmmm64, VEX_Vpmovzxwd_ymm_xmmm128];
                self.put(size, forms, &[size.register(to), XMM.register(FIRST)]);
            }
            MachineOp::UpperHalf => self.upper_half(to, first),
            MachineOp::JoinHalves => {
                let upper = XMM.register(b.register());
                let operands = [YMM.register(to), YMM.register(first), upper, X86Operand::Byte(1)];
                self.writer.put(VEX_Vinserti128_ymm_ymm_xmmm128_imm8, &operands);
            }
            MachineOp::Pick { first: start, step } => {
                let order =
                    self.writer.constant(4, |word| ty.picked([start, step], 4, word) as u64);
                self.move_vector(size, FIRST, order);
                let forms = [VEX_Vpermilps_xmm_xmm_xmmm128, VEX_Vpermps_ymm_ymm_ymmm256];
                let registers = if size == XMM { [to, first, FIRST] } else { [to, FIRST, first] };
                self.on(size, forms, registers, None);
            }
            MachineOp::Zip { upper } => self.zip(ty, to, [first, b.register()], upper),
            MachineOp::Unzip { odd } => {
                let forms = [VEX_Vshufps_xmm_xmm_xmmm128_imm8, VEX_Vshufps_ymm_ymm_ymmm256_imm8];
                let choices = if ty.class == Class::Wide { [0x44, 0xee] } else { [0x88, 0xdd] };
                self.on(size, forms, [to, first, b.register()], Some(choices[usize::from(odd)]));
                // That worked within each group of 128 bits.
                if size == YMM {
                    self.on(YMM, [VEX_Vpermq_ymm_ymmm256_imm8; 2], [to, to], Some(0b11_01_10_00));
                }
            }
            MachineOp::Splat => {
                self.writer.put(VEX_Vmovq_xmm_rm64, &[XMM.register(to), general(first).into()]);
                let forms = match ty.class {
                    Class::Wide => [VEX_Vpbroadcastq_xmm_xmmm64, VEX_Vpbroadcastq_ymm_xmmm64],
                    _ => [VEX_Vpbroadcastd_xmm_xmmm32, VEX_Vpbroadcastd_ymm_xmmm32],
                };
                self.put(size, forms, &[size.register(to), XMM.register(to)]);
            }
            _ => unreachable!("{op:?} does not give a vector"),
        }
    }

    /// The instruction overwrites one of its operands, and only its last can be in memory.
    pub(super) fn multiply_add(
        &mut self,
        ty: MachineType,
        to: u8,
        a: u8,
        [mut b, c]: [Location; 2],
    ) {
        let size = Size::of(ty);
        let [times_last, plus_last, plus_first] = match ty.class {
            Class::Wide => [
                [
                    VEX_Vfmadd132pd_xmm_xmm_xmmm128,
                    VEX_Vfmadd132pd_ymm_ymm_ymmm256,
                    EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
                ],
                [
                    VEX_Vfmadd213pd_xmm_xmm_xmmm128,
                    VEX_Vfmadd213pd_ymm_ymm_ymmm256,
                    EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
                ],
                [
                    VEX_Vfmadd231pd_xmm_xmm_xmmm128,
                    VEX_Vfmadd231pd_ymm_ymm_ymmm256,
                    EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
                ],
            ],
            _ => [
                [
                    VEX_Vfmadd132ps_xmm_xmm_xmmm128,
                    VEX_Vfmadd132ps_ymm_ymm_ymmm256,
                    EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
                ],
                [
                    VEX_Vfmadd213ps_xmm_xmm_xmmm128,
                    VEX_Vfmadd213ps_ymm_ymm_ymmm256,
                    EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
                ],
                [
                    VEX_Vfmadd231ps_xmm_xmm_xmmm128,
                    VEX_Vfmadd231ps_ymm_ymm_ymmm256,
                    EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
                ],
            ],
        };

        if !matches!(b, Location::Register(_)) && !matches!(c, Location::Register(_)) {
            self.load_vector(ty, FIRST, b);
            b = Location::Register(FIRST);
        }
        let (forms, second, last) = match (b, c) {
            (_, Location::Register(c)) if c == to => (plus_first, a, b),
            (Location::Register(b), _) if b == to => (plus_last, a, c),
            _ => {
                self.load_vector(ty, to, Location::Register(a));
                match b {
                    Location::Register(b) => (plus_last, b, c),
                    _ => (times_last, c.register(), b),
                }
            }
        };

        let last = self.operand(size, last);
        let operands = [size.register(to), size.register(second), last];
        let code = match operands.iter().any(|operand| operand.is_high()) {
            true => resized(forms[Size::Zmm as usize], size),
            false => forms[size as usize],
        };
        self.writer.put(code, &operands);
    }

    fn zip(&mut self, ty: MachineType, to: u8, [a, b]: [u8; 2], upper: bool) {
        let [low, high] = match ty.class {
            Class::Wide => [
                [VEX_Vunpcklpd_xmm_xmm_xmmm128, VEX_Vunpcklpd_ymm_ymm_ymmm256],
                [VEX_Vunpckhpd_xmm_xmm_xmmm128, VEX_Vunpckhpd_ymm_ymm_ymmm256],
            ],
            _ => [
                [VEX_Vunpcklps_xmm_xmm_xmmm128, VEX_Vunpcklps_ymm_ymm_ymmm256],
                [VEX_Vunpckhps_xmm_xmm_xmmm128, VEX_Vunpckhps_ymm_ymm_ymmm256],
            ],
        };
        if Size::of(ty) == XMM {
            return self.on(XMM, if upper { high } else { low }, [to, a, b], None);
        }
        // These work within each group of 128 bits.
        self.on(YMM, low, [FIRST, a, b], None);
        self.on(YMM, high, [SECOND, a, b], None);
        let groups = if upper { 0x31 } else { 0x20 };
        self.on(YMM, [VEX_Vperm2f128_ymm_ymm_ymmm256_imm8; 2], [to, FIRST, SECOND], Some(groups));
    }
}
