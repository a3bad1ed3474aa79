//! Conversions between element types, and between numbers and the bits that memory holds.

use hlostream_ir::tensor::ElementType::{self, Bf16, Bool, F16, F64};

use crate::machine::{LaneKind, Lanes, Rounding};

/// The lanes that hold an element, or each of its parts.
pub(crate) fn kind_of(element: ElementType) -> LaneKind {
    match element.real() {
        ElementType::F64 => LaneKind::F64,
        ElementType::I64 | ElementType::U64 => LaneKind::I64,
        real if real.is_float() => LaneKind::F32,
        _ => LaneKind::I32,
    }
}

const TWO_TO_32: f64 = (1u64 << 32) as f64;

/// The bits of a float's mantissa, and the bias of its exponent.
pub(super) fn format_of(kind: LaneKind) -> (u32, i64) {
    if kind.is_wide() { (52, 1023) } else { (23, 127) }
}

/// Adds what makes cutting off the last `dropped` bits round to even.
fn round_bits(bits: Lanes<'_>, dropped: u32) -> Lanes<'_> {
    bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
}

/// A real element from its bits in memory, which are extended as an integer's sign says.
pub(in crate::generate) fn decode(bits: Lanes<'_>, element: ElementType) -> Lanes<'_> {
    match element {
        Bool => bits.gt(0),
        F16 => bits.half_to_float(),
        Bf16 => (bits << 16).as_float(),
        _ => bits.cast(kind_of(element)),
    }
}

pub(in crate::generate) fn encode(x: Lanes<'_>, element: ElementType) -> Lanes<'_> {
    match element {
        Bool => x.mask_for(LaneKind::I32) & 1,
        F16 => x.float_to_half(),
        Bf16 => x.to_bits() >> 16,
        _ => x.to_bits(),
    }
}

/// The nearest value of a real floating-point type.
fn round(x: Lanes<'_>, element: ElementType) -> Lanes<'_> {
    match element {
        F64 => x.widen(true),
        F16 => x.narrow().float_to_half().half_to_float(),
        Bf16 => {
            let x = x.narrow();
            let bits = x.is_nan().select(x.to_bits() | 1 << 22, round_bits(x.to_bits(), 16));
            (bits & 0xffff_0000).as_float()
        }
        _ => x.narrow(),
    }
}

pub(super) fn bitcast(x: Lanes<'_>, from: ElementType, to: ElementType) -> Lanes<'_> {
    if from == to {
        return x;
    }
    let bits = encode(x, from);
    match to.bits() {
        _ if to.is_integer() => wrap(bits, to),
        width @ ..32 => decode(bits & ((1 << width) - 1), to),
        _ => decode(bits, to),
    }
}

pub(super) fn convert(x: Lanes<'_>, from: ElementType, to: ElementType) -> Lanes<'_> {
    let kind = kind_of(to);
    match (from, to) {
        _ if from == to => x,
        (Bool, _) if to.is_float() => x.select(x.builder.float(kind, 1.0), 0),
        (Bool, _) => x.mask_for(kind) & 1,
        (_, Bool) => x.ne(0),
        _ if from.is_float() && to.is_float() => round(x, to),
        _ if from.is_float() => saturate(x, to),
        _ if to.is_float() => round(to_float(x, from, kind), to),
        _ if kind.is_wide() => x.widen(from.is_signed()),
        _ => wrap(x.narrow(), to),
    }
}

/// An integer as the nearest float of a kind.
pub(super) fn to_float(x: Lanes<'_>, from: ElementType, kind: LaneKind) -> Lanes<'_> {
    match (from, kind) {
        (ElementType::U32, LaneKind::F32) => {
            (x >> 16).to_float(kind) * 65536.0 + (x & 0xffff).to_float(kind)
        }
        (ElementType::U32, _) => x.biased().to_float(kind) + TWO_TO_32 / 2.0,
        _ if !x.kind.is_wide() => x.to_float(kind),
        (_, LaneKind::F32) => {
            // Bits that an `f64` would round away are gathered into one, so that only the
            // narrowing rounds.
            let is_exact = match from.is_signed() {
                true => ((x + (1 << 53)) >> 54).eq(0),
                false => (x >> 53).eq(0),
            };
            let gathered = (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff;
            to_float(is_exact.select(x, gathered), from, LaneKind::F64).narrow()
        }
        _ => {
            // Each half becomes the low bits of a float, from which the rest is then taken away.
            let low_base = 2f64.powi(52);
            let high_base = 2f64.powi(84);
            let (unsigned, bias) =
                if from.is_signed() { (x.biased(), 2f64.powi(63)) } else { (x, 0.0) };
            let low = ((x & 0xffff_ffff) | low_base).as_float();
            let high = ((unsigned >> 32) | high_base).as_float();
            (high - (high_base + bias + low_base)) + low
        }
    }
}

/// A whole `f64` of a magnitude under `2^51`, as an integer.
pub(super) fn small_to_int(x: Lanes<'_>) -> Lanes<'_> {
    const ALIGNER: f64 = (3u64 << 51) as f64;
    (x + ALIGNER).to_bits() - ALIGNER
}

/// A float cut to an integer type, or its nearest end. NaN gives zero.
fn saturate(x: Lanes<'_>, to: ElementType) -> Lanes<'_> {
    let magnitude_bits = to.bits() as u32 - u32::from(to.is_signed());
    let limit = 2f64.powi(magnitude_bits as i32);
    let least = if to.is_signed() { -limit } else { 0.0 };
    let raised = x.is_nan().select(x.with(0.0), x).at_least(least);
    let inside = match to {
        ElementType::U32 => small_to_int(raised.widen(true).round(Rounding::TowardZero)).narrow(),
        ElementType::I64 | ElementType::U64 => {
            let whole = raised.widen(true).round(Rounding::TowardZero);
            let high = (whole * TWO_TO_32.recip()).round(Rounding::Down);
            (small_to_int(high) << 32) + small_to_int(whole - high * TWO_TO_32)
        }
        _ => raised.to_int(),
    };
    let greatest = (u64::MAX >> (64 - magnitude_bits)) as i64;
    x.ge(limit).select(inside.with(greatest), inside)
}

/// The low bits of a lane, extended as their type's sign says.
pub(super) fn wrap(x: Lanes<'_>, element: ElementType) -> Lanes<'_> {
    match x.kind.bits() - element.bits() as u32 {
        0 => x,
        spare if element.is_signed() => (x << spare).shift_signed_by(spare),
        _ => own_bits(x, element),
    }
}

/// The bits of an integer alone, without the extension of its sign.
pub(super) fn own_bits(x: Lanes<'_>, element: ElementType) -> Lanes<'_> {
    x & (u64::MAX >> (64 - element.bits())) as i64
}
