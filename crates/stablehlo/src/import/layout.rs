//! Constants, and ops that move elements to places known at compile time.

use std::sync::Arc;

use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::tensor::{ElementType, Literal, Shape};
use hlostream_ir::{Op, Padding, ValueId};

use super::folding::call_signature;
use super::{Importer, exactly, result_shape};
use crate::attribute::{AttributeValue, TensorContents};
use crate::syntax::Operation;

pub(super) fn constant(cx: &mut Importer, op: &Operation, _: &[ValueId]) -> Result<ValueId> {
    let tensor = op.attributes.read("value", "a dense tensor", |found| match found {
        AttributeValue::Tensor(tensor) => Some(tensor),
        _ => None,
    })?;
    match &tensor.contents {
        TensorContents::Elements(literal) => cx.constant(literal.clone()),
        TensorContents::Splat(literal) => {
            let scalar = cx.constant(literal.clone())?;
            cx.spread(scalar, tensor.shape.dims())
        }
        TensorContents::Resource(name) => resource(cx, name, &tensor.shape),
    }
}

struct Bytes(Literal);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

fn resource(cx: &mut Importer, name: &str, shape: &Shape) -> Result<ValueId> {
    let bytes = cx.source.syntax.resources.get(name).ok_or_else(|| {
        err!(
            InvalidProgram,
            "the file lacks the data of `{name}`; print it without eliding large constants"
        )
    })?;
    let element = shape.element_type();
    let length = bytes.as_bytes().len();
    ensure!(
        length == shape.size_bytes(),
        InvalidProgram,
        "{shape} takes {} bytes, but `{name}` has {length}",
        shape.size_bytes()
    );
    // A byte's spare bits may hold anything in text, but not in memory.
    let stored = if element.bits() < 8 { ElementType::U8 } else { element };
    let value = cx.constant(Literal::from_owner(
        shape.with_element(stored),
        Arc::new(Bytes(bytes.clone())),
    )?)?;
    cx.convert(value, element)
}

/// An array whose contents are unspecified.
pub(super) fn allocate(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let (_, shapes) = call_signature(cx, op, operands)?;
    cx.zeros(shapes.first().ok_or_else(|| err!(InvalidProgram, "expected a result"))?)
}

pub(super) fn iota(op: &Operation) -> Result<Op> {
    Ok(Op::Iota { shape: result_shape(op)?, axis: op.attributes.index("iota_dimension")? })
}

pub(super) fn broadcast_in_dim(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    let [operand] = exactly(operands)?;
    cx.broadcast(operand, result_shape(op)?.dims(), &op.attributes.dims("broadcast_dimensions")?)
}

pub(super) fn broadcast(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    let [operand] = exactly(operands)?;
    let mut dims = op.attributes.dims("broadcast_sizes")?;
    let added = dims.len();
    dims.extend(cx.dims(operand));
    cx.broadcast(operand, &dims, &Vec::from_iter(added..dims.len()))
}

pub(super) fn reshape(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    cx.reshape(exactly::<1>(operands)?[0], result_shape(op)?.dims())
}

pub(super) fn transpose(op: &Operation) -> Result<Op> {
    Ok(Op::Transpose { permutation: op.attributes.dims("permutation")? })
}

pub(super) fn slice(Operation { attributes, .. }: &Operation) -> Result<Op> {
    Ok(Op::Slice {
        starts: attributes.dims("start_indices")?,
        limits: attributes.dims("limit_indices")?,
        strides: attributes.dims("strides")?,
    })
}

pub(super) fn reverse(op: &Operation) -> Result<Op> {
    Ok(Op::Reverse { axes: op.attributes.dims("dimensions")? })
}

pub(super) fn concatenate(op: &Operation) -> Result<Op> {
    Ok(Op::Concatenate { axis: op.attributes.index("dimension")? })
}

pub(super) fn pad(Operation { attributes, .. }: &Operation) -> Result<Op> {
    let low = attributes.integers("edge_padding_low")?;
    let high = attributes.integers("edge_padding_high")?;
    let interior = attributes.dims("interior_padding")?;
    ensure!(
        low.len() == high.len() && low.len() == interior.len(),
        InvalidProgram,
        "the low, high and interior paddings differ in length"
    );
    Ok(Op::Pad(
        (0..low.len())
            .map(|i| Padding { low: low[i], high: high[i], interior: interior[i] })
            .collect(),
    ))
}

pub(super) fn get_dimension_size(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    let size = cx.dim(exactly::<1>(operands)?[0], op.attributes.index("dimension")?)?;
    cx.constant(
        i32::try_from(size).map_err(|_| err!(LimitExceeded, "{size} does not fit in an i32"))?,
    )
}
