//! Recognises the usual bodies of reductions, scatters and sorts.

use crate::ir::{BinaryOp, Graph, Indexing, Op, ValueId, eval};
use crate::tensor::{ElementType, Literal, Shape};

/// The op of a body that only combines its two parameters, in a way for which order is immaterial.
pub(crate) fn combiner(body: &Graph) -> Option<BinaryOp> {
    use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
    let (&[a, b], &[result]) = (&body.main().parameters[..], &body.main().results[..]) else {
        return None;
    };
    let node = body
        .producer(result)
        .filter(|node| [[a, b], [b, a]].iter().any(|pair| node.operands[..] == *pair))?;
    match (&node.op, body.shape(result).element_type()) {
        (Op::Binary(Add | Maximum), ElementType::Bool) => Some(Or),
        (Op::Binary(Multiply | Minimum), ElementType::Bool) => Some(And),
        (&Op::Binary(op @ (Add | Multiply | Maximum | Minimum | And | Or | Xor)), _) => Some(op),
        _ => None,
    }
}

/// Whether a scatter's body replaces the old value with the update.
pub(crate) fn overwrites(body: &Graph) -> bool {
    let main = body.main();
    main.parameters.len() == 2 && main.results[..] == main.parameters[1..]
}

/// A scalar of a real or complex type, rounded or saturated as `convert` would.
pub(crate) fn scalar(element: ElementType, value: f64) -> Literal {
    let shape = Shape::scalar(element);
    let mut converted = eval::apply(&Op::Convert(element), &[value.into()], &[shape])
        .expect("a scalar needs no memory");
    converted.remove(0)
}

/// The value that a [`combiner`] leaves every other unchanged by.
pub(crate) fn identity(op: BinaryOp, element: ElementType) -> Literal {
    let value = match op {
        BinaryOp::Multiply => 1.0,
        BinaryOp::And if element.is_signed() => -1.0,
        BinaryOp::Minimum | BinaryOp::And => f64::INFINITY,
        BinaryOp::Maximum => f64::NEG_INFINITY,
        _ => 0.0,
    };
    scalar(element, value)
}

/// For the body of JAX's `argmax` or `argmin`, the op that picks the value. The first NaN wins, and
/// otherwise the first of equals.
pub(super) fn arg_extreme(body: &Graph) -> Option<BinaryOp> {
    let spelled = [spell(body, 0)?, spell(body, 1)?];
    [("Gt", BinaryOp::Maximum), ("Lt", BinaryOp::Minimum)].into_iter().find_map(|(better, op)| {
        let wins = format!("Or({better}(p0,p2),Ne(p0,p0))");
        let index = format!("select(Or({wins},And(Eq(p0,p2),Lt(p1,p3))),p1,p3)");
        (spelled == [format!("select({wins},p0,p2)"), index]).then_some(op)
    })
}

/// How a comparator orders by its first operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyOrder {
    pub descending: bool,
    /// Whether both zeros count as +0, and all NaNs as one positive NaN. Floats are otherwise in
    /// total order.
    pub canonical: bool,
}

/// Recognises a comparator that looks only at the first operand, and orders it totally.
pub(crate) fn key_order(less: &Graph) -> Option<KeyOrder> {
    let element = less.shape(less.main().parameters[0]).element_type();
    let spelled = spell(less, 0)?;
    let total = if element.is_float() { "Total" } else { "" };
    let [zero, nan] = [0.0, f64::NAN].map(|value| format!("{:?}", scalar(element, value)));
    let key = |p: &str, canonical: bool| match canonical {
        true => format!("select(Ne({p},{p}),{nan},select(Eq({p},{zero}),{zero},{p}))"),
        false => p.to_owned(),
    };
    let orders = [(false, false), (false, true), (true, false), (true, true)];
    orders.into_iter().find_map(|(descending, canonical)| {
        let direction = if descending { "Gt" } else { "Lt" };
        let a = key("p0", canonical);
        let b = key("p1", canonical);
        (spelled == format!("{direction}{total}({a},{b})"))
            .then_some(KeyOrder { descending, canonical })
    })
}

/// One result of a small body as a formula over the parameters `p0`, `p1`, ….
fn spell(body: &Graph, result: usize) -> Option<String> {
    // A formula repeats shared values, so its length can double with every op.
    const MOST_TERMS: usize = 64;

    fn term(body: &Graph, value: ValueId, budget: &mut usize) -> Option<String> {
        *budget = budget.checked_sub(1)?;
        let Some(node) = body.producer(value) else {
            let index = body.main().parameters.iter().position(|&p| p == value)?;
            return Some(format!("p{index}"));
        };
        let is_float = |operand| body.shape(operand).element_type().is_float();
        let name = match &node.op {
            Op::Constant(literal) => return Some(format!("{literal:?}")),
            Op::Binary(op) => format!("{op:?}"),
            Op::Select => "select".to_owned(),
            Op::Compare { direction, total_order: true } if is_float(node.operands[0]) => {
                format!("{direction:?}Total")
            }
            Op::Compare { direction, .. } => format!("{direction:?}"),
            _ => return None,
        };
        let operands: Option<Vec<_>> =
            node.operands.iter().map(|&operand| term(body, operand, budget)).collect();
        Some(format!("{name}({})", operands?.join(",")))
    }

    term(body, *body.main().results.get(result)?, &mut { MOST_TERMS })
}

/// Whether a gather takes one element of a flat table for each of its `i32` indices.
pub(super) fn is_lookup(indexing: &Indexing, operand: &Shape, indices: &Shape) -> bool {
    *indexing == Indexing::flat(indices.rank())
        && i32::try_from(operand.element_count()).is_ok()
        && indices.element_type() == ElementType::I32
}
