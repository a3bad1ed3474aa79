//! Functions of `f32` and `f64` that are written in terms of others.

use hlostream_ir::lower::FormulaTerm;
use hlostream_ir::{Direction, UnaryOp};

type Function = fn(FormulaTerm) -> FormulaTerm;

/// The formula for a function, unless it is an instruction.
pub(super) fn function(op: UnaryOp) -> Option<Function> {
    use UnaryOp::*;
    match op {
        Real => Some(|x| x),
        Imag => Some(|x| x.like(0.0)),
        Logistic => Some(logistic),
        Abs | Negate | Sign | Not | Popcount | LeadingZeros | Floor | Ceil | RoundEven
        | RoundAway | IsFinite | Sqrt | Rsqrt | Cbrt | Exp | Expm1 | Log | Log1p | Sin | Cos
        | Tan | Tanh | Erf | Erfc => None,
    }
}

/// The exponential is of `-|x|`, so it never overflows.
fn logistic(x: FormulaTerm) -> FormulaTerm {
    let sign_bit = 1u64 << (x.element().bits() - 1);
    let small = (x.to_bits() | sign_bit).bitcast(x.element()).unary(UnaryOp::Exp);
    x.is(Direction::Lt, 0.0).select(small, 1.0) / (small + 1.0)
}
