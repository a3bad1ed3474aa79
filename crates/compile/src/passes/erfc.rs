//! Recognises `erfc` in the sixty ops into which `jax.export` expands it, as in every exact GELU.
//!
//! The expansion is emitted once more for the suspected argument. Equal ops are shared, so it comes
//! out as the very same values exactly if the program holds it.

use hlostream_ir::BinaryOp::{Add, Divide, Multiply, Subtract};
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
use hlostream_ir::{Direction, Op, UnaryOp, ValueId};

use super::emitter::Emitter;

/// The polynomials of the Cephes library, highest power first: `erf(x) / x` in `x²` below 1, and
/// `x exp(x²) erfc(x)` in `1 / x²` below and above 2.
#[allow(clippy::approx_constant)] // The last is fitted, and not quite 2/√π.
const SMALL: [f32; 7] = [
    7.853_861_5e-5,
    -8.010_193_7e-4,
    0.005_188_327_7,
    -0.026_853_813,
    0.112_835_854,
    -0.376_126_26,
    1.128_379_1,
];
const MEDIUM: [f32; 9] = [
    0.023_268_2,
    -0.138_703_94,
    0.368_742_47,
    -0.582_473_3,
    0.621_000_47,
    -0.494_451_52,
    0.340_488,
    -0.274_112_7,
    0.563_825_96,
];
const LARGE: [f32; 8] = [
    -10.477_664,
    12.977_2,
    -7.495_518_7,
    2.921_019,
    -1.015_265_2,
    0.421_846_33,
    -0.282_076_75,
    0.564_189_5,
];
/// The exponential of anything less counts as zero.
const LEAST_EXPONENT: f32 = -88.722_84;

const LESS: Op = Op::Compare { direction: Direction::Lt, total_order: false };

impl Emitter {
    /// `erfc(x)`, if a select with these operands ends its expansion.
    pub(super) fn recognise_erfc(&mut self, operands: [ValueId; 3]) -> Result<Option<ValueId>> {
        match self.suspected_argument(operands) {
            Some(x) if self.expand_erfc(x)? == operands => {
                self.value(Op::Unary(UnaryOp::Erfc), &[x]).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The `x` of `select(|x| < _, _ - _, select(..))`.
    fn suspected_argument(&self, [is_small, small, other]: [ValueId; 3]) -> Option<ValueId> {
        let (&LESS, &[size, _]) = self.producer(is_small)? else { return None };
        let (Op::Unary(UnaryOp::Abs), &[x]) = self.producer(size)? else { return None };
        let fits = *self.producer(small)?.0 == Op::Binary(Subtract)
            && *self.producer(other)?.0 == Op::Select;
        (fits && self.shape(x).element_type() == ElementType::F32).then_some(x)
    }

    fn expand_erfc(&mut self, x: ValueId) -> Result<[ValueId; 3]> {
        let dims = self.dims(x);
        let mut number = |value: f32| self.splat(value.into(), &dims);
        let zero = number(0.0)?;
        let one = number(1.0)?;
        let two = number(2.0)?;
        let least = number(LEAST_EXPONENT)?;

        let square = self.binary(Multiply, x, x)?;
        let size = self.value(Op::Unary(UnaryOp::Abs), &[x])?;
        let exponent = self.value(Op::Unary(UnaryOp::Negate), &[square])?;
        let decay = self.value(Op::Unary(UnaryOp::Exp), &[exponent])?;
        let reciprocal = self.binary(Divide, one, size)?;
        let scale = self.binary(Multiply, decay, reciprocal)?;
        let at = self.binary(Divide, one, square)?;
        let medium = self.polynomial(at, &MEDIUM)?;
        let large = self.polynomial(at, &LARGE)?;
        let series = self.if_less([size, two], medium, large)?;
        let tail = self.binary(Multiply, scale, series)?;
        let tail = self.if_less([exponent, least], zero, tail)?;
        let mirrored = self.binary(Subtract, two, tail)?;

        let ratio = self.polynomial(square, &SMALL)?;
        let erf = self.binary(Multiply, x, ratio)?;
        Ok([
            self.value(LESS, &[size, one])?,
            self.binary(Subtract, one, erf)?,
            self.if_less([x, zero], mirrored, tail)?,
        ])
    }

    fn if_less(&mut self, sides: [ValueId; 2], yes: ValueId, no: ValueId) -> Result<ValueId> {
        let is_less = self.value(LESS, &sides)?;
        self.value(Op::Select, &[is_less, yes, no])
    }

    fn polynomial(&mut self, x: ValueId, coefficients: &[f32]) -> Result<ValueId> {
        let dims = self.dims(x);
        let mut sum = self.splat(coefficients[0].into(), &dims)?;
        for &coefficient in &coefficients[1..] {
            let product = self.binary(Multiply, sum, x)?;
            let term = self.splat(coefficient.into(), &dims)?;
            sum = self.binary(Add, product, term)?;
        }
        Ok(sum)
    }
}
