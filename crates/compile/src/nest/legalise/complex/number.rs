//! A complex number as two real terms, with its arithmetic.

use std::ops::{Add, Div, Mul, Neg, Sub};

use hlostream_ir::BinaryOp::{self, Maximum, Minimum};
use hlostream_ir::Direction::{self, Eq, Ge, Gt, Lt};
use hlostream_ir::UnaryOp::{Imag, IsFinite, Real, Sqrt};
use hlostream_ir::lower::FormulaTerm;

use crate::nest::legalise::narrow::bias;

#[derive(Clone, Copy)]
pub(super) struct Complex<'f> {
    pub re: FormulaTerm<'f>,
    pub im: FormulaTerm<'f>,
}

impl<'f> Complex<'f> {
    pub(super) fn of(z: FormulaTerm<'f>) -> Self {
        Self { re: z.unary(Real), im: z.unary(Imag) }
    }

    pub(super) fn joined(self) -> FormulaTerm<'f> {
        self.re.binary(BinaryOp::Complex, self.im)
    }

    /// A constant of the same type.
    pub(super) fn like(self, re: f64, im: f64) -> Self {
        Self { re: self.re.like(re), im: self.re.like(im) }
    }

    pub(super) fn map(self, function: impl Fn(FormulaTerm<'f>) -> FormulaTerm<'f>) -> Self {
        Self { re: function(self.re), im: function(self.im) }
    }

    /// This number, but `other` where a condition holds.
    pub(super) fn unless(self, condition: FormulaTerm<'f>, other: Self) -> Self {
        Self { re: condition.select(other.re, self.re), im: condition.select(other.im, self.im) }
    }

    /// Adds a real number, which leaves the sign of an imaginary zero as it is.
    pub(super) fn plus(self, number: f64) -> Self {
        Self { re: self.re + number, ..self }
    }

    pub(super) fn conjugate(self) -> Self {
        Self { im: -self.im, ..self }
    }

    pub(super) fn times_i(self) -> Self {
        Self { re: -self.im, im: self.re }
    }

    pub(super) fn over_i(self) -> Self {
        Self { re: self.im, im: -self.re }
    }

    pub(super) fn equals(self, re: f64, im: f64) -> FormulaTerm<'f> {
        self.re.is(Eq, re) & self.im.is(Eq, im)
    }

    pub(super) fn is_nan(self) -> FormulaTerm<'f> {
        self.re.is_nan() | self.im.is_nan()
    }

    /// The real parts decide, and the imaginary ones if those are equal.
    pub(super) fn is(self, direction: Direction, other: Self) -> FormulaTerm<'f> {
        let by_imaginary = || self.re.is(Eq, other.re) & self.im.is(direction, other.im);
        match direction {
            Eq => by_imaginary(),
            Direction::Ne => self.re.is(direction, other.re) | self.im.is(direction, other.im),
            Lt | Direction::Le => self.re.is(Lt, other.re) | by_imaginary(),
            Gt | Ge => self.re.is(Gt, other.re) | by_imaginary(),
        }
    }

    /// The parts are first scaled by a power of two, so that their squares neither overflow nor
    /// vanish.
    pub(super) fn magnitude(self) -> FormulaTerm<'f> {
        let element = self.re.element();
        let bias = bias(element);
        let exponent_bits = |exponent: i32| (exponent as u64) << element.mantissa_bits();
        let Self { re: a, im: b } = self.map(FormulaTerm::abs);
        // Their bits are in the same order as they are, and integers are quicker to compare.
        let greater = a.to_bits().binary(Maximum, b.to_bits()) & exponent_bits(2 * bias + 1);
        let unit = greater.binary(Maximum, exponent_bits(1));
        let unit = unit.binary(Minimum, exponent_bits(2 * bias - 1));
        let inverse = (unit.like(exponent_bits(2 * bias)) - unit).bitcast(element);
        let [x, y] = [a * inverse, b * inverse];
        let finite = (x * x + y * y).unary(Sqrt) * unit.bitcast(element);
        let is_infinite = a.is(Eq, f64::INFINITY) | b.is(Eq, f64::INFINITY);
        is_infinite.select(a.like(f64::INFINITY), finite)
    }

    pub(super) fn angle(self) -> FormulaTerm<'f> {
        self.im.binary(BinaryOp::Atan2, self.re)
    }
}

impl Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Neg::neg)
    }
}

impl Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Sub for Complex<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, Self { re: c, im: d }: Self) -> Self {
        let Self { re: a, im: b } = self;
        Self { re: a * c - b * d, im: a * d + b * c }
    }
}

impl Div for Complex<'_> {
    type Output = Self;

    /// Smith's algorithm, with C's answers for zero and infinite divisors.
    fn div(self, divisor: Self) -> Self {
        let Self { re: a, im: b } = self;
        let Self { re: c, im: d } = divisor;
        let is_flat = c.abs().is(Ge, d.abs());
        let greater = is_flat.select(c, d);
        let lesser = is_flat.select(d, c);
        let ratio = lesser / greater;
        let scale = greater + lesser * ratio;
        let flat = Self { re: a + b * ratio, im: b - a * ratio };
        let steep = Self { re: a * ratio + b, im: b * ratio - a };
        let usual = steep.unless(is_flat, flat).map(|part| part / scale);

        let is_infinite = (c.is_infinite() | d.is_infinite()) & !divisor.is_nan();
        let vanishes = is_infinite & a.unary(IsFinite) & b.unary(IsFinite);
        let infinity = c.like(f64::INFINITY).copysign(c);
        let by_zero = self.map(|part| part * infinity);
        usual.unless(vanishes, self.like(0.0, 0.0)).unless(divisor.equals(0.0, 0.0), by_zero)
    }
}
