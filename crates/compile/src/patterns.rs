//! Recognises the usual bodies of reductions, scatters and sorts.

use hlostream_ir::tensor::{ElementType, Literal, Shape};
use hlostream_ir::{BinaryOp, Direction, Graph, Indexing, Op, ValueId, eval};

/// The op of a body that only combines its two parameters, in a way for which order is immaterial.
pub fn combiner(body: &Graph) -> Option<BinaryOp> {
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
pub fn overwrites(body: &Graph) -> bool {
    let main = body.main();
    main.parameters.len() == 2 && main.results[..] == main.parameters[1..]
}

/// A scalar of a real or complex type, rounded or saturated as `convert` would.
pub fn scalar(element: ElementType, value: f64) -> Literal {
    let shape = Shape::scalar(element);
    let mut converted = eval::apply(&Op::Convert(element), &[value.into()], &[shape])
        .expect("a scalar needs no memory");
    converted.remove(0)
}

/// The value that a [`combiner`] leaves every other unchanged by.
pub fn identity(op: BinaryOp, element: ElementType) -> Literal {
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
pub(crate) fn arg_extreme(body: &Graph) -> Option<BinaryOp> {
    let [value, index, other, other_index] = [0, 1, 2, 3].map(Formula::Parameter);
    let is_nan = Formula::compare(Direction::Ne, &value, &value);
    let ties = Formula::compare(Direction::Eq, &value, &other);
    let is_earlier = Formula::compare(Direction::Lt, &index, &other_index);
    let wins_tie = Formula::of(Op::Binary(BinaryOp::And), [&ties, &is_earlier]);

    let found = [Formula::of_result(body, 0)?, Formula::of_result(body, 1)?];
    let ways = [(Direction::Gt, BinaryOp::Maximum), (Direction::Lt, BinaryOp::Minimum)];
    ways.into_iter().find_map(|(better, op)| {
        let is_better = Formula::compare(better, &value, &other);
        let wins = Formula::of(Op::Binary(BinaryOp::Or), [&is_better, &is_nan]);
        let keeps_index = Formula::of(Op::Binary(BinaryOp::Or), [&wins, &wins_tie]);
        let expected = [
            Formula::of(Op::Select, [&wins, &value, &other]),
            Formula::of(Op::Select, [&keeps_index, &index, &other_index]),
        ];
        (found == expected).then_some(op)
    })
}

/// How a comparator orders by its first operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyOrder {
    pub descending: bool,
    /// Whether both zeros count as +0, and all NaNs as one positive NaN. Floats are otherwise in
    /// total order.
    pub canonical: bool,
}

/// Recognises a comparator that looks only at the first operand, and orders it totally.
pub fn key_order(less: &Graph) -> Option<KeyOrder> {
    let element = less.shape(less.main().parameters[0]).element_type();
    let [zero, nan] = [0.0, f64::NAN].map(|x| Formula::of(Op::Constant(scalar(element, x)), []));
    let key = |parameter: usize, canonical: bool| {
        let x = Formula::Parameter(parameter);
        if !canonical {
            return x;
        }
        let is_zero = Formula::compare(Direction::Eq, &x, &zero);
        let one_zero = Formula::of(Op::Select, [&is_zero, &zero, &x]);
        Formula::of(Op::Select, [&Formula::compare(Direction::Ne, &x, &x), &nan, &one_zero])
    };

    let found = Formula::of_result(less, 0)?;
    let orders = [(false, false), (false, true), (true, false), (true, true)];
    orders.into_iter().find_map(|(descending, canonical)| {
        let direction = if descending { Direction::Gt } else { Direction::Lt };
        let compare = Op::Compare { direction, total_order: element.is_float() };
        let expected = Formula::of(compare, [&key(0, canonical), &key(1, canonical)]);
        (found == expected).then_some(KeyOrder { descending, canonical })
    })
}

/// A value of a small body as a tree, which can be compared with the one that is looked for.
#[derive(Clone, PartialEq)]
enum Formula {
    Parameter(usize),
    Apply(Op, Vec<Formula>),
}

impl Formula {
    fn of<const N: usize>(op: Op, operands: [&Self; N]) -> Self {
        Self::Apply(op, operands.map(Self::clone).into())
    }

    fn compare(direction: Direction, a: &Self, b: &Self) -> Self {
        Self::of(Op::Compare { direction, total_order: false }, [a, b])
    }

    fn of_result(body: &Graph, result: usize) -> Option<Self> {
        // A tree repeats shared values, so its size can double with every op.
        const MOST_TERMS: usize = 64;
        Self::of_value(body, *body.main().results.get(result)?, &mut { MOST_TERMS })
    }

    fn of_value(body: &Graph, value: ValueId, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1)?;
        let Some(node) = body.producer(value) else {
            return body.main().parameters.iter().position(|&p| p == value).map(Self::Parameter);
        };
        let op = match node.op {
            // Only floats have two orders.
            Op::Compare { direction, .. }
                if !body.shape(node.operands[0]).element_type().is_float() =>
            {
                Op::Compare { direction, total_order: false }
            }
            ref op => op.clone(),
        };
        let operands = node.operands.iter().map(|&operand| Self::of_value(body, operand, budget));
        Some(Self::Apply(op, operands.collect::<Option<_>>()?))
    }
}

/// Whether a gather takes one element of a flat table for each of its `i32` indices.
pub(crate) fn is_lookup(indexing: &Indexing, operand: &Shape, indices: &Shape) -> bool {
    *indexing == Indexing::flat(indices.rank())
        && i32::try_from(operand.element_count()).is_ok()
        && indices.element_type() == ElementType::I32
}
