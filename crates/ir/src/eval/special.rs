//! Special functions of real numbers.

use std::f64::consts::PI;

use crate::Special;

/// The Bernoulli numbers B2, B4, ...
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
const ASYMPTOTIC: f64 = 20.0;

pub(super) fn real(op: Special, a: f64, b: f64) -> f64 {
    match op {
        Special::Lgamma => libm::lgamma(a),
        Special::Digamma => digamma(a),
        Special::Polygamma => polygamma(a, b),
        Special::Zeta => zeta(a, b),
        Special::BesselI1e => bessel_i1e(a.abs()).copysign(a),
        _ => unreachable!("{op:?} of a real number"),
    }
}

fn digamma(mut x: f64) -> f64 {
    if x <= 0.0 {
        let fraction = x - x.round();
        return if fraction == 0.0 {
            f64::NAN
        } else {
            digamma(1.0 - x) - PI / (PI * fraction).tan()
        };
    }
    let mut sum = 0.0;
    while x < ASYMPTOTIC / 2.0 {
        sum -= x.recip();
        x += 1.0;
    }
    let series: f64 =
        BERNOULLI.iter().zip(1..).map(|(b, k)| b / (f64::from(2 * k) * x.powi(2 * k))).sum();
    sum + x.ln() - 0.5 / x - series
}

fn polygamma(n: f64, x: f64) -> f64 {
    if n == 0.0 {
        digamma(x)
    } else if n < 0.0 || n.fract() != 0.0 {
        f64::NAN
    } else {
        let sign = if n % 2.0 == 1.0 { 1.0 } else { -1.0 };
        sign * libm::tgamma(n + 1.0) * zeta(n + 1.0, x)
    }
}

/// Hurwitz's zeta function, the sum of `(q + k)^-s` over all `k >= 0`.
fn zeta(s: f64, q: f64) -> f64 {
    let whole_s = s.fract() == 0.0;
    let whole_q = q.fract() == 0.0;
    if s == 1.0 || (s > 1.0 && q <= 0.0 && whole_q && s % 2.0 == 0.0) {
        f64::INFINITY
    } else if s < 1.0 || (q <= 0.0 && (whole_q || !whole_s)) {
        f64::NAN
    } else if q < 0.0 {
        // The terms of negative base are a difference of two tails, whatever their number.
        let first = q - q.floor();
        let negative = euler_maclaurin(s, 1.0 - first) - euler_maclaurin(s, 1.0 - q);
        euler_maclaurin(s, first) + if s % 2.0 == 0.0 { negative } else { -negative }
    } else {
        euler_maclaurin(s, q)
    }
}

fn euler_maclaurin(s: f64, q: f64) -> f64 {
    let head: f64 = (0..ASYMPTOTIC as i32).rev().map(|k| (q + f64::from(k)).powf(-s)).sum();
    let base = q + ASYMPTOTIC;
    let power = base.powf(-s);
    let mut tail = base.powf(1.0 - s) / (s - 1.0) + power / 2.0;
    let mut factor = power * s / (2.0 * base);
    for (bernoulli, k) in BERNOULLI.iter().zip(1..) {
        let k = f64::from(2 * k);
        tail += bernoulli * factor;
        factor *= (s + k - 1.0) * (s + k) / ((k + 1.0) * (k + 2.0) * base * base);
    }
    head + tail
}

/// `exp(-x) * I1(x)` for `x >= 0`.
fn bessel_i1e(x: f64) -> f64 {
    let series = |terms: i32, ratio: &dyn Fn(f64) -> f64| {
        (1..terms).rev().fold(1.0, |sum, k| 1.0 + ratio(k.into()) * sum)
    };
    if x < ASYMPTOTIC {
        (-x).exp() * x / 2.0 * series(45, &|k| x * x / (4.0 * k * (k + 1.0)))
    } else {
        series(30, &|k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k * x)) / (2.0 * PI * x).sqrt()
    }
}
