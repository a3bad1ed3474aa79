//! What each instruction of a legal nest does to vectors.
//!
//! A boolean is a mask of either width. Integers of under 32 bits are extended to 32, and each op
//! wraps its result so. Floats of 16 bits are `f32`s that their type can hold.

mod convert;
mod float;
mod functions;
mod integer;
mod special;

pub(super) use convert::{decode, encode, kind_of};
use hlostream_ir::eval::Scalar;
use hlostream_ir::tensor::{ElementType, Literal};
use hlostream_ir::{BinaryOp, Op, UnaryOp};
pub(super) use integer::count_ones_of_bytes;

use crate::machine::{FunctionBuilder, Lanes};

/// An element in each lane.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    pub real: Lanes<'a>,
    pub imaginary: Option<Lanes<'a>>,
}

impl<'a> From<Lanes<'a>> for Number<'a> {
    fn from(real: Lanes<'a>) -> Self {
        Self { real, imaginary: None }
    }
}

impl<'a> Number<'a> {
    fn complex(real: Lanes<'a>, imaginary: Lanes<'a>) -> Self {
        Self { real, imaginary: Some(imaginary) }
    }

    pub(super) fn map(self, mut function: impl FnMut(Lanes<'a>) -> Lanes<'a>) -> Self {
        Self { real: function(self.real), imaginary: self.imaginary.map(function) }
    }

    pub(super) fn zip(
        self,
        other: Self,
        function: impl Fn(Lanes<'a>, Lanes<'a>) -> Lanes<'a>,
    ) -> Self {
        let imaginary = self.imaginary.zip(other.imaginary).map(|(a, b)| function(a, b));
        Self { real: function(self.real, other.real), imaginary }
    }
}

pub(super) fn constant<'a>(builder: &'a FunctionBuilder, scalar: &Literal) -> Number<'a> {
    let element = scalar.shape().element_type();
    let kind = kind_of(element);
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    match Scalar::load(element, scalar.as_bytes(), 0) {
        Scalar::Int(holds) if element == ElementType::Bool => {
            builder.constant(kind, -holds as u64).into()
        }
        Scalar::Int(number) => builder.constant(kind, number as u64).into(),
        Scalar::Float(x) if element.bits() < 32 => builder.float(kind, x).into(),
        Scalar::Float(_) => builder.constant(kind, bits(scalar.as_bytes())).into(),
        Scalar::Complex(z) => Number::complex(builder.float(kind, z.re), builder.float(kind, z.im)),
    }
}

/// `yes` in the lanes of a mask, and `no` in the others.
pub(super) fn select<'a>(mask: Lanes<'a>, yes: Number<'a>, no: Number<'a>) -> Number<'a> {
    // Only booleans can differ in width.
    yes.zip(no, |yes, no| mask.select(yes, no.mask_for(yes.kind)))
}

/// `element` is the type of the last operand.
pub(super) fn apply<'a>(op: &Op, element: ElementType, operands: &[Number<'a>]) -> Number<'a> {
    let first = operands[0];
    let last = operands[operands.len() - 1];
    let a = first.real;
    let b = last.real;
    match *op {
        Op::Select => select(a, operands[1], last),
        Op::Convert(to) => convert::convert(a, element, to).into(),
        Op::Bitcast(to) => convert::bitcast(a, element, to).into(),
        Op::Binary(BinaryOp::Complex) => Number::complex(a, b),
        Op::Unary(UnaryOp::Real) => a.into(),
        Op::Unary(UnaryOp::Imag) => first.imaginary.expect("it is complex").into(),
        Op::Binary(BinaryOp::Add) if element.is_complex() => first.zip(last, |a, b| a + b),
        _ if element == ElementType::Bool => integer::boolean(op, a, b).into(),
        _ if element.is_integer() => integer::apply(op, element, a, b).into(),
        Op::Compare { direction, total_order } => {
            float::compare(direction, total_order, a, b).into()
        }
        Op::Unary(UnaryOp::IsFinite) => a.abs().lt(f64::INFINITY).into(),
        _ => float::apply(op, element, a, b).into(),
    }
}

/// `sum + a * b`, for a type that sums are taken in.
pub(super) fn add_product<'a>(
    sum: Number<'a>,
    [a, b]: [Number<'a>; 2],
    element: ElementType,
) -> Number<'a> {
    match (sum.imaginary, a.imaginary, b.imaginary) {
        (Some(sum_im), Some(a_im), Some(b_im)) => Number::complex(
            (-a_im).madd(b_im, a.real.madd(b.real, sum.real)),
            a_im.madd(b.real, a.real.madd(b_im, sum_im)),
        ),
        _ if element.is_float() => a.real.madd(b.real, sum.real).into(),
        _ => convert::wrap(a.real * b.real + sum.real, element).into(),
    }
}

/// Roughly how many instructions an op takes, or how many could run in its time.
pub(super) fn weight(op: &Op, element: ElementType) -> usize {
    use BinaryOp::{Atan2, Divide, Maximum, Minimum, Power, Remainder};
    use UnaryOp::{Cbrt, Cos, Erf, Erfc, Exp, Expm1, Log, Log1p, Sin, Tan, Tanh};
    let is_float = element.is_float();
    match op {
        Op::Unary(UnaryOp::Real | UnaryOp::Imag) | Op::Binary(BinaryOp::Complex) => 0,
        _ if element.is_complex() => 4,
        Op::Convert(ElementType::F32) if element.is_half() => 0,
        Op::Convert(to) if to.is_half() => 5,
        Op::Special(_) => 300,
        Op::Binary(Power) | Op::Unary(Cbrt) => 150,
        Op::Binary(Atan2) | Op::Unary(Tan | Erfc | Log1p) => 45,
        Op::Unary(Exp | Expm1 | Log | Sin | Cos | Tanh | Erf) => 25,
        Op::Binary(Remainder) => 20,
        Op::Binary(Divide) if !is_float => 20,
        Op::Binary(Divide) | Op::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt) => 8,
        Op::Binary(Maximum | Minimum) if is_float => 4,
        Op::Convert(_) => 3,
        _ => 1,
    }
}
