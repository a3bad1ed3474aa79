//! How closely generated code must agree with the evaluator.

use hlostream_compile::patterns::{combiner, key_order, overwrites};
use hlostream_ir::eval::Scalar;
use hlostream_ir::tensor::{ElementType, Literal};
use hlostream_ir::{BinaryOp, Graph, Node, Op, UnaryOp};

#[derive(Clone, Copy, PartialEq)]
pub enum Agreement {
    /// But for the signs of zeros and NaNs.
    Exact,
    /// A function of exact operands, which may be rounded otherwise.
    Close,
    /// It depends on an order that is left open, or on a value that is not exact.
    InShape,
}

impl Agreement {
    pub fn of_results(graph: &Graph) -> Vec<Self> {
        let mut known = vec![Self::Exact; graph.value_count()];
        for node in graph.main().nodes.iter().map(|&id| graph.node(id)) {
            let is_exact = node.operands.iter().all(|value| known[value.index()] == Self::Exact);
            let own = if is_exact { Self::of_node(graph, node) } else { Self::InShape };
            node.results.iter().for_each(|value| known[value.index()] = own);
        }
        graph.main().results.iter().map(|value| known[value.index()]).collect()
    }

    fn of_node(graph: &Graph, node: &Node) -> Self {
        use BinaryOp::{Add, Complex, Maximum, Minimum, Multiply, Subtract};
        use UnaryOp::{Abs, Ceil, Floor, Imag, IsFinite, Negate, Real, RoundAway, RoundEven, Sign};
        let elements = || {
            node.operands
                .iter()
                .chain(&node.results)
                .map(|&value| graph.shape(value).element_type())
        };
        let has_floats = elements().any(|element| element.real().is_float());
        let is_complex = elements().any(ElementType::is_complex);
        let is_orderless = |body: &Graph| {
            combiner(body)
                .is_some_and(|op| !has_floats || !is_complex && matches!(op, Maximum | Minimum))
        };
        let is_exact = match &node.op {
            Op::Case | Op::Fft { .. } | Op::Linalg(_) | Op::SelectAndScatter { .. } => false,
            // These would show the sign of a zero or a NaN that was computed.
            Op::Bitcast(_) | Op::TopK { .. } | Op::Compare { total_order: true, .. } => !has_floats,
            Op::Sort { less, .. } => !has_floats && key_order(less).is_some(),
            Op::Reduce { body, .. } | Op::ReduceWindow { body, .. } => is_orderless(body),
            Op::Scatter { combine, .. } => overwrites(combine) || is_orderless(combine),
            Op::Dot { .. } | Op::Convolution(_) => !has_floats,
            Op::Unary(Real | Imag | Negate) | Op::Binary(Complex | Add | Subtract) => true,
            Op::Unary(_) | Op::Binary(_) | Op::Special(_) if is_complex => false,
            Op::Unary(Abs | Ceil | Floor | IsFinite | RoundAway | RoundEven | Sign) => true,
            Op::Binary(Multiply | Maximum | Minimum) => true,
            Op::Unary(_) | Op::Binary(_) | Op::Special(_) if has_floats => return Self::Close,
            _ => true,
        };
        if is_exact { Self::Exact } else { Self::InShape }
    }

    pub fn holds(self, found: &Literal, expected: &Literal) -> bool {
        let element = expected.shape().element_type().real();
        if found.shape() != expected.shape() || self == Self::InShape || !element.is_float() {
            return found == expected || self == Self::InShape && found.shape() == expected.shape();
        }
        // A few units of the last place.
        let tolerance = 16.0 * 0.5f64.powi(element.mantissa_bits().min(44) as i32);
        (0..expected.as_bytes().len() / element.size_bytes()).all(|at| {
            let [a, b] =
                [found, expected].map(|side| Scalar::load(element, side.as_bytes(), at).float());
            let is_close = !b.is_finite() || (a - b).abs() <= tolerance * b.abs().max(1.0);
            a == b || a.is_nan() && b.is_nan() || self == Self::Close && is_close
        })
    }
}
