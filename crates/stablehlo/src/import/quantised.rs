//! Ops on quantised types. A quantised tensor is its stored integers. An op that computes with
//! them works, as the specification defines it, on the floats that they stand for.

use std::sync::Arc;

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::eval::Scalar;
use hlostream_ir::tensor::{ElementType, Literal};
use hlostream_ir::{BinaryOp, Op, UnaryOp, ValueId, ValueIds};

use super::{Importer, exactly, rules};
use crate::scheme::Scheme;
use crate::syntax::Operation;
use crate::types::Type;

/// Whether an op does arithmetic of its own, and does not only move elements or run regions.
fn computes(name: &str) -> bool {
    BinaryOp::from_name(name).is_some()
        || UnaryOp::from_name(name).is_some()
        || name.starts_with("batch_norm")
        || name.starts_with("uniform_")
        || matches!(
            name,
            "compare"
                | "select"
                | "clamp"
                | "convert"
                | "reduce_precision"
                | "dot"
                | "dot_general"
                | "convolution"
                | "dynamic_conv"
                | "cholesky"
                | "triangular_solve"
        )
}

fn scheme_of(declared: &Type) -> Option<&Arc<Scheme>> {
    if let Type::Quantised(_, scheme) = declared { Some(scheme) } else { None }
}

/// Whether [`apply`] must import the op.
pub(super) fn concerns(cx: &Importer, op: &Operation) -> bool {
    let gives = op.results.iter().any(|result| scheme_of(result).is_some());
    let takes =
        !cx.schemes.is_empty() && op.operands.iter().any(|slot| cx.schemes.contains_key(slot));
    (gives || takes) && computes(&op.name) || gives && op.name == "constant"
}

pub(super) fn apply(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    if op.name == "constant" {
        // Its attribute has the bits, whatever their sign.
        let [bits] = exactly(&rules::apply(cx, op, operands)?)?;
        let storage = super::declared(op)?.element_type();
        return cx.push(Op::Bitcast(storage), &[bits], Vec::new());
    }
    ensure!(operands.len() == op.operands.len(), InvalidProgram, "expected tensors as operands");
    let mut floats = ValueIds::new();
    for (&operand, slot) in operands.iter().zip(&op.operands) {
        floats.push(match cx.schemes.get(slot).cloned() {
            Some(scheme) => dequantise(cx, operand, &scheme)?,
            None => operand,
        });
    }

    let mut plain = op.clone();
    for result in &mut plain.results {
        if let Type::Quantised(shape, scheme) = result {
            *result = Type::Tensor(shape.with_element(scheme.expressed));
        }
    }
    let mut results = rules::apply(cx, &plain, &floats)?;

    for (result, declared) in results.iter_mut().zip(&op.results) {
        if let Some(scheme) = scheme_of(declared) {
            *result = quantise(cx, *result, scheme)?;
        }
    }
    Ok(results)
}

/// A scheme's scales or zero points, in a type and for each element of `like`.
fn spread(
    cx: &mut Importer,
    scheme: &Scheme,
    numbers: Literal,
    element: ElementType,
    like: ValueId,
) -> Result<ValueId> {
    let numbers = cx.constant(numbers)?;
    let numbers = cx.convert(numbers, element)?;
    let dims = cx.dims(like);
    match scheme.axis {
        Some(axis) => cx.broadcast(numbers, &dims, &[axis]),
        None => {
            let number = cx.reshape(numbers, &[])?;
            cx.spread(number, &dims)
        }
    }
}

fn dequantise(cx: &mut Importer, stored: ValueId, scheme: &Scheme) -> Result<ValueId> {
    let mut steps = stored;
    if scheme.zero_points.iter().any(|&zero_point| zero_point != 0) {
        let wide = if scheme.storage.bits() < 32 { ElementType::I32 } else { ElementType::I64 };
        let zero_points = spread(cx, scheme, scheme.zero_points.clone().into(), wide, stored)?;
        let stored = cx.convert(stored, wide)?;
        steps = cx.value(Op::Binary(BinaryOp::Subtract), &[stored, zero_points])?;
    }
    let steps = cx.convert(steps, scheme.expressed)?;
    let scales = spread(cx, scheme, scheme.scales.clone().into(), scheme.expressed, stored)?;
    cx.value(Op::Binary(BinaryOp::Multiply), &[steps, scales])
}

fn quantise(cx: &mut Importer, floats: ValueId, scheme: &Scheme) -> Result<ValueId> {
    let floats = cx.convert(floats, scheme.expressed)?;
    let scales = spread(cx, scheme, scheme.scales.clone().into(), scheme.expressed, floats)?;
    let zero_points =
        spread(cx, scheme, scheme.zero_points.clone().into(), scheme.expressed, floats)?;
    let steps = cx.value(Op::Binary(BinaryOp::Divide), &[floats, scales])?;
    let steps = cx.value(Op::Binary(BinaryOp::Add), &[steps, zero_points])?;
    let rounded = cx.value(Op::Unary(UnaryOp::RoundEven), &[steps])?;
    // The conversion saturates at the storage type's own bounds.
    let mut stored = cx.convert(rounded, scheme.storage)?;
    let shape = cx.shape(stored).clone();
    for (op, bound) in [BinaryOp::Maximum, BinaryOp::Minimum].into_iter().zip(scheme.range) {
        let bound = cx.splat(Scalar::Int(bound), &shape)?;
        stored = cx.value(Op::Binary(op), &[stored, bound])?;
    }
    Ok(stored)
}
