//! Checks that the rules of many ops share.

use smallvec::SmallVec;

use crate::error::{Result, err};
use crate::tensor::{Dims, ElementType, Shape};

pub(super) type Shapes = SmallVec<[Shape; 1]>;

pub(super) fn exactly<'a, const N: usize>(operands: &[&'a Shape]) -> Result<[&'a Shape; N]> {
    operands
        .try_into()
        .map_err(|_| err!(InvalidProgram, "expected {N} operands, found {}", operands.len()))
}

/// The first of some operands whose `key`s are all equal.
pub(super) fn all_agree<'a, K: PartialEq>(
    operands: &[&'a Shape],
    key: impl Fn(&'a Shape) -> K,
) -> Result<&'a Shape> {
    let first = *operands.first().ok_or_else(|| err!(InvalidProgram, "expected an operand"))?;
    for other in &operands[1..] {
        require!(key(first) == key(other), "operands differ: {first} and {other}");
    }
    Ok(first)
}

pub(super) fn all_same<'a>(operands: &[&'a Shape]) -> Result<&'a Shape> {
    all_agree(operands, |shape| shape)
}

/// Checks that `axes` are distinct and below `rank`.
pub(super) fn check_axes(what: &str, axes: &[usize], rank: usize) -> Result<()> {
    for (position, axis) in axes.iter().enumerate() {
        require!(*axis < rank, "{what} {axes:?}: {axis} is out of range for rank {rank}");
        require!(!axes[..position].contains(axis), "{what} {axes:?}: {axis} is repeated");
    }
    Ok(())
}

/// Checks that a list has an entry for each dimension of `shape`.
pub(super) fn check_rank(what: &str, length: usize, shape: &Shape) -> Result<()> {
    require!(
        length == shape.rank(),
        "expected {} {what} for {shape}, found {length}",
        shape.rank()
    );
    Ok(())
}

pub(super) fn check_scalar(what: &str, found: &Shape, element: ElementType) -> Result<()> {
    let expected = Shape::scalar(element);
    require!(*found == expected, "expected {what} of {expected}, found {found}");
    Ok(())
}

/// A size that was computed in wide arithmetic.
pub(super) fn dimension(size: i128) -> Result<usize> {
    require!(size >= 0, "a dimension would have the negative size {size}");
    isize::try_from(size)
        .map(isize::cast_unsigned)
        .map_err(|_| err!(LimitExceeded, "a dimension of {size} overflows"))
}

pub(super) fn replace_dim(shape: &Shape, axis: usize, size: usize) -> Shape {
    let mut dims = Dims::from_slice(shape.dims());
    dims[axis] = size;
    shape.with_dims(dims)
}
