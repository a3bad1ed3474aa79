//! Functions of each element.

use super::operand::broadcast_together;
use super::{Operand, Value};
use crate::ir::lower::math;
use crate::ir::{BinaryOp, Direction, Op, Special, UnaryOp};
use crate::tensor::ElementType;

macro_rules! functions {
    ($($(#[$about:meta])+ $name:ident = $op:ident;)+) => {$(
        $(#[$about])+
        #[track_caller]
        pub fn $name(&self) -> Value {
            self.unary(UnaryOp::$op)
        }
    )+};
}

macro_rules! special_functions {
    ($($(#[$about:meta])+ $name:ident = $op:ident, $slope:expr;)+) => {$(
        $(#[$about])+
        #[track_caller]
        pub fn $name(&self) -> Value {
            self.special(Special::$op, $slope)
        }
    )+};
}

macro_rules! functions_of_two {
    ($($(#[$about:meta])+ $name:ident = $apply:ident($op:expr);)+) => {$(
        $(#[$about])+
        #[track_caller]
        pub fn $name(&self, other: impl Into<Operand>) -> Value {
            self.$apply($op, other)
        }
    )+};
}

/// Elementwise functions.
impl Value {
    functions! {
        /// The absolute value.
        abs = Abs;
        /// -1, 0 or 1.
        sign = Sign;
        /// Rounds down.
        floor = Floor;
        /// Rounds up.
        ceil = Ceil;
        /// Rounds to the nearest whole number, and halves to the even one.
        round = RoundEven;
        /// Whether a float is neither infinite nor NaN.
        is_finite = IsFinite;
        /// The square root.
        sqrt = Sqrt;
        /// One over the square root.
        rsqrt = Rsqrt;
        /// The cube root.
        cbrt = Cbrt;
        /// The exponential.
        exp = Exp;
        /// `exp(x) - 1`, accurate near 0.
        expm1 = Expm1;
        /// The natural logarithm.
        log = Log;
        /// `log(1 + x)`, accurate near 0.
        log1p = Log1p;
        /// `1 / (1 + exp(-x))`.
        sigmoid = Logistic;
        /// The sine.
        sin = Sin;
        /// The cosine.
        cos = Cos;
        /// The tangent.
        tan = Tan;
        /// The hyperbolic tangent.
        tanh = Tanh;
        /// The error function.
        erf = Erf;
    }

    special_functions! {
        /// The inverse sine.
        asin = Asin, |x| ((1.0 - x) * (1.0 + x)).rsqrt();
        /// The inverse cosine.
        acos = Acos, |x| -((1.0 - x) * (1.0 + x)).rsqrt();
        /// The inverse tangent.
        atan = Atan, |x| 1.0 / (1.0 + x * x);
        /// The hyperbolic sine.
        sinh = Sinh, Value::cosh;
        /// The hyperbolic cosine.
        cosh = Cosh, Value::sinh;
        /// The inverse hyperbolic sine.
        asinh = Asinh, |x| (x * x + 1.0).rsqrt();
        /// The inverse hyperbolic cosine.
        acosh = Acosh, |x| ((x - 1.0) * (x + 1.0)).rsqrt();
        /// The inverse hyperbolic tangent.
        atanh = Atanh, |x| 1.0 / ((1.0 - x) * (1.0 + x));
    }

    functions_of_two! {
        /// The greater of the two, or NaN if either is.
        maximum = binary(BinaryOp::Maximum);
        /// The lesser of the two, or NaN if either is.
        minimum = binary(BinaryOp::Minimum);
        /// This to the power of `other`.
        pow = binary(BinaryOp::Power);
        /// The angle of the point whose y is this and whose x is `other`.
        atan2 = binary(BinaryOp::Atan2);
        /// Whether this equals `other`.
        eq = compare(Direction::Eq);
        /// Whether this differs from `other`.
        ne = compare(Direction::Ne);
        /// Whether this is less than `other`.
        lt = compare(Direction::Lt);
        /// Whether this is at most `other`.
        le = compare(Direction::Le);
        /// Whether this is greater than `other`.
        gt = compare(Direction::Gt);
        /// Whether this is at least `other`.
        ge = compare(Direction::Ge);
    }

    /// This times itself.
    #[track_caller]
    pub fn square(&self) -> Value {
        self * self
    }

    /// The greater of this and 0. Its derivative at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Value {
        self.maximum(0).with_slope(self, |x| x.gt(0).select(x.like(1), 0))
    }

    /// The nearest value from `low` to `high`.
    #[track_caller]
    pub fn clip(&self, low: impl Into<Operand>, high: impl Into<Operand>) -> Value {
        self.maximum(low).minimum(high)
    }

    /// `on_true` where this boolean is true and `on_false` elsewhere, like NumPy's `where`. Two
    /// Rust numbers give `f32`, `i32` or booleans.
    #[track_caller]
    pub fn select(&self, on_true: impl Into<Operand>, on_false: impl Into<Operand>) -> Value {
        let a = on_true.into();
        let b = on_false.into();
        let builder = self.builder();
        let element = a.element().or(b.element()).unwrap_or(a.default_element(&b));
        let operands = [self.clone(), a.of_type(builder, element), b.of_type(builder, element)];
        self.elementwise(Op::Select, &operands)
    }

    /// Converts the elements. Floats become integers by rounding toward zero, and saturate.
    #[track_caller]
    pub fn astype(&self, element: ElementType) -> Value {
        self.lower(|graph, id| graph.convert(id, element))
    }

    /// Reads the same bits as another type. A narrower one adds a last axis, and a wider one takes
    /// it away.
    #[track_caller]
    pub fn bitcast(&self, element: ElementType) -> Value {
        self.lower(|graph, id| graph.bitcast(id, element))
    }

    /// `number` as a scalar of this tensor's type.
    #[track_caller]
    pub(super) fn like(&self, number: impl Into<Operand>) -> Value {
        number.into().beside(self)
    }

    #[track_caller]
    pub(super) fn unary(&self, op: UnaryOp) -> Value {
        self.op(Op::Unary(op))
    }

    #[track_caller]
    pub(super) fn binary(&self, op: BinaryOp, other: impl Into<Operand>) -> Value {
        self.elementwise(Op::Binary(op), &[self.clone(), self.like(other)])
    }

    #[track_caller]
    fn compare(&self, direction: Direction, other: impl Into<Operand>) -> Value {
        let op = Op::Compare { direction, total_order: false };
        self.elementwise(op, &[self.clone(), self.like(other)])
    }

    #[track_caller]
    fn elementwise(&self, op: Op, operands: &[Value]) -> Value {
        self.compose(|| {
            let operands = broadcast_together(op.name(), operands)?;
            Ok(self.builder().op(op, &operands))
        })
    }

    /// The lowering picks between formulas by sign and size, so its own derivative would be wrong
    /// at 0, and NaN where a formula that it does not pick overflows.
    #[track_caller]
    fn special(&self, function: Special, slope: fn(&Value) -> Value) -> Value {
        let value = self.lower(|graph, id| {
            let lowered = graph.formula([id], |[x]| [math::special(function, x)]);
            lowered.map(|[id]| id).map_err(|error| error.at(function.name()))
        });
        value.with_slope(self, slope)
    }
}
