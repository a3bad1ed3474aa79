//! Ops that combine or order elements with a computation.

use smallvec::smallvec;

use super::checks::{
    Shapes, all_agree, check_axes, check_rank, check_scalar, dimension, replace_dim,
};
use crate::error::Result;
use crate::tensor::{Dims, ElementType, Shape};
use crate::{Graph, Window, other_axes, pick};

fn scalars(operands: &[&Shape]) -> Vec<Shape> {
    operands.iter().map(|shape| Shape::scalar(shape.element_type())).collect()
}

fn check_signature(body: &Graph, parameters: &[Shape], results: &[Shape]) -> Result<()> {
    let main = body.main();
    let takes = body.shapes(&main.parameters);
    let gives = body.shapes(&main.results);
    require!(
        takes == parameters && gives == results,
        "expected a body of {parameters:?} -> {results:?}, found {takes:?} -> {gives:?}"
    );
    Ok(())
}

/// Checks a body that merges two tuples of the inputs' elements into one.
pub(super) fn check_combiner(body: &Graph, inputs: &[&Shape]) -> Result<()> {
    let elements = scalars(inputs);
    check_signature(body, &[&elements[..], &elements].concat(), &elements)
}

/// Checks a body that takes two elements of each input in turn.
fn check_comparator(body: &Graph, inputs: &[&Shape]) -> Result<()> {
    let pairs: Vec<_> = scalars(inputs).into_iter().flat_map(|s| [s.clone(), s]).collect();
    check_signature(body, &pairs, &[Shape::scalar(ElementType::Bool)])
}

/// The results of reducing inputs, which their initial values follow, to `dims` of the first.
fn reduction(
    operands: &[&Shape],
    body: &Graph,
    dims: impl FnOnce(&Shape) -> Result<Dims>,
) -> Result<Shapes> {
    require!(operands.len().is_multiple_of(2), "expected an initial value for each input");
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let dims = dims(all_agree(inputs, Shape::dims)?)?;
    for (input, initial) in inputs.iter().zip(initial) {
        check_scalar("an initial value", initial, input.element_type())?;
    }
    check_combiner(body, inputs)?;
    Ok(inputs.iter().map(|input| input.with_dims(&dims)).collect())
}

pub(super) fn reduce(operands: &[&Shape], axes: &[usize], body: &Graph) -> Result<Shapes> {
    reduction(operands, body, |input| {
        check_axes("dimensions", axes, input.rank())?;
        require!(axes.is_sorted(), "dimensions {axes:?} do not ascend");
        Ok(pick(input.dims(), &other_axes(input.rank(), &[axes])))
    })
}

/// How many places a window takes along each dimension.
pub(super) fn window_counts(dims: &[usize], window: &[Window]) -> Result<Dims> {
    let dilate = |size: usize, by: usize| match size {
        0 => Ok(0),
        _ => dimension(((size - 1) as i128).saturating_mul(by as i128).saturating_add(1)),
    };
    let count = |(&size, window): (&usize, &Window)| {
        require!(
            window.stride > 0 && window.dilation > 0 && window.base_dilation > 0,
            "strides and dilations must be positive"
        );
        let edges = i128::from(window.pad_low) + i128::from(window.pad_high);
        let padded = dimension((dilate(size, window.base_dilation)? as i128 + edges).max(0))?;
        let span = dilate(window.size, window.dilation)?;
        Ok(if padded == 0 || span > padded { 0 } else { (padded - span) / window.stride + 1 })
    };
    dims.iter().zip(window).map(count).collect()
}

fn windowed_dims(input: &Shape, window: &[Window]) -> Result<Dims> {
    check_rank("window dimensions", window.len(), input)?;
    require!(window.iter().all(|window| window.size > 0), "window dimensions must be positive");
    window_counts(input.dims(), window)
}

pub(super) fn reduce_window(
    operands: &[&Shape],
    window: &[Window],
    body: &Graph,
) -> Result<Shapes> {
    reduction(operands, body, |input| windowed_dims(input, window))
}

pub(super) fn select_and_scatter(
    [operand, source, initial]: [&Shape; 3],
    window: &[Window],
    select: &Graph,
    scatter: &Graph,
) -> Result<Shape> {
    let expected = operand.with_dims(windowed_dims(operand, window)?);
    require!(*source == expected, "expected a source of {expected}, found {source}");
    check_scalar("an initial value", initial, operand.element_type())?;
    check_comparator(select, &[operand])?;
    check_combiner(scatter, &[operand])?;
    Ok(operand.clone())
}

pub(super) fn sort(operands: &[&Shape], axis: usize, less: &Graph) -> Result<Shapes> {
    check_axes("dimension", &[axis], all_agree(operands, Shape::dims)?.rank())?;
    check_comparator(less, operands)?;
    Ok(operands.iter().map(|&shape| shape.clone()).collect())
}

pub(super) fn top_k(operand: &Shape, k: usize) -> Result<Shapes> {
    require!(!operand.element_type().is_complex(), "not defined for {operand}");
    require!(
        operand.dims().last().is_some_and(|&size| k <= size && i32::try_from(size).is_ok()),
        "cannot take {k} elements from the last dimension of {operand}"
    );
    let values = replace_dim(operand, operand.rank() - 1, k);
    let indices = values.with_element(ElementType::I32);
    Ok(smallvec![values, indices])
}
