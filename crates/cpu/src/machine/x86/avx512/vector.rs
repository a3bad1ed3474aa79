//! Arithmetic, conversions and shuffles of 512 bits.

use iced_x86::Code::{self, *};
use iced_x86::Register::K1;

use super::ZMM;
use crate::machine::allocate::Location;
use crate::machine::function::{ByteOp, MachineOp};
use crate::machine::types::{Class, MachineType};
use crate::machine::x86::encode::{Masking, Size, X86Operand, general};
use crate::machine::x86::{FIRST, SECOND, X86Emitter, vector};

const YMM: Size = Size::Ymm;

fn by_width(ty: MachineType, narrow: Code, wide: Code) -> Code {
    if ty.class == Class::Wide { wide } else { narrow }
}

/// The instruction that does an op of two vectors on its own.
pub(super) fn plain_binary(op: MachineOp, ty: MachineType) -> Option<Code> {
    let either = |narrow, wide| by_width(ty, narrow, wide);
    Some(match op {
        MachineOp::Add => {
            either(EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er)
        }
        MachineOp::Subtract => {
            either(EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er)
        }
        MachineOp::Multiply => {
            either(EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er)
        }
        MachineOp::Divide => {
            either(EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er)
        }
        MachineOp::Lesser => {
            either(EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae)
        }
        MachineOp::Greater => {
            either(EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae)
        }
        MachineOp::IntAdd => {
            either(EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64)
        }
        MachineOp::IntSubtract => {
            either(EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64)
        }
        MachineOp::ShiftLeft => {
            either(EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64)
        }
        MachineOp::ShiftRight => {
            either(EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64)
        }
        MachineOp::ShiftSigned => EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32,
        MachineOp::IntMultiply => EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
        MachineOp::MultiplyHalves => EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64,
        MachineOp::IntMinimum { signed: true } => EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32,
        MachineOp::IntMinimum { signed: false } => EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32,
        MachineOp::IntMaximum { signed: true } => EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32,
        MachineOp::IntMaximum { signed: false } => EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32,
        MachineOp::Bytewise(ByteOp::Add) => EVEX_Vpaddb_zmm_k1z_zmm_zmmm512,
        MachineOp::Bytewise(ByteOp::Subtract) => EVEX_Vpsubb_zmm_k1z_zmm_zmmm512,
        MachineOp::Bytewise(ByteOp::Minimum) => EVEX_Vpminub_zmm_k1z_zmm_zmmm512,
        MachineOp::Bytewise(ByteOp::Maximum) => EVEX_Vpmaxub_zmm_k1z_zmm_zmmm512,
        MachineOp::And => EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32,
        MachineOp::Or => EVEX_Vpord_zmm_k1z_zmm_zmmm512b32,
        MachineOp::Xor => EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32,
        MachineOp::AndNot => EVEX_Vpandnd_zmm_k1z_zmm_zmmm512b32,
        _ => return None,
    })
}

/// The instruction that compares two vectors into a mask register.
fn comparison(op: MachineOp, ty: MachineType) -> Option<Code> {
    let either = |narrow, wide| Some(by_width(ty, narrow, wide));
    match op {
        MachineOp::Bytewise(ByteOp::IsEqual) => Some(EVEX_Vpcmpeqb_kr_k1_zmm_zmmm512),
        MachineOp::IntIsEqual => {
            either(EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32, EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64)
        }
        MachineOp::IntIsGreater => {
            either(EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32, EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64)
        }
        _ => vector::predicate(op).and(either(
            EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
            EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae,
        )),
    }
}

/// The instruction for an op of one vector, its immediate byte, and the sizes of its result and
/// its argument.
fn plain_unary(op: MachineOp, ty: MachineType) -> Option<(Code, Option<u8>, [Size; 2])> {
    let either = |narrow, wide| by_width(ty, narrow, wide);
    let same = |code, byte| (code, byte, [ZMM, ZMM]);
    let widening = |code| (code, None, [ZMM, YMM]);
    let narrowing = |code| (code, None, [YMM, ZMM]);
    Some(match op {
        MachineOp::Sqrt => same(
            either(EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er),
            None,
        ),
        // The added bit keeps the inexact flag down.
        MachineOp::Round(how) => same(
            either(
                EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
                EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae,
            ),
            Some(how as u8 | 8),
        ),
        MachineOp::ShiftLeftBy(bits) => same(
            either(EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8),
            Some(bits),
        ),
        MachineOp::ShiftRightBy(bits) => same(
            either(EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8),
            Some(bits),
        ),
        MachineOp::ShiftSignedBy(bits) => same(EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, Some(bits)),
        MachineOp::IntToFloat if ty.class == Class::Wide => {
            widening(EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er)
        }
        MachineOp::IntToFloat => same(EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er, None),
        MachineOp::FloatToInt(Class::Wide) => narrowing(EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae),
        MachineOp::FloatToInt(_) => same(EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae, None),
        MachineOp::WidenFloat => widening(EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae),
        MachineOp::NarrowFloat => narrowing(EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er),
        MachineOp::WidenInt { signed: true } => widening(EVEX_Vpmovsxdq_zmm_k1z_ymmm256),
        MachineOp::WidenInt { signed: false } => widening(EVEX_Vpmovzxdq_zmm_k1z_ymmm256),
        MachineOp::NarrowInt => narrowing(EVEX_Vpmovqd_ymmm256_k1z_zmm),
        MachineOp::UpperHalf => (EVEX_Vextracti64x4_ymmm256_k1z_zmm_imm8, Some(1), [YMM, ZMM]),
        MachineOp::Swap(distance) => match usize::from(distance) * ty.lane_bytes() {
            4 => same(EVEX_Vpshufd_zmm_k1z_zmmm512b32_imm8, Some(0b10_11_00_01)),
            8 => same(EVEX_Vpshufd_zmm_k1z_zmmm512b32_imm8, Some(0b01_00_11_10)),
            16 => same(EVEX_Vpermq_zmm_k1z_zmmm512b64_imm8, Some(0b01_00_11_10)),
            _ => return None,
        },
        _ => return None,
    })
}

impl X86Emitter<'_> {
    pub(super) fn vector_512(
        &mut self,
        op: MachineOp,
        ty: MachineType,
        to: u8,
        [a, b, c, _]: [Location; 4],
    ) {
        let [result, first] = [to, a.register()].map(|number| ZMM.register(number));
        if let Some(code) = plain_binary(op, ty) {
            let second = self.operand(ZMM, b);
            return self.writer.put(code, &[result, first, second]);
        }
        if let Some(code) = comparison(op, ty) {
            let second = self.operand(ZMM, b);
            self.put_with_byte(code, &[K1.into(), first, second], vector::predicate(op));
            let spread = match op {
                MachineOp::Bytewise(_) => EVEX_Vpmovm2b_zmm_kr,
                _ => by_width(ty, EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr),
            };
            return self.writer.put(spread, &[result, K1.into()]);
        }
        if let Some((code, byte, sizes)) = plain_unary(op, ty) {
            let operands = [sizes[0].register(to), sizes[1].register(a.register())];
            return self.put_with_byte(code, &operands, byte);
        }
        match op {
            MachineOp::MultiplyAdd => self.multiply_add(ty, to, a.register(), [b, c]),
            MachineOp::Select => self.select_512(to, a.register(), b, c.register()),
            MachineOp::MultiplyHigh => self.multiply_high_512(to, [a, b].map(Location::register)),
            MachineOp::HalfToFloat => {
                self.writer.put(EVEX_Vpmovdw_ymmm256_k1z_zmm, &[YMM.register(FIRST), first]);
                self.writer.put(EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, &[result, YMM.register(FIRST)]);
            }
            MachineOp::FloatToHalf => {
                let operands = [YMM.register(FIRST), first, X86Operand::Byte(0)];
                self.writer.put(EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, &operands);
                self.writer.put(EVEX_Vpmovzxwd_zmm_k1z_ymmm256, &[result, YMM.register(FIRST)]);
            }
            MachineOp::JoinHalves => self.join_halves(to, [a, b].map(Location::register)),
            MachineOp::Swap(_) => {
                let operands = [result, first, first, X86Operand::Byte(0b01_00_11_10)];
                self.writer.put(EVEX_Vshufi64x2_zmm_k1z_zmm_zmmm512b64_imm8, &operands);
            }
            MachineOp::Pick { first: start, step } => {
                let order =
                    self.writer.constant(4, |word| ty.picked([start, step], 4, word) as u64);
                self.move_vector(ZMM, FIRST, order);
                let operands = [result, ZMM.register(FIRST), first];
                self.writer.put(EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32, &operands);
            }
            MachineOp::Zip { upper } => {
                let lanes = usize::from(ty.lanes);
                let skipped = if upper { lanes / 2 } else { 0 };
                let source = |lane: usize| skipped + lane / 2 + lane % 2 * lanes;
                self.shuffle_two(ty, to, [a, b].map(Location::register), source);
            }
            MachineOp::Unzip { odd } => {
                let source = |lane: usize| 2 * lane + usize::from(odd);
                self.shuffle_two(ty, to, [a, b].map(Location::register), source);
            }
            MachineOp::Splat => {
                let low = Size::Xmm.register(FIRST);
                self.writer.put(VEX_Vmovq_xmm_rm64, &[low, general(a.register()).into()]);
                let code = by_width(
                    ty,
                    EVEX_Vpbroadcastd_zmm_k1z_xmmm32,
                    EVEX_Vpbroadcastq_zmm_k1z_xmmm64,
                );
                self.writer.put(code, &[result, low]);
            }
            _ => unreachable!("{op:?} does not give a vector"),
        }
    }

    /// Takes each lane from its `source` among those of two vectors.
    fn shuffle_two(
        &mut self,
        ty: MachineType,
        to: u8,
        from: [u8; 2],
        source: impl Fn(usize) -> usize,
    ) {
        let order = self.writer.constant(ty.lane_bytes(), |lane| source(lane) as u64);
        let target = if from.contains(&to) { FIRST } else { to };
        self.move_vector(ZMM, target, order);
        let code = by_width(
            ty,
            EVEX_Vpermi2ps_zmm_k1z_zmm_zmmm512b32,
            EVEX_Vpermi2pd_zmm_k1z_zmm_zmmm512b64,
        );
        self.writer.put(code, &[target, from[0], from[1]].map(|number| ZMM.register(number)));
        if target != to {
            self.move_vector(ZMM, to, ZMM.register(target));
        }
    }

    fn put_with_byte(&mut self, code: Code, operands: &[X86Operand], byte: Option<u8>) {
        let mut all = [X86Operand::Byte(byte.unwrap_or(0)); 4];
        all[..operands.len()].copy_from_slice(operands);
        self.writer.put(code, &all[..operands.len() + usize::from(byte.is_some())]);
    }

    pub(super) fn join_halves(&mut self, to: u8, [low, high]: [u8; 2]) {
        let operands =
            [ZMM.register(to), ZMM.register(low), YMM.register(high), X86Operand::Byte(1)];
        self.writer.put(EVEX_Vinserti64x4_zmm_k1z_zmm_ymmm256_imm8, &operands);
    }

    /// The instruction does any function of three bits, and overwrites its first operand.
    fn select_512(&mut self, to: u8, mask: u8, yes: Location, no: u8) {
        // The truth table of each operand alone.
        const A: u8 = 0xf0;
        const B: u8 = 0xcc;
        const C: u8 = 0xaa;
        let table = |mask: u8, yes: u8, no: u8| mask & yes | !mask & no;
        let (second, third, function) = if to == no {
            (mask, yes, table(B, C, A))
        } else if yes == Location::Register(to) {
            (mask, Location::Register(no), table(B, A, C))
        } else {
            if to != mask {
                self.move_vector(ZMM, to, ZMM.register(mask));
            }
            (no, yes, table(A, C, B))
        };
        let third = self.operand(ZMM, third);
        let operands = [ZMM.register(to), ZMM.register(second), third, X86Operand::Byte(function)];
        self.writer.put(EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, &operands);
    }

    /// The even lanes and the odd ones are multiplied apart.
    fn multiply_high_512(&mut self, to: u8, [a, b]: [u8; 2]) {
        let [to, a, b, odd, even] = [to, a, b, SECOND, FIRST].map(|number| ZMM.register(number));
        let shift = EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8;
        let multiply = EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64;
        self.writer.put(shift, &[even, a, X86Operand::Byte(32)]);
        self.writer.put(shift, &[odd, b, X86Operand::Byte(32)]);
        self.writer.put(multiply, &[odd, even, odd]);
        self.writer.put(multiply, &[even, a, b]);
        self.writer.put(shift, &[even, even, X86Operand::Byte(32)]);
        self.set_mask(0xaaaa);
        self.writer.put_masked(
            EVEX_Vpblendmd_zmm_k1z_zmm_zmmm512b32,
            &[to, even, odd],
            Masking::Merge,
        );
    }

    /// Puts the 128 bits that have a lane in the first scratch register, and gives its number there.
    pub(super) fn extract_group(&mut self, ty: MachineType, vector: u8, lane: u8) -> u8 {
        let per_group = (16 / ty.lane_bytes()) as u8;
        let group = X86Operand::Byte(lane / per_group);
        let operands = [Size::Xmm.register(FIRST), ZMM.register(vector), group];
        self.writer.put(EVEX_Vextracti32x4_xmmm128_k1z_zmm_imm8, &operands);
        lane % per_group
    }

    pub(super) fn lane_512(&mut self, ty: MachineType, lane: u8, to: u8, vector: Location) {
        let lane = self.extract_group(ty, vector.register(), lane);
        self.lane_to_general(ty.class, general(to), FIRST, lane);
    }
}
