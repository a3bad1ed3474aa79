//! Ops on booleans and integers.

use hlostream_ir::tensor::ElementType;
use hlostream_ir::{BinaryOp, Direction, Op, UnaryOp};

use super::convert::{own_bits, small_to_int, to_float, wrap};
use crate::machine::{LaneKind, Lanes, Rounding};

pub(super) fn boolean<'a>(op: &Op, a: Lanes<'a>, b: Lanes<'a>) -> Lanes<'a> {
    // A constant takes any width for nothing.
    let takes_other = a.known_bits().is_some() || a.kind.is_wide() && b.known_bits().is_none();
    let kind = if takes_other { b.kind } else { a.kind };
    let a = a.mask_for(kind);
    let b = b.mask_for(kind);
    match *op {
        Op::Unary(UnaryOp::Not) => !a,
        Op::Binary(BinaryOp::And | BinaryOp::Multiply | BinaryOp::Minimum) => a & b,
        Op::Binary(BinaryOp::Or | BinaryOp::Add | BinaryOp::Maximum) => a | b,
        Op::Binary(BinaryOp::Xor) | Op::Compare { direction: Direction::Ne, .. } => a ^ b,
        Op::Compare { direction: Direction::Eq, .. } => !(a ^ b),
        // True is -1, so the order is the other way round.
        Op::Compare { direction, .. } => compare(direction, b, a),
        _ => apply(op, ElementType::U8, a.narrow() & 1, b.narrow() & 1).ne(0),
    }
}

/// Of floats, or of signed integers.
pub(super) fn compare<'a>(direction: Direction, a: Lanes<'a>, b: Lanes<'a>) -> Lanes<'a> {
    match direction {
        Direction::Eq => a.eq(b),
        Direction::Ne => a.ne(b),
        Direction::Lt => a.lt(b),
        Direction::Le => a.le(b),
        Direction::Gt => a.gt(b),
        Direction::Ge => a.ge(b),
    }
}

pub(super) fn apply<'a>(op: &Op, element: ElementType, a: Lanes<'a>, b: Lanes<'a>) -> Lanes<'a> {
    // Short unsigned integers are never negative in their lanes.
    let signed = !matches!(element, ElementType::U32 | ElementType::U64);
    let spare = a.kind.bits() - element.bits() as u32;
    let unwrapped = match *op {
        Op::Compare { direction, .. } => {
            return match direction {
                _ if signed => compare(direction, a, b),
                Direction::Eq | Direction::Ne => compare(direction, a, b),
                Direction::Le if !a.kind.is_wide() => a.int_min(b, false).eq(a),
                _ => compare(direction, a.biased(), b.biased()),
            };
        }
        Op::Binary(BinaryOp::And) => return a & b,
        Op::Binary(BinaryOp::Or) => return a | b,
        Op::Binary(BinaryOp::Xor) => return a ^ b,
        Op::Binary(BinaryOp::Maximum) => return a.int_max(b, signed),
        Op::Binary(BinaryOp::Minimum) => return a.int_min(b, signed),
        Op::Binary(BinaryOp::Add) => a + b,
        Op::Binary(BinaryOp::Subtract) => a - b,
        Op::Binary(BinaryOp::Multiply) => a * b,
        Op::Binary(BinaryOp::Divide) => quotient(a, b, element),
        Op::Binary(BinaryOp::Remainder) => a - quotient(a, b, element) * b,
        Op::Binary(BinaryOp::ShiftLeft) => a.shift_left(b),
        Op::Binary(BinaryOp::ShiftRightLogical) => own_bits(a, element).shift_right(b),
        Op::Binary(BinaryOp::ShiftRightArithmetic) if spare == 0 => a.shift_signed(b),
        Op::Binary(BinaryOp::ShiftRightArithmetic) => {
            (a << spare).shift_signed_by(spare).shift_signed(b)
        }
        Op::Unary(UnaryOp::Abs) if signed => a.abs(),
        Op::Unary(UnaryOp::Abs) => a,
        Op::Unary(UnaryOp::Negate) => -a,
        Op::Unary(UnaryOp::Not) => !a,
        Op::Unary(UnaryOp::Sign) if signed => a.int_max(-1, true).int_min(1, true),
        Op::Unary(UnaryOp::Sign) => a.ne(0) & 1,
        Op::Unary(UnaryOp::Popcount) => count_ones(own_bits(a, element)),
        Op::Unary(UnaryOp::LeadingZeros) => {
            let distances = (0..a.kind.bits().ilog2()).map(|step| 1 << step);
            let smeared = distances.fold(own_bits(a, element), |x, distance| x | (x >> distance));
            a.with(element.bits() as i64) - count_ones(smeared)
        }
        _ => a.builder.call(op, element, &[a, b], None),
    };
    wrap(unwrapped, element)
}

pub(in crate::generate) fn count_ones_of_bytes(x: Lanes<'_>) -> Lanes<'_> {
    let pairs = x - ((x >> 1) & 0x5555_5555_5555_5555);
    let nibbles = (pairs & 0x3333_3333_3333_3333) + ((pairs >> 2) & 0x3333_3333_3333_3333);
    (nibbles + (nibbles >> 4)) & 0x0f0f_0f0f_0f0f_0f0f
}

fn count_ones(x: Lanes<'_>) -> Lanes<'_> {
    let bytes = count_ones_of_bytes(x);
    let distances = (3..x.kind.bits().ilog2()).map(|step| 1 << step);
    distances.fold(bytes, |sum, distance| sum + (sum >> distance)) & 0x7f
}

/// Rounded toward zero. All ones if `b` is zero.
fn quotient<'a>(a: Lanes<'a>, b: Lanes<'a>, element: ElementType) -> Lanes<'a> {
    if let Some(bits @ 1..) = b.known_bits() {
        if element.is_unsigned() {
            return by_constant(a, bits);
        }
        let divisor = if a.kind.is_wide() { bits as i64 } else { (bits as i32).into() };
        let sign = if divisor < 0 { !a.lt(0) } else { a.lt(0) };
        return (magnitude_by_constant(a.abs(), divisor.unsigned_abs()) ^ sign) - sign;
    }
    // An `f64` quotient is exact enough for operands of up to 51 bits.
    let [x, y] = [a, b].map(|operand| to_float(operand, element, LaneKind::F64));
    let estimate = small_to_int((x / y).round(Rounding::TowardZero));
    if !a.kind.is_wide() {
        return estimate.narrow() | b.eq(0);
    }
    let is_large = x.abs().at_least(y.abs()).ge(2f64.powi(51));
    let divide = Op::Binary(BinaryOp::Divide);
    a.builder.call(&divide, element, &[a, b], Some([estimate | b.eq(0), is_large]))
}

/// An unsigned quotient, from a product with the reciprocal rounded up to one more bit than the
/// lanes have. That is enough for it to be exact.
fn by_constant(x: Lanes<'_>, divisor: u64) -> Lanes<'_> {
    let shift = divisor.ilog2();
    if divisor.is_power_of_two() {
        return x >> shift;
    }
    let short = (2u128 << shift) - u128::from(divisor);
    let fraction = (short << x.kind.bits()) / u128::from(divisor) + 1;
    let high = x.multiply_high(fraction as i64);
    // The mean of `x` and `high`, without overflow.
    (high + ((x - high) >> 1)) >> shift
}

/// The same for the magnitude of a signed integer, whose spare bit lets the reciprocal fit a lane.
fn magnitude_by_constant(x: Lanes<'_>, divisor: u64) -> Lanes<'_> {
    let shift = divisor.ilog2();
    if divisor.is_power_of_two() {
        return x >> shift;
    }
    let reciprocal = (1u128 << (x.kind.bits() + shift)).div_ceil(divisor.into());
    x.multiply_high(reciprocal as i64) >> shift
}
