//! Ops that move elements to places known only at run time.

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::{BinaryOp, Computation, Indexing, Node, Op, ValueId, ValueIds};

use super::{Importer, exactly, regions};
use crate::syntax::Operation;

pub(super) fn dynamic_slice(op: &Operation) -> Result<Op> {
    Ok(Op::DynamicSlice { sizes: op.attributes.dims("slice_sizes")? })
}

/// JAX writes this for a slice of symbolic size, with the limits as `start + sizes` if the start
/// depends on data.
pub(super) fn real_dynamic_slice(
    cx: &mut Importer,
    _: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    let [operand, starts, limits, strides] = exactly(operands)?;
    let strides = cx.sizes("strides", strides)?;
    let sizes = match cx.graph().producer(limits) {
        Some(Node { op: Op::Binary(BinaryOp::Add), operands, .. }) if operands[0] == starts => {
            Some(operands[1])
        }
        _ => None,
    };
    if let Some(sizes) = sizes
        && cx.fold(starts)?.is_none()
    {
        ensure!(
            strides.iter().all(|&stride| stride == 1),
            Unsupported,
            "a strided slice needs a known start"
        );
        let sizes = cx.sizes("limit_indices", sizes)?;
        let mut operands =
            (0..sizes.len()).map(|axis| cx.item(starts, axis)).collect::<Result<ValueIds>>()?;
        operands.insert(0, operand);
        return cx.value(Op::DynamicSlice { sizes }, &operands);
    }
    let starts = cx.sizes("start_indices", starts)?;
    let limits = cx.sizes("limit_indices", limits)?;
    cx.value(Op::Slice { starts, limits, strides }, &[operand])
}

/// Reads the fields of [`Indexing`], in order, by the names that gather or scatter gives them.
fn indexing(Operation { attributes, .. }: &Operation, names: [&str; 5]) -> Result<Box<Indexing>> {
    Ok(Box::new(Indexing {
        window_axes: attributes.dims(names[0])?,
        collapsed_axes: attributes.dims(names[1])?,
        operand_batch_axes: attributes.dims(names[2])?,
        index_batch_axes: attributes.dims(names[3])?,
        indexed_axes: attributes.dims(names[4])?,
        index_vector_axis: attributes.index_or("index_vector_dim", 0)?,
    }))
}

pub(super) fn gather(op: &Operation) -> Result<Op> {
    Ok(Op::Gather {
        indexing: indexing(op, Indexing::GATHER_NAMES)?,
        slice_sizes: op.attributes.dims("slice_sizes")?,
    })
}

pub(super) fn scatter(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    let combine = cx.computation(&regions::<1>(op)?[0])?;
    scatter_with(cx, op, operands, combine)
}

fn scatter_with(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
    combine: Computation,
) -> Result<ValueIds> {
    let count = operands.len() / 2;
    let mut operands = ValueIds::from_slice(operands);
    cx.promote(&mut operands[..count], &combine)?;
    cx.promote(operands.get_mut(count + 1..).unwrap_or_default(), &combine)?;
    cx.push(
        Op::Scatter { indexing: indexing(op, Indexing::SCATTER_NAMES)?, combine },
        &operands,
        Vec::new(),
    )
}
