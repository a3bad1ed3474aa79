//! Functions of complex numbers. Where `num-complex` uses a textbook formula that overflows or
//! cancels, a stable one is written here; the inverse functions follow Kahan's "Branch Cuts for
//! Complex Elementary Functions".

use std::cmp::Ordering;

use num_complex::Complex64;

use crate::{BinaryOp, Special, UnaryOp};

const ONE: Complex64 = Complex64::ONE;

pub(super) fn order(a: Complex64, b: Complex64) -> Option<Ordering> {
    (a.re, a.im).partial_cmp(&(b.re, b.im))
}

pub(super) fn unary(op: UnaryOp, z: Complex64) -> Complex64 {
    match op {
        UnaryOp::Abs => z.norm().into(),
        UnaryOp::Negate => -z,
        UnaryOp::Sign if z == Complex64::ZERO => z,
        UnaryOp::Sign => z.unscale(z.norm()),
        UnaryOp::Real => z.re.into(),
        UnaryOp::Imag => z.im.into(),
        UnaryOp::Sqrt => sqrt(z),
        UnaryOp::Rsqrt => divide(ONE, sqrt(z)),
        UnaryOp::Cbrt => Complex64::from_polar(z.norm().cbrt(), z.arg() / 3.0),
        UnaryOp::Exp => exp(z),
        UnaryOp::Expm1 => {
            let re = z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2);
            Complex64::new(re, exp(z).im)
        }
        UnaryOp::Log => z.ln(),
        UnaryOp::Log1p => log1p(z),
        UnaryOp::Logistic => divide(ONE, ONE + exp(-z)),
        UnaryOp::Sin => z.sin(),
        UnaryOp::Cos => z.cos(),
        UnaryOp::Tan => rotated(tanh, z),
        UnaryOp::Tanh => tanh(z),
        _ => unreachable!("{op:?} of a complex number"),
    }
}

pub(super) fn binary(op: BinaryOp, a: Complex64, b: Complex64) -> Complex64 {
    let first_if = |first| if first { a } else { b };
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => divide(a, b),
        BinaryOp::Maximum => first_if(order(a, b).map_or(a.is_nan(), Ordering::is_ge)),
        BinaryOp::Minimum => first_if(order(a, b).map_or(a.is_nan(), Ordering::is_le)),
        BinaryOp::Power => power(a, b),
        BinaryOp::Atan2 => {
            let log = divide(b + times_i(a), sqrt(a * a + b * b)).ln();
            -times_i(log)
        }
        _ => unreachable!("{op:?} of complex numbers"),
    }
}

pub(super) fn special(op: Special, z: Complex64) -> Complex64 {
    match op {
        Special::Asin => asin(z),
        Special::Acos => {
            let below = sqrt(-z + 1.0);
            let above = sqrt(z + 1.0);
            Complex64::new(2.0 * below.re.atan2(above.re), libm::asinh((above.conj() * below).im))
        }
        Special::Atan => rotated(atanh, z),
        Special::Sinh => z.sinh(),
        Special::Cosh => z.cosh(),
        Special::Asinh => rotated(asin, z),
        Special::Acosh => {
            let below = sqrt(z - 1.0);
            let above = sqrt(z + 1.0);
            Complex64::new(libm::asinh((below.conj() * above).re), 2.0 * below.im.atan2(above.re))
        }
        Special::Atanh => atanh(z),
        _ => unreachable!("{op:?} of a complex number"),
    }
}

/// `exp(b ln a)`, with XLA's answers where that would multiply zero by infinity.
fn power(a: Complex64, b: Complex64) -> Complex64 {
    if b == Complex64::ZERO || a == ONE {
        return ONE;
    }
    let is_infinity = a == Complex64::from(f64::INFINITY) && b.im == 0.0;
    if a == Complex64::ZERO && b.re > 0.0 || is_infinity && b.re < 0.0 {
        return Complex64::ZERO;
    }
    if is_infinity && b.re > 0.0 {
        return f64::INFINITY.into();
    }
    let exponent = b * a.ln();
    if exponent.im.is_finite() { exp(exponent) } else { Complex64::new(f64::NAN, f64::NAN) }
}

fn times_i(z: Complex64) -> Complex64 {
    Complex64::new(-z.im, z.re)
}

/// `f(iz) / i`, which turns a circular function into its hyperbolic twin and back.
fn rotated(f: fn(Complex64) -> Complex64, z: Complex64) -> Complex64 {
    -times_i(f(times_i(z)))
}

/// Smith's algorithm, with C's answers for zero and infinite divisors.
fn divide(a: Complex64, b: Complex64) -> Complex64 {
    if b == Complex64::ZERO {
        a.scale(f64::INFINITY.copysign(b.re))
    } else if b.is_infinite() && a.is_finite() {
        Complex64::ZERO
    } else if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        Complex64::new(a.re + a.im * ratio, a.im - a.re * ratio).unscale(b.re + b.im * ratio)
    } else {
        let ratio = b.re / b.im;
        Complex64::new(a.re * ratio + a.im, a.im * ratio - a.re).unscale(b.im + b.re * ratio)
    }
}

fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return Complex64::new(f64::INFINITY, z.im);
    }
    let larger = (z.re.abs() / 2.0 + z.norm() / 2.0).sqrt();
    let smaller = if larger == 0.0 { 0.0 } else { z.im.abs() / (2.0 * larger) };
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex64::new(re, im.copysign(z.im))
}

fn exp(z: Complex64) -> Complex64 {
    if z.im == 0.0 { Complex64::new(z.re.exp(), z.im) } else { z.exp() }
}

fn log1p(z: Complex64) -> Complex64 {
    let log = (z + 1.0).ln();
    if z.norm() > 0.5 {
        return log;
    }
    Complex64::new((z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0, log.im)
}

fn tanh(z: Complex64) -> Complex64 {
    if z.re.abs() > 20.0 {
        return Complex64::new(z.re.signum(), 2.0 * (2.0 * z.im).sin() * (-2.0 * z.re.abs()).exp());
    }
    let sinh = z.re.sinh();
    let tan = z.im.tan();
    let secant_squared = 1.0 + tan * tan;
    Complex64::new(secant_squared * z.re.cosh() * sinh, tan)
        .unscale(1.0 + secant_squared * sinh * sinh)
}

fn asin(z: Complex64) -> Complex64 {
    let below = sqrt(-z + 1.0);
    let above = sqrt(z + 1.0);
    Complex64::new(z.re.atan2((below * above).re), libm::asinh((below.conj() * above).im))
}

fn atanh(z: Complex64) -> Complex64 {
    (log1p(z) - log1p(-z)).unscale(2.0)
}
