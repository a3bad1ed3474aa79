//! Special functions of `f64`, without loops or branches.

use std::f64::consts::PI;

use hlostream_ir::BinaryOp::Power;
use hlostream_ir::Direction::{Eq, Gt, Le, Lt};
use hlostream_ir::UnaryOp::{Exp, Floor, Log, RoundAway, Sqrt, Tan};
use hlostream_ir::lower::FormulaTerm;
use hlostream_ir::{Op, Special};

/// The Bernoulli numbers B2, B4 and so on.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

/// From here on, the asymptotic series below are exact to `f64`'s precision.
const ASYMPTOTIC: u32 = 20;

pub(super) fn apply<'f>(op: Special, a: FormulaTerm<'f>, b: FormulaTerm<'f>) -> FormulaTerm<'f> {
    match op {
        Special::Digamma => digamma(a),
        Special::Polygamma => polygamma(a, b),
        Special::Zeta => zeta(a, b),
        Special::BesselI1e => bessel_i1e(a.abs()).copysign(a),
        _ => unreachable!("{} of a real number has no formula here", op.name()),
    }
}

fn is_whole(x: FormulaTerm) -> FormulaTerm {
    (x - x.unary(Floor)).is(Eq, 0.0)
}

fn reciprocal(x: FormulaTerm) -> FormulaTerm {
    x.like(1.0) / x
}

/// The argument is reflected to be positive, and then moved up to where the series converges.
fn digamma(x: FormulaTerm) -> FormulaTerm {
    const STEPS: u32 = ASYMPTOTIC / 2;
    let is_reflected = x.is(Le, 0.0);
    let positive = is_reflected.select(-x + 1.0, x);
    let is_small = positive.is(Lt, f64::from(STEPS));
    let z = is_small.select(positive + f64::from(STEPS), positive);
    let steps = (0..STEPS).rfold(x.like(0.0), |sum, k| sum + reciprocal(positive + f64::from(k)));

    let inverse_square = reciprocal(z * z);
    let series = BERNOULLI.iter().enumerate().rfold(x.like(0.0), |sum, (k, number)| {
        (sum + number / (2 * k + 2) as f64) * inverse_square
    });
    let value = z.unary(Log) - z.like(0.5) / z - series - is_small.select(steps, 0.0);

    let fraction = x - x.unary(RoundAway);
    let reflected = value - x.like(PI) / (fraction * PI).unary(Tan);
    is_reflected.select(fraction.is(Eq, 0.0).select(x.like(f64::NAN), reflected), value)
}

fn polygamma<'f>(n: FormulaTerm<'f>, x: FormulaTerm<'f>) -> FormulaTerm<'f> {
    let order = n + 1.0;
    let factorial = n.apply(Op::Special(Special::Lgamma), &[order]).unary(Exp).unary(RoundAway);
    let signed = (n % 2.0).is(Eq, 1.0).select(factorial, -factorial);
    let derivative = (n.is(Gt, 0.0) & is_whole(n)).select(signed * zeta(order, x), f64::NAN);
    n.is(Eq, 0.0).select(digamma(x), derivative)
}

/// Hurwitz's zeta function, the sum of `(q + k)^-s` over all `k >= 0`.
fn zeta<'f>(s: FormulaTerm<'f>, q: FormulaTerm<'f>) -> FormulaTerm<'f> {
    let is_even = (s % 2.0).is(Eq, 0.0);
    let is_negative = q.is(Lt, 0.0);
    let first = is_negative.select(q - q.unary(Floor), q);
    let positive = euler_maclaurin(s, first);
    // The terms of negative base are a difference of two tails, whatever their number.
    let negative = euler_maclaurin(s, -first + 1.0) - euler_maclaurin(s, -q + 1.0);
    let sum = is_negative.select(positive + is_even.select(negative, -negative), positive);

    let is_pole = s.is(Eq, 1.0) | (s.is(Gt, 1.0) & q.is(Le, 0.0) & is_whole(q) & is_even);
    let is_undefined = s.is(Lt, 1.0) | (q.is(Le, 0.0) & (is_whole(q) | !is_whole(s)));
    is_pole.select(s.like(f64::INFINITY), is_undefined.select(s.like(f64::NAN), sum))
}

/// The zeta function for a positive `q`.
fn euler_maclaurin<'f>(s: FormulaTerm<'f>, q: FormulaTerm<'f>) -> FormulaTerm<'f> {
    let exponent = -s;
    let term = |k: u32| (q + f64::from(k)).binary(Power, exponent);
    let head = (0..ASYMPTOTIC).rfold(s.like(0.0), |sum, k| sum + term(k));

    let base = q + f64::from(ASYMPTOTIC);
    let power = term(ASYMPTOTIC);
    let mut tail = base.binary(Power, exponent + 1.0) / (s - 1.0) + power * 0.5;
    let mut factor = power * s / (base * 2.0);
    for (&number, k) in BERNOULLI.iter().zip(1..) {
        let k = f64::from(2 * k);
        tail = tail + factor * number;
        factor = factor * ((s + (k - 1.0)) * (s + k) / (base * base * ((k + 1.0) * (k + 2.0))));
    }
    head + tail
}

/// `exp(-x) * I1(x)` for `x >= 0`.
fn bessel_i1e<'f>(x: FormulaTerm<'f>) -> FormulaTerm<'f> {
    let series = |terms: u32, step: FormulaTerm<'f>, ratio: fn(f64) -> f64| {
        (1..terms).rfold(x.like(1.0), |sum, k| step * ratio(k.into()) * sum + 1.0)
    };
    let near = series(45, x * x, |k| 0.25 / (k * (k + 1.0))) * ((-x).unary(Exp) * x * 0.5);
    let far = series(30, reciprocal(x), |k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k));
    x.is(Lt, f64::from(ASYMPTOTIC)).select(near, far / (x * (2.0 * PI)).unary(Sqrt))
}
