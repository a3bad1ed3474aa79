//! The logarithm of the gamma function and its derivative, for positive arguments.
//!
//! Both move the argument up to where Stirling's series converges fast, in `f64`. The steps back
//! cancel near the functions' zeros, which costs an `f32` nothing; an `f64` there, like a negative
//! argument, is left to the library.

use hlostream_ir::{Op, Special};

use super::functions::{log, polynomial, with_exceptions};
use crate::machine::Lanes;

/// The Bernoulli numbers B2, B4 and so on.
const BERNOULLI: [f64; 7] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];
/// From here on, those are enough for an `f64`.
const ASYMPTOTIC: u32 = 10;

/// `B2 / weight(2) + B4 / weight(4) / z² + …`.
fn series(z: Lanes<'_>, weight: fn(f64) -> f64) -> Lanes<'_> {
    let term = |(number, k): (&f64, u32)| number / weight(f64::from(2 * k));
    let coefficients: Vec<f64> = BERNOULLI.iter().zip(1..).map(term).collect();
    polynomial(z.with(1.0) / (z * z), &coefficients)
}

/// `x (x + 1) … (x + 9)` and its derivative.
fn rising_product(x: Lanes<'_>) -> (Lanes<'_>, Lanes<'_>) {
    (1..ASYMPTOTIC).fold((x, x.with(1.0)), |(product, slope), step| {
        let factor = x + f64::from(step);
        (product * factor, slope.madd(factor, product))
    })
}

/// Narrows a result, and leaves to the library what it cannot be trusted for.
fn finish<'a>(op: Special, x: Lanes<'a>, wide: Lanes<'a>) -> Lanes<'a> {
    let (result, least_size) = if x.kind.is_wide() { (wide, 3.0) } else { (wide.narrow(), 1e-6) };
    let is_usual = x.gt(1e-30) & x.lt(1e30) & result.abs().gt(least_size);
    with_exceptions(Op::Special(op), &[x], result, !is_usual)
}

pub(super) fn lgamma(x: Lanes<'_>) -> Lanes<'_> {
    let wide = x.widen(true);
    let is_small = wide.lt(f64::from(ASYMPTOTIC));
    let z = is_small.select(wide + f64::from(ASYMPTOTIC), wide);
    let constant = std::f64::consts::TAU.ln() / 2.0;
    let stirling = (z - 0.5).madd(log(z), -z) + (series(z, |n| n * (n - 1.0)) / z + constant);
    finish(Special::Lgamma, x, stirling - log(is_small.select(rising_product(wide).0, 1.0)))
}

pub(super) fn digamma(x: Lanes<'_>) -> Lanes<'_> {
    let wide = x.widen(true);
    let is_small = wide.lt(f64::from(ASYMPTOTIC));
    let z = is_small.select(wide + f64::from(ASYMPTOTIC), wide);
    let stirling = log(z) - (series(z, |n| n) / z + 0.5) / z;
    let (product, slope) = rising_product(wide);
    finish(Special::Digamma, x, stirling - is_small.select(slope / product, 0.0))
}
