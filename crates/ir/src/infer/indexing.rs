//! Ops that move elements to places known only at run time.

use super::checks::{Shapes, all_agree, check_axes, check_rank};
use super::reduction::check_combiner;
use crate::error::{Result, err};
use crate::tensor::{Dims, Shape};
use crate::{Graph, Indexing, other_axes, pick};

fn check_starts(operand: &Shape, starts: &[&Shape]) -> Result<()> {
    check_rank("start indices", starts.len(), operand)?;
    for start in starts {
        require!(
            start.rank() == 0 && start.element_type().is_integer(),
            "expected an integer scalar as start index, found {start}"
        );
    }
    Ok(())
}

fn check_fits(sizes: &[usize], operand: &Shape) -> Result<()> {
    check_rank("sizes", sizes.len(), operand)?;
    require!(
        sizes.iter().zip(operand.dims()).all(|(size, dim)| size <= dim),
        "a slice of {sizes:?} does not fit in {operand}"
    );
    Ok(())
}

pub(super) fn dynamic_slice(operands: &[&Shape], sizes: &[usize]) -> Result<Shape> {
    let [operand, starts @ ..] = operands else {
        return Err(err!(InvalidProgram, "expected an operand"));
    };
    check_starts(operand, starts)?;
    check_fits(sizes, operand)?;
    Ok(operand.with_dims(sizes))
}

pub(super) fn dynamic_update_slice(operands: &[&Shape]) -> Result<Shape> {
    let [operand, update, starts @ ..] = operands else {
        return Err(err!(InvalidProgram, "expected an operand and an update"));
    };
    all_agree(&[operand, update], Shape::element_type)?;
    check_starts(operand, starts)?;
    check_fits(update.dims(), operand)?;
    Ok((*operand).clone())
}

/// Gives the operand's axes that a window spans, and the dimensions of the batch of index vectors.
fn check_indexing(operand: &Shape, indices: &Shape, indexing: &Indexing) -> Result<(Dims, Dims)> {
    let Indexing { window_axes, collapsed_axes, operand_batch_axes, index_batch_axes, .. } =
        indexing;
    let indexed_axes = &indexing.indexed_axes;
    let vector_axis = indexing.index_vector_axis;
    require!(indices.element_type().is_integer(), "expected integer indices, found {indices}");
    require!(
        vector_axis <= indices.rank(),
        "index_vector_dim {vector_axis} is out of range for {indices}"
    );
    let vector_length = indices.dims().get(vector_axis).copied().unwrap_or(1);
    require!(
        indexed_axes.len() == vector_length,
        "the indices are vectors of {vector_length}, but map to dimensions {indexed_axes:?}"
    );

    let with_batch = |axes: &[usize]| [axes, operand_batch_axes].concat();
    check_axes("indexed and batching dimensions", &with_batch(indexed_axes), operand.rank())?;
    check_axes("collapsed and batching dimensions", &with_batch(collapsed_axes), operand.rank())?;
    check_axes("batching dimensions of the indices", index_batch_axes, indices.rank())?;
    require!(
        !index_batch_axes.contains(&vector_axis)
            && pick(operand.dims(), operand_batch_axes) == pick(indices.dims(), index_batch_axes),
        "batching dimensions {operand_batch_axes:?} of {operand} and {index_batch_axes:?} of \
         {indices} differ"
    );

    let spanned = indexing.spanned_axes(operand.rank());
    let batch = pick(indices.dims(), &other_axes(indices.rank(), &[&[vector_axis]]));
    check_axes("window dimensions", window_axes, spanned.len() + batch.len())?;
    require!(
        window_axes.is_sorted() && window_axes.len() == spanned.len(),
        "expected {} ascending window dimensions for {operand}, found {window_axes:?}",
        spanned.len()
    );
    Ok((spanned, batch))
}

pub(super) fn gather(
    [operand, indices]: [&Shape; 2],
    indexing: &Indexing,
    slice_sizes: &[usize],
) -> Result<Shape> {
    let (spanned, mut dims) = check_indexing(operand, indices, indexing)?;
    check_fits(slice_sizes, operand)?;
    for (&axis, &source) in indexing.window_axes.iter().zip(&spanned) {
        dims.insert(axis, slice_sizes[source]);
    }
    for axis in other_axes(operand.rank(), &[&spanned]) {
        require!(
            slice_sizes[axis] <= 1 && (operand.dims()[axis] > 0 || dims.contains(&0)),
            "cannot collapse dimension {axis} of a slice of {slice_sizes:?} from {operand}"
        );
    }
    Ok(operand.with_dims(dims))
}

pub(super) fn scatter(operands: &[&Shape], indexing: &Indexing, combine: &Graph) -> Result<Shapes> {
    let count = operands.len() / 2;
    require!(operands.len() % 2 == 1, "expected inputs, indices, and an update for each input");
    let inputs = &operands[..count];
    let indices = operands[count];
    let updates = &operands[count + 1..];
    let input = all_agree(inputs, Shape::dims)?;
    let update = all_agree(updates, Shape::dims)?;
    for (input, update) in inputs.iter().zip(updates) {
        all_agree(&[input, update], Shape::element_type)?;
    }
    let (spanned, batch) = check_indexing(input, indices, indexing)?;
    let window_axes = &indexing.window_axes;
    require!(
        update.rank() == batch.len() + spanned.len()
            && pick(update.dims(), &other_axes(update.rank(), &[window_axes])) == batch,
        "updates {update} with window dimensions {window_axes:?} do not match indices {indices}"
    );
    require!(
        window_axes.iter().zip(&spanned).all(|(&a, &b)| update.dims()[a] <= input.dims()[b]),
        "the windows of {update} do not fit in {input}"
    );
    check_combiner(combine, inputs)?;
    Ok(inputs.iter().map(|&shape| shape.clone()).collect())
}
