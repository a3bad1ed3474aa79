//! Ops on complex numbers, as ops on their parts.
//!
//! Those of two `f32`s are multiplied and divided as `f64`s, whose products are exact, so that
//! nothing overflows or cancels early.

mod functions;
mod number;

use hlostream_ir::lower::FormulaTerm;
use hlostream_ir::tensor::ElementType::{self, C64, C128, F32, U32, U64};
use hlostream_ir::{BinaryOp, Direction, Op, UnaryOp};
use number::Complex;

/// An op of one operand gets it twice.
pub(super) fn apply<'f>(op: &Op, operands: [FormulaTerm<'f>; 2]) -> FormulaTerm<'f> {
    use BinaryOp::{Atan2, Divide, Maximum, Minimum, Multiply, Power, Subtract};
    use UnaryOp::{Abs, Exp, Log, Negate};
    let keeps_its_digits = matches!(
        op,
        Op::Compare { .. }
            | Op::Unary(Abs | Exp | Log | Negate)
            | Op::Binary(Subtract | Maximum | Minimum)
    );
    let element = operands[0].element();
    let wide = if keeps_its_digits { element } else { C128 };
    let [a, b] = operands.map(|z| Complex::of(z).map(|part| part.convert(wide.real())));

    let result = match *op {
        Op::Compare { direction, .. } => return a.is(direction, b),
        Op::Unary(Abs) => return a.magnitude(),
        Op::Unary(op) => functions::unary(op, a),
        Op::Special(op) => functions::special(op, a),
        Op::Binary(Subtract) => a - b,
        Op::Binary(Multiply) => a * b,
        Op::Binary(Divide) => a / b,
        Op::Binary(Maximum) => extreme(a, b, Direction::Ge, Direction::Lt),
        Op::Binary(Minimum) => extreme(a, b, Direction::Le, Direction::Gt),
        Op::Binary(Power) => functions::power(a, b),
        Op::Binary(Atan2) => functions::atan2(a, b),
        _ => unreachable!("{} is not defined for complex numbers", op.name()),
    };
    result.map(|part| part.convert(element.real())).joined()
}

/// Of two numbers that have no order, the first is taken if it has a NaN.
fn extreme<'f>(a: Complex<'f>, b: Complex<'f>, wins: Direction, loses: Direction) -> Complex<'f> {
    b.unless(a.is(wins, b) | (!a.is(loses, b) & a.is_nan()), a)
}

/// A conversion from or to a complex type.
pub(super) fn convert(x: FormulaTerm, to: ElementType) -> FormulaTerm {
    if !x.element().is_complex() {
        let re = x.convert(to.real());
        return Complex { re, im: re.like(0.0) }.joined();
    }
    let parts = Complex::of(x).map(|part| part.convert(to.real()));
    if to.is_complex() { parts.joined() } else { parts.re }
}

/// Between two `f32`s and a real type of 64 bits.
pub(super) fn bitcast(x: FormulaTerm, to: ElementType) -> FormulaTerm {
    if to == C64 {
        let bits = x.bitcast(U64);
        return Complex { re: bits, im: bits >> 32 }
            .map(|half| half.convert(U32).bitcast(F32))
            .joined();
    }
    let halves = Complex::of(x).map(|part| part.to_bits().convert(U64));
    (halves.re | (halves.im << 32)).bitcast(to)
}
