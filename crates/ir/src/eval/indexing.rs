//! Ops that move elements to places known only at run time. Reads and whole-slice updates clamp
//! their start; a scatter skips each window that is not wholly inside, as XLA does.

use super::arithmetic::exact;
use super::computation::ScalarProgram;
use super::layout::read_view;
use super::storage::{BlockCopy, Elements, Offsets, OutputBytes, offset_of};
use crate::error::Result;
use crate::tensor::{Dims, row_major_strides};
use crate::{Graph, Indexing, other_axes, pick};

fn index_at(indices: Elements, offset: usize) -> i128 {
    exact(indices.element(), indices.get(offset).int())
}

fn clamp_start(start: i128, size: usize, dim: usize) -> usize {
    start.clamp(0, (dim - size) as i128) as usize
}

fn slice_offset(operand: Elements, sizes: &[usize], starts: &[Elements]) -> usize {
    let start =
        |axis: usize| clamp_start(index_at(starts[axis], 0), sizes[axis], operand.dims()[axis]);
    offset_of(&(0..starts.len()).map(start).collect::<Dims>(), &operand.strides())
}

pub(super) fn dynamic_slice(operands: &[Elements], output: &mut OutputBytes) {
    let offset = slice_offset(operands[0], output.dims(), &operands[1..]);
    read_view(operands[0], offset, &operands[0].strides(), output);
}

pub(super) fn dynamic_update_slice(operands: &[Elements], output: &mut OutputBytes) {
    let operand = operands[0];
    let update = operands[1];
    output.bytes_mut().copy_from_slice(operand.bytes);
    let offset = slice_offset(operand, update.dims(), &operands[2..]);
    BlockCopy::new(update.dims(), &operand.strides(), &update.strides())
        .copy(output, offset, update, 0);
}

/// Where one index vector is, where its window starts among the gathered or scattered elements,
/// and where its batch starts in the operand.
struct IndexSite {
    vector: usize,
    window: usize,
    batch: usize,
}

/// Every index vector's site, and the stride within a vector.
fn sites(
    operand: Elements,
    indices: Elements,
    window_dims: &[usize],
    indexing: &Indexing,
) -> (impl Iterator<Item = IndexSite> + use<>, usize) {
    let rank = indices.dims().len();
    let batch_axes = other_axes(rank, &[&[indexing.index_vector_axis]]);
    let mut batch_strides = Dims::from_elem(0, rank);
    for (&axis, &paired) in indexing.index_batch_axes.iter().zip(&indexing.operand_batch_axes) {
        batch_strides[axis] = operand.strides()[paired];
    }
    let batches =
        Offsets::new(&pick(indices.dims(), &batch_axes), &pick(&batch_strides, &batch_axes));
    let windows =
        Offsets::along(window_dims, &other_axes(window_dims.len(), &[&indexing.window_axes]));
    let sites = Offsets::along(indices.dims(), &batch_axes)
        .zip(windows.zip(batches))
        .map(|(vector, (window, batch))| IndexSite { vector, window, batch });
    (sites, indices.strides().get(indexing.index_vector_axis).copied().unwrap_or(0))
}

/// A window's size along each of the operand's axes, and its strides in an array of `window_dims`.
fn window_layout(rank: usize, window_dims: &[usize], indexing: &Indexing) -> (Dims, Dims) {
    let spanned = indexing.spanned_axes(rank);
    let dense = row_major_strides(window_dims);
    let mut sizes = Dims::from_elem(1, rank);
    let mut strides = Dims::from_elem(0, rank);
    for (&axis, &window_axis) in spanned.iter().zip(&indexing.window_axes) {
        sizes[axis] = window_dims[window_axis];
        strides[axis] = dense[window_axis];
    }
    (sizes, strides)
}

pub(super) fn gather(
    operand: Elements,
    indices: Elements,
    indexing: &Indexing,
    output: &mut OutputBytes,
) {
    let (sizes, window_strides) = window_layout(operand.dims().len(), output.dims(), indexing);
    let strides = operand.strides();
    let mut window = BlockCopy::new(&sizes, &window_strides, &strides);
    let (sites, step) = sites(operand, indices, output.dims(), indexing);
    for site in sites {
        let mut from = site.batch;
        for (i, &axis) in indexing.indexed_axes.iter().enumerate() {
            let start = index_at(indices, site.vector + i * step);
            from += clamp_start(start, sizes[axis], operand.dims()[axis]) * strides[axis];
        }
        window.copy(output, site.window, operand, from);
    }
}

pub(super) fn scatter(
    operands: &[Elements],
    indexing: &Indexing,
    combine: &Graph,
    outputs: &mut [OutputBytes],
) -> Result<()> {
    let count = outputs.len();
    let operand = operands[0];
    let indices = operands[count];
    let updates = &operands[count + 1..];

    for (output, input) in outputs.iter_mut().zip(operands) {
        output.bytes_mut().copy_from_slice(input.bytes);
    }
    if updates[0].bytes.is_empty() {
        return Ok(());
    }

    let (sizes, window_strides) = window_layout(operand.dims().len(), updates[0].dims(), indexing);
    let strides = operand.strides();
    let mut combine = ScalarProgram::new(combine);
    let (sites, step) = sites(operand, indices, updates[0].dims(), indexing);

    'sites: for site in sites {
        let mut to = site.batch;
        for (i, &axis) in indexing.indexed_axes.iter().enumerate() {
            let start = index_at(indices, site.vector + i * step);
            if start < 0 || start + sizes[axis] as i128 > operand.dims()[axis] as i128 {
                continue 'sites;
            }
            to += start as usize * strides[axis];
        }
        let window = Offsets::new(&sizes, &strides).zip(Offsets::new(&sizes, &window_strides));
        for (target, source) in window {
            for (i, (output, update)) in outputs.iter().zip(updates).enumerate() {
                combine.set(i, output.get(to + target));
                combine.set(count + i, update.get(site.window + source));
            }
            combine.call()?;
            for (i, output) in outputs.iter_mut().enumerate() {
                output.set(to + target, combine.result(i));
            }
        }
    }
    Ok(())
}
