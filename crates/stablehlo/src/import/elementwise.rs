//! Elementwise ops that have attributes, or that lower to several.

use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::lower::{FormulaTerm, math};
use hlostream_ir::tensor::{ElementType, Shape};
use hlostream_ir::{BinaryOp, Direction, Graph, Op, Special, UnaryOp, ValueId, ValueIds};

use super::{Importer, declared, exactly, regions};
use crate::syntax::Operation;

impl Importer<'_> {
    /// Calls `build`, by way of `f32` if the first operand is a narrower float.
    pub(super) fn at_least_f32(
        &mut self,
        operands: &[ValueId],
        build: impl FnOnce(&mut Self, &[ValueId]) -> Result<ValueIds>,
    ) -> Result<ValueIds> {
        let is_narrow = |element: &ElementType| element.is_float() && element.bits() < 32;
        let Some(narrow) = operands.first().map(|&first| self.element(first)).filter(is_narrow)
        else {
            return build(self, operands);
        };
        let operands = self.convert_each(operands, narrow, ElementType::F32)?;
        let results = build(self, &operands)?;
        self.convert_each(&results, ElementType::F32, narrow)
    }

    fn convert_each(
        &mut self,
        values: &[ValueId],
        from: ElementType,
        to: ElementType,
    ) -> Result<ValueIds> {
        let convert =
            |&value| if self.element(value) == from { self.convert(value, to) } else { Ok(value) };
        values.iter().map(convert).collect()
    }
}

pub(super) fn compare(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let direction = op.attributes.case("comparison_direction", Direction::from_name)?;
    let order = op.attributes.text_or("compare_type", "")?;
    let mut pair = exactly::<2>(operands)?;
    // NumPy's order is the total one, once all zeros are alike and all NaNs are.
    let is_weak = order == "WEAKORDER" && cx.element(pair[0]).is_float();
    if is_weak {
        for value in &mut pair {
            [*value] = cx.formula([*value], |[x]| {
                let unsigned_zero = x.is(Direction::Eq, 0).select(x.like(0), x);
                [x.is(Direction::Ne, x).select(x.like(f64::NAN), unsigned_zero)]
            })?;
        }
    }
    cx.value(Op::Compare { direction, total_order: is_weak || order == "TOTALORDER" }, &pair)
}

/// Narrower floats go through `f64`, so that a power of two gives its exponent exactly.
pub(super) fn log2(x: FormulaTerm) -> FormulaTerm {
    let wide = if x.element().is_complex() { ElementType::C128 } else { ElementType::F64 };
    (x.convert(wide).unary(UnaryOp::Log) / std::f64::consts::LN_2).convert(x.element())
}

pub(super) fn select(cx: &mut Importer, _: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let [predicate, on_true, on_false] = exactly(operands)?;
    let dims = cx.dims(on_true);
    let predicate = cx.spread(predicate, &dims)?;
    cx.value(Op::Select, &[predicate, on_true, on_false])
}

pub(super) fn clamp(cx: &mut Importer, _: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let [clamped] = cx.formula(exactly(operands)?, |[low, x, high]| {
        [x.binary(BinaryOp::Maximum, low).binary(BinaryOp::Minimum, high)]
    })?;
    Ok(clamped)
}

pub(super) fn convert(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    cx.convert(exactly::<1>(operands)?[0], declared(op)?.element_type())
}

pub(super) fn bitcast_convert(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    cx.bitcast(exactly::<1>(operands)?[0], declared(op)?.element_type())
}

pub(super) fn reduce_precision(op: &Operation) -> Result<Op> {
    let bits = |name| op.attributes.index(name).map(|bits| u32::try_from(bits).unwrap_or(u32::MAX));
    Ok(Op::ReducePrecision {
        exponent_bits: bits("exponent_bits")?,
        mantissa_bits: bits("mantissa_bits")?,
    })
}

pub(super) fn special(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let function =
        op.name.strip_prefix("chlo.").and_then(Special::from_name).expect("the rule matched");
    Ok(cx.formula(exactly(operands)?, |[x]| [math::special(function, x)])?[0])
}

pub(super) fn next_after(
    cx: &mut Importer,
    _: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    let pair = pair_of(cx, operands, |shape| shape.element_type().is_float())?;
    Ok(cx.formula(pair, |[x, toward]| [math::next_after(x, toward)])?[0])
}

pub(super) fn multiply_high(
    cx: &mut Importer,
    _: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    let pair = pair_of(cx, operands, |shape| shape.element_type().is_integer())?;
    Ok(cx.formula(pair, |[a, b]| [math::multiply_high(a, b)])?[0])
}

fn pair_of(cx: &Importer, operands: &[ValueId], suits: fn(&Shape) -> bool) -> Result<[ValueId; 2]> {
    let pair = exactly(operands)?;
    let [a, b] = pair.map(|value| cx.shape(value));
    ensure!(a == b && suits(a), InvalidProgram, "not defined for {a} and {b}");
    Ok(pair)
}

pub(super) fn map(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let body = cx.computation(&regions::<1>(op)?[0])?;
    replay(cx, &body, operands)
}

/// Applies the ops of a function of scalars to whole tensors.
fn replay(cx: &mut Importer, body: &Graph, operands: &[ValueId]) -> Result<ValueId> {
    let main = body.main();
    let dims =
        cx.dims(*operands.first().ok_or_else(|| err!(InvalidProgram, "expected an operand"))?);
    let shapes =
        Vec::from_iter(main.parameters.iter().map(|&scalar| body.shape(scalar).with_dims(&dims)));
    ensure!(
        shapes == cx.graph().shapes(operands) && main.results.len() == 1,
        InvalidProgram,
        "the body must take a scalar of each operand, and give one"
    );

    let mut values = vec![operands[0]; body.value_count()];
    main.parameters
        .iter()
        .zip(operands)
        .for_each(|(scalar, &operand)| values[scalar.index()] = operand);
    for node in main.nodes.iter().map(|&id| body.node(id)) {
        let supported =
            node.op.is_elementwise() || matches!(node.op, Op::Constant(_) | Op::Special(_));
        ensure!(
            supported && body.shape(node.results[0]).rank() == 0,
            Unsupported,
            "{} in the body is not an op on scalars",
            node.op.name()
        );
        let inputs: ValueIds =
            node.operands.iter().map(|operand| values[operand.index()]).collect();
        let result = cx.value(node.op.clone(), &inputs)?;
        values[node.results[0].index()] = cx.spread(result, &dims)?;
    }
    Ok(values[main.results[0].index()])
}
