//! Functions of complex numbers. The inverse ones follow Kahan's "Branch Cuts for Complex
//! Elementary Functions".

use hlostream_ir::BinaryOp::Atan2;
use hlostream_ir::Direction::{Eq, Ge, Gt, Lt};
use hlostream_ir::UnaryOp::{Cbrt, Cos, Exp, Expm1, IsFinite, Log, Log1p, Sin, Sqrt, Tan};
use hlostream_ir::lower::FormulaTerm;
use hlostream_ir::lower::math::special as of_real;
use hlostream_ir::tensor::ElementType;
use hlostream_ir::{Special, UnaryOp};

use super::number::Complex;

/// A function whose result is complex.
pub(super) fn unary(op: UnaryOp, z: Complex) -> Complex {
    let one = z.like(1.0, 0.0);
    match op {
        UnaryOp::Negate => -z,
        UnaryOp::Sign => {
            let magnitude = z.magnitude();
            z.map(|part| part / magnitude).unless(z.equals(0.0, 0.0), z)
        }
        Sqrt => sqrt(z),
        UnaryOp::Rsqrt => one / sqrt(z),
        Cbrt => polar(z.magnitude().unary(Cbrt), z.angle() / 3.0),
        Exp => exp(z),
        Expm1 => {
            let half = (z.im * 0.5).unary(Sin);
            Complex { re: z.re.unary(Expm1) * z.im.unary(Cos) - half * half * 2.0, im: exp(z).im }
        }
        Log => log(z),
        Log1p => log1p(z),
        UnaryOp::Logistic => one / (one + exp(-z)),
        Sin => sinh(z.times_i()).over_i(),
        Cos => cosh(z.times_i()),
        Tan => tanh(z.times_i()).over_i(),
        UnaryOp::Tanh => tanh(z),
        _ => unreachable!("{} of a complex number has no formula here", op.name()),
    }
}

pub(super) fn special(op: Special, z: Complex) -> Complex {
    match op {
        Special::Asin => asin(z),
        Special::Acos => {
            let below = sqrt((-z).plus(1.0));
            let above = sqrt(z.plus(1.0));
            let im = of_real(Special::Asinh, (above.conjugate() * below).im);
            Complex { re: below.re.binary(Atan2, above.re) * 2.0, im }
        }
        Special::Atan => atanh(z.times_i()).over_i(),
        Special::Sinh => sinh(z),
        Special::Cosh => cosh(z),
        Special::Asinh => asin(z.times_i()).over_i(),
        Special::Acosh => {
            let below = sqrt(z.plus(-1.0));
            let above = sqrt(z.plus(1.0));
            let re = of_real(Special::Asinh, (below.conjugate() * above).re);
            Complex { re, im: below.im.binary(Atan2, above.re) * 2.0 }
        }
        Special::Atanh => atanh(z),
        _ => unreachable!("{} is not defined for a complex number", op.name()),
    }
}

fn polar<'f>(size: FormulaTerm<'f>, angle: FormulaTerm<'f>) -> Complex<'f> {
    Complex { re: size * angle.unary(Cos), im: size * angle.unary(Sin) }
}

fn sqrt(z: Complex) -> Complex {
    let larger = (z.re.abs() * 0.5 + z.magnitude() * 0.5).unary(Sqrt);
    let smaller = larger.is(Eq, 0.0).select(larger, z.im.abs() / (larger * 2.0));
    let is_right = z.re.is(Ge, 0.0);
    let re = is_right.select(larger, smaller);
    let im = is_right.select(smaller, larger).copysign(z.im);
    Complex { re, im }.unless(z.im.is_infinite(), Complex { re: z.im.abs(), ..z })
}

fn exp(Complex { re: a, im: b }: Complex) -> Complex {
    // A size that is too large by itself may be brought back by its cosine or its sine.
    const HELD_BACK: f64 = 32.0;
    let is_huge = a.is(Gt, if a.element() == ElementType::F64 { 709.0 } else { 88.0 });
    let size = (a - is_huge.select(a.like(HELD_BACK), 0.0)).unary(Exp);
    let rest = is_huge.select(a.like(HELD_BACK.exp()), 1.0);
    let Complex { re, im } = polar(size, b).map(|part| part * rest);
    // Without an angle, only a size of zero or infinity is known.
    let has_no_angle = !b.unary(IsFinite);
    let re = (has_no_angle & a.is_infinite()).select(size, re);
    let im = (has_no_angle & a.is(Eq, f64::NEG_INFINITY)).select(size, im);
    Complex { re, im: b.is(Eq, 0.0).select(b, im) }
}

/// Near the unit circle the real part needs every digit, so it is always found in `f64`.
fn log(z: Complex) -> Complex {
    let magnitude = z.map(|part| part.convert(ElementType::F64)).magnitude();
    Complex { re: magnitude.unary(Log).convert(z.re.element()), im: z.angle() }
}

fn log1p(z: Complex) -> Complex {
    let plain = log(z.plus(1.0));
    let near_zero = (z.re * (z.re + 2.0) + z.im * z.im).unary(Log1p) * 0.5;
    Complex { re: z.magnitude().is(Gt, 0.5).select(plain.re, near_zero), ..plain }
}

/// `exp(b ln a)`, with XLA's answers where that would multiply zero by infinity.
pub(super) fn power<'f>(a: Complex<'f>, b: Complex<'f>) -> Complex<'f> {
    let exponent = b * log(a);
    let is_infinity = a.equals(f64::INFINITY, 0.0) & b.im.is(Eq, 0.0);
    let grows = b.re.is(Gt, 0.0);
    let vanishes = (a.equals(0.0, 0.0) & grows) | (is_infinity & b.re.is(Lt, 0.0));
    exp(exponent)
        .unless(!exponent.im.unary(IsFinite), a.like(f64::NAN, f64::NAN))
        .unless(is_infinity & grows, a.like(f64::INFINITY, 0.0))
        .unless(vanishes, a.like(0.0, 0.0))
        .unless(b.equals(0.0, 0.0) | a.equals(1.0, 0.0), a.like(1.0, 0.0))
}

pub(super) fn atan2<'f>(a: Complex<'f>, b: Complex<'f>) -> Complex<'f> {
    log((b + a.times_i()) / sqrt(a * a + b * b)).over_i()
}

fn sinh(Complex { re, im }: Complex) -> Complex {
    let [sinh, cosh] = [Special::Sinh, Special::Cosh].map(|op| of_real(op, re));
    Complex { re: sinh * im.unary(Cos), im: cosh * im.unary(Sin) }
}

fn cosh(Complex { re, im }: Complex) -> Complex {
    let [sinh, cosh] = [Special::Sinh, Special::Cosh].map(|op| of_real(op, re));
    Complex { re: cosh * im.unary(Cos), im: sinh * im.unary(Sin) }
}

fn tanh(Complex { re, im }: Complex) -> Complex {
    let [sinh, cosh] = [Special::Sinh, Special::Cosh].map(|op| of_real(op, re));
    let tan = im.unary(Tan);
    let secant_squared = tan * tan + 1.0;
    let divisor = secant_squared * sinh * sinh + 1.0;
    let near = Complex { re: secant_squared * cosh * sinh, im: tan }.map(|part| part / divisor);
    let small = (im * 2.0).unary(Sin) * 2.0 * (re.abs() * -2.0).unary(Exp);
    near.unless(re.abs().is(Gt, 20.0), Complex { re: re.like(1.0).copysign(re), im: small })
}

fn asin(z: Complex) -> Complex {
    let below = sqrt((-z).plus(1.0));
    let above = sqrt(z.plus(1.0));
    let im = of_real(Special::Asinh, (below.conjugate() * above).im);
    Complex { re: z.re.binary(Atan2, (below * above).re), im }
}

fn atanh(z: Complex) -> Complex {
    (log1p(z) - log1p(-z)).map(|part| part * 0.5)
}
