//! Ops on real floats.

use hlostream_ir::tensor::ElementType;
use hlostream_ir::{BinaryOp, Direction, Op, Special, UnaryOp};

use super::convert::format_of;
use super::functions::{self, with_exceptions};
use super::{integer, special};
use crate::machine::{Lanes, Rounding};

pub(super) fn compare<'a>(
    direction: Direction,
    total: bool,
    a: Lanes<'a>,
    b: Lanes<'a>,
) -> Lanes<'a> {
    let rank = |x: Lanes<'a>| x.to_bits() ^ (x.to_bits().lt(0) >> 1);
    let [a, b] = if total { [a, b].map(rank) } else { [a, b] };
    integer::compare(direction, a, b)
}

/// A unary op gets its operand twice.
pub(super) fn apply<'a>(op: &Op, element: ElementType, a: Lanes<'a>, b: Lanes<'a>) -> Lanes<'a> {
    let in_vectors = match *op {
        Op::Unary(op) => unary(op, a),
        Op::Binary(op) => binary(op, a, b),
        Op::Special(Special::Lgamma) => Some(special::lgamma(a)),
        Op::Special(Special::Digamma) => Some(special::digamma(a)),
        _ => None,
    };
    in_vectors.unwrap_or_else(|| a.builder.call(op, element, &[a, b], None))
}

fn unary(op: UnaryOp, x: Lanes<'_>) -> Option<Lanes<'_>> {
    let is_narrow = !x.kind.is_wide();
    Some(match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Negate => -x,
        UnaryOp::Sign => x.abs().gt(0.0).select(x.with(1.0).copysign(x), x),
        UnaryOp::Floor => x.round(Rounding::Down),
        UnaryOp::Ceil => x.round(Rounding::Up),
        UnaryOp::RoundEven => x.round(Rounding::NearestEven),
        UnaryOp::RoundAway => {
            let under_half = if is_narrow { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
            (x + x.with(under_half).copysign(x)).round(Rounding::TowardZero)
        }
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => x.with(1.0) / x.sqrt(),
        UnaryOp::Exp => functions::exp(x),
        UnaryOp::Expm1 => functions::expm1(x),
        UnaryOp::Log => functions::log(x),
        UnaryOp::Log1p => functions::log1p(x),
        UnaryOp::Tanh => functions::tanh(x),
        UnaryOp::Erf if is_narrow || x.builder.target.fuses => functions::erf(x),
        UnaryOp::Erfc if is_narrow || x.builder.target.fuses => functions::erfc(x),
        UnaryOp::Cbrt if is_narrow => {
            functions::exp(functions::log(x.abs().widen(true)) * (1.0 / 3.0)).narrow().copysign(x)
        }
        UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan if x.builder.target.fuses => {
            let near = match op {
                UnaryOp::Sin => functions::sine(x, 0),
                UnaryOp::Cos => functions::sine(x, 1),
                _ => functions::sine(x, 0) / functions::sine(x, 1),
            };
            with_exceptions(Op::Unary(op), &[x], near, x.abs().gt(functions::SINE_LIMIT))
        }
        _ => return None,
    })
}

fn binary<'a>(op: BinaryOp, a: Lanes<'a>, b: Lanes<'a>) -> Option<Lanes<'a>> {
    Some(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => a / b,
        BinaryOp::Maximum => extreme(a, b, true),
        BinaryOp::Minimum => extreme(a, b, false),
        BinaryOp::Atan2 => functions::atan2(a, b),
        BinaryOp::Power if !a.kind.is_wide() => functions::power(a, b),
        BinaryOp::Power if a.builder.target.fuses => {
            let (usual, holds) = functions::wide_power(a, b);
            with_exceptions(Op::Binary(op), &[a, b], usual, !holds)
        }
        BinaryOp::Remainder if a.builder.target.fuses => remainder(a, b),
        _ => return None,
    })
}

/// A NaN wins, and +0 is above -0.
fn extreme<'a>(a: Lanes<'a>, b: Lanes<'a>, is_maximum: bool) -> Lanes<'a> {
    let bounded = |x: Lanes<'a>, bound: Lanes<'a>| {
        if is_maximum { x.at_least(bound) } else { x.at_most(bound) }
    };
    for (x, bound) in [(a, b), (b, a)] {
        match bound.known_float() {
            Some(known) if known.abs() > 0.0 => return bounded(x, bound),
            // Adding zero makes a -0 positive. A minimum with +0 rightly keeps either zero.
            Some(known) if known.to_bits() == 0 && is_maximum => return bounded(x, bound) + 0.0,
            Some(known) if known.to_bits() == 0 => return bounded(x, bound),
            _ => {}
        }
    }
    let one_way = bounded(a, b);
    let other_way = bounded(b, a);
    let ordered = if is_maximum { one_way & other_way } else { one_way | other_way };
    a.unordered(b).select(a + b, ordered)
}

/// Exact while the quotient's whole part fits in the mantissa.
fn remainder<'a>(a: Lanes<'a>, b: Lanes<'a>) -> Lanes<'a> {
    let size = a.abs();
    let step = b.abs();
    let steps = (size / step).round(Rounding::TowardZero);
    let left = (-steps).madd(step, size);
    // The quotient may have been rounded up to a whole number.
    let left = left.lt(0.0).select(left + step, left);
    let is_usual = steps.lt(2f64.powi(format_of(a.kind).0 as i32)) & step.lt(f64::INFINITY);
    with_exceptions(Op::Binary(BinaryOp::Remainder), &[a, b], left.copysign(a), !is_usual)
}
