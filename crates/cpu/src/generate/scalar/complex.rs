//! Ops on complex numbers. Those of two `f32`s are multiplied and divided as `f64`s, whose products
//! are exact, so that nothing overflows or cancels early.

use hlostream_ir::tensor::ElementType;
use hlostream_ir::{BinaryOp, Direction, Op, UnaryOp};

use super::convert::format_of;
use super::{Number, float, functions};
use crate::machine::Lanes;

type ComplexLanes<'a> = [Lanes<'a>; 2];

fn parts(z: Number<'_>) -> ComplexLanes<'_> {
    [z.real, z.imaginary.expect("a complex number has two parts")]
}

pub(super) fn apply<'a>(op: &Op, element: ElementType, operands: &[Number<'a>]) -> Number<'a> {
    let x = operands[0];
    let y = operands[operands.len() - 1];
    let [[a, b], [c, d]] = [x, y].map(parts);
    let wide = |z: Number<'a>| parts(z).map(|part| part.widen(true));
    let own = |part: Lanes<'a>| if element == ElementType::C64 { part.narrow() } else { part };
    let library = |part: usize| a.builder.call((op, element, part), &[a, b, c, d], None);

    let [real, imaginary] = match *op {
        Op::Unary(UnaryOp::Real) => return a.into(),
        Op::Unary(UnaryOp::Imag) => return b.into(),
        Op::Unary(UnaryOp::Abs) => return scaled_magnitude([a, b]).into(),
        Op::Compare { direction: Direction::Eq, .. } => return (a.eq(c) & b.eq(d)).into(),
        Op::Compare { direction: Direction::Ne, .. } => return (a.ne(c) | b.ne(d)).into(),
        Op::Compare { .. } => return library(0).ne(0.0).into(),
        Op::Unary(UnaryOp::Negate) => [-a, -b],
        Op::Binary(BinaryOp::Add) => [a + c, b + d],
        Op::Binary(BinaryOp::Subtract) => [a - c, b - d],
        Op::Binary(BinaryOp::Multiply) if element == ElementType::C64 => {
            let [[a, b], [c, d]] = [x, y].map(wide);
            [a * c - b * d, a.madd(d, b * c)].map(own)
        }
        Op::Binary(BinaryOp::Multiply) => [a * c - b * d, a * d + b * c],
        Op::Binary(BinaryOp::Divide) => divide(wide(x), wide(y)).map(own),
        Op::Unary(UnaryOp::Log) => [own(functions::log(magnitude(x))), functions::atan2(b, a)],
        Op::Unary(UnaryOp::Sqrt) => sqrt(wide(x), magnitude(x)).map(own),
        Op::Unary(UnaryOp::Exp) => exp([a, b]).unwrap_or_else(|| [0, 1].map(library)),
        _ => [0, 1].map(library),
    };
    Number::complex(real, imaginary)
}

/// As an `f64`.
fn magnitude(z: Number<'_>) -> Lanes<'_> {
    scaled_magnitude(parts(z).map(|part| part.widen(true)))
}

/// The parts are first scaled by a power of two, so that their squares neither overflow nor vanish.
fn scaled_magnitude(z: ComplexLanes<'_>) -> Lanes<'_> {
    let [a, b] = z.map(Lanes::abs);
    let (mantissa_bits, bias) = format_of(a.kind);
    let exponent_bits = (2 * bias + 1) << mantissa_bits;
    let greater = a.at_least(b).at_least(2f64.powi(1 - bias as i32));
    let unit = greater.at_most(2f64.powi(bias as i32 - 1)) & exponent_bits;
    let inverse = (unit.to_bits().with((2 * bias) << mantissa_bits) - unit.to_bits()).as_float();
    let [x, y] = [a * inverse, b * inverse];
    let finite = x.madd(x, y * y).sqrt() * unit;
    (a.eq(f64::INFINITY) | b.eq(f64::INFINITY)).select(a.with(f64::INFINITY), finite)
}

/// Smith's algorithm, with C's answers for zero and infinite divisors.
fn divide<'a>([a, b]: ComplexLanes<'a>, [c, d]: ComplexLanes<'a>) -> ComplexLanes<'a> {
    let is_flat = c.abs().ge(d.abs());
    let greater = is_flat.select(c, d);
    let lesser = is_flat.select(d, c);
    let ratio = lesser / greater;
    let scale = greater + lesser * ratio;
    let real = is_flat.select(a + b * ratio, a * ratio + b);
    let imaginary = is_flat.select(b - a * ratio, b * ratio - a);

    let is_finite = |x: Lanes<'a>| x.abs().lt(f64::INFINITY);
    let is_infinite = (c.abs().eq(f64::INFINITY) | d.abs().eq(f64::INFINITY)) & !c.unordered(d);
    let vanishes = is_infinite & is_finite(a) & is_finite(b);
    let by_zero = c.eq(0.0) & d.eq(0.0);
    [(real, a), (imaginary, b)].map(|(part, own)| {
        let usual = vanishes.select(a.with(0.0), part / scale);
        by_zero.select(own * c.with(f64::INFINITY).copysign(c), usual)
    })
}

fn sqrt<'a>([a, b]: ComplexLanes<'a>, magnitude: Lanes<'a>) -> ComplexLanes<'a> {
    let larger = (a.abs() * 0.5 + magnitude * 0.5).sqrt();
    let smaller = larger.eq(0.0).select(larger, b.abs() / (larger * 2.0));
    let is_infinite = b.abs().eq(f64::INFINITY);
    let real = a.ge(0.0).select(larger, smaller);
    let imaginary = a.ge(0.0).select(smaller, larger).copysign(b);
    [is_infinite.select(b.abs(), real), is_infinite.select(b, imaginary)]
}

fn exp([a, b]: ComplexLanes<'_>) -> Option<ComplexLanes<'_>> {
    // A size that is too large by itself may be brought back by its cosine or its sine.
    const HELD_BACK: f64 = 32.0;
    let is_huge = a.gt(if a.kind.is_wide() { 709.0 } else { 88.0 });
    let size = functions::exp(a - is_huge.select(a.with(HELD_BACK), 0.0));
    let rest = is_huge.select(a.with(HELD_BACK.exp()), 1.0);
    let real = size * float::unary(UnaryOp::Cos, b)? * rest;
    let imaginary = size * float::unary(UnaryOp::Sin, b)? * rest;
    // Without an angle, only a size of zero or infinity is known.
    let has_no_angle = !b.abs().lt(f64::INFINITY);
    let real = (has_no_angle & a.abs().eq(f64::INFINITY)).select(size, real);
    let imaginary = (has_no_angle & a.eq(f64::NEG_INFINITY)).select(size, imaginary);
    Some([real, b.eq(0.0).select(b, imaginary)])
}
