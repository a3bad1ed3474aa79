//! Ops that move elements to places known at compile time.

use super::checks::{all_agree, check_axes, check_rank, check_scalar, dimension, replace_dim};
use crate::error::Result;
use crate::tensor::{Dims, Shape};
use crate::{Padding, other_axes, pick};

pub(super) fn broadcast(operand: &Shape, dims: &[usize], axes: &[usize]) -> Result<Shape> {
    let result = operand.with_dims(dims);
    check_rank("dimensions", axes.len(), operand)?;
    check_axes("dimensions", axes, dims.len())?;
    require!(
        operand.dims().iter().zip(axes).all(|(&size, &axis)| size == 1 || size == dims[axis]),
        "cannot broadcast {operand} to dimensions {axes:?} of {result}"
    );
    Ok(result)
}

pub(super) fn reshape(operand: &Shape, dims: &[usize]) -> Result<Shape> {
    let result = operand.with_dims(dims);
    require!(
        result.element_count() == operand.element_count(),
        "{operand} and {result} have different numbers of elements"
    );
    Ok(result)
}

pub(super) fn transpose(operand: &Shape, permutation: &[usize]) -> Result<Shape> {
    check_rank("dimensions", permutation.len(), operand)?;
    check_axes("permutation", permutation, operand.rank())?;
    Ok(operand.with_dims(pick(operand.dims(), permutation)))
}

pub(super) fn slice(
    operand: &Shape,
    starts: &[usize],
    limits: &[usize],
    strides: &[usize],
) -> Result<Shape> {
    check_rank("starts", starts.len(), operand)?;
    check_rank("limits", limits.len(), operand)?;
    check_rank("strides", strides.len(), operand)?;
    let mut dims = Dims::new();
    for (axis, &size) in operand.dims().iter().enumerate() {
        let start = starts[axis];
        let limit = limits[axis];
        let stride = strides[axis];
        require!(
            start <= limit && limit <= size && stride > 0,
            "{start}:{limit}:{stride} is not a range in dimension {axis} of {operand}"
        );
        dims.push((limit - start).div_ceil(stride));
    }
    Ok(operand.with_dims(dims))
}

pub(super) fn concatenate(operands: &[&Shape], axis: usize) -> Result<Shape> {
    let first = all_agree(operands, |shape| {
        let others = pick(shape.dims(), &other_axes(shape.rank(), &[&[axis]]));
        (shape.element_type(), shape.rank(), others)
    })?;
    check_axes("dimension", &[axis], first.rank())?;
    let size = dimension(operands.iter().map(|shape| shape.dims()[axis] as i128).sum())?;
    Ok(replace_dim(first, axis, size))
}

pub(super) fn pad([operand, value]: [&Shape; 2], padding: &[Padding]) -> Result<Shape> {
    check_scalar("a padding value", value, operand.element_type())?;
    check_rank("paddings", padding.len(), operand)?;
    let dims = operand.dims().iter().zip(padding).map(|(&size, padding)| {
        let gaps = size.saturating_sub(1) as i128 * padding.interior as i128;
        let spread = dimension(size as i128 + gaps)?;
        dimension(spread as i128 + i128::from(padding.low) + i128::from(padding.high))
    });
    Ok(operand.with_dims(dims.collect::<Result<Dims>>()?))
}
