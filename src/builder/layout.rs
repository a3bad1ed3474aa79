//! Operations that rearrange elements.

use super::axes::{axis_below, common_dims};
use super::index::saturate;
use super::{Axes, Builder, Operand, Value};
use crate::error::{Result, ensure, err};
use crate::ir::{Op, Padding, other_axes, pick};
use crate::tensor::{Dims, Shape};

/// Shapes.
impl Value {
    /// The same elements with other dimensions, of any integer type. One may be -1, for whatever
    /// size is left.
    #[track_caller]
    pub fn reshape<D: Copy + TryInto<isize>>(&self, dims: impl AsRef<[D]>) -> Value {
        let dims = Vec::from_iter(dims.as_ref().iter().map(|&dim| saturate(dim)));
        self.compose(|| Ok(self.with_dims(&complete(&dims, self.shape()?)?)))
    }

    #[track_caller]
    pub(super) fn with_dims(&self, dims: &[usize]) -> Value {
        self.lower(|graph, id| graph.reshape(id, dims))
    }

    /// All the elements as a vector.
    #[track_caller]
    pub fn flatten(&self) -> Value {
        self.compose(|| Ok(self.with_dims(&[self.shape()?.element_count()])))
    }

    /// Adds an axis of size 1, which is `axis` of the result.
    #[track_caller]
    pub fn expand_dims(&self, axis: isize) -> Value {
        self.compose(|| {
            let mut dims = Dims::from_slice(self.dims()?);
            dims.insert(axis_below(axis, dims.len() + 1, "the result")?, 1);
            Ok(self.with_dims(&dims))
        })
    }

    /// Removes `axes`, which have size 1. With `..`, it removes all that do.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Into<Axes>) -> Value {
        let axes = axes.into();
        self.compose(|| {
            let shape = self.shape()?;
            let dims = self.dims()?;
            let mut removed = axes.resolve(shape)?;
            removed.retain(|axis| !axes.is_all() || dims[*axis] == 1);
            let single = removed.iter().all(|&axis| dims[axis] == 1);
            ensure!(single, InvalidProgram, "squeeze: axes {removed:?} of {shape} are not size 1");
            Ok(self.with_dims(&pick(dims, &other_axes(dims.len(), &[&removed]))))
        })
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this.
    #[track_caller]
    pub fn transpose(&self, axes: impl AsRef<[isize]>) -> Value {
        let axes = axes.as_ref().iter().map(|&axis| self.axis(axis)).collect::<Result<Dims>>();
        self.compose(|| Ok(self.permuted(&axes?)))
    }

    #[track_caller]
    pub(super) fn permuted(&self, permutation: &[usize]) -> Value {
        self.lower(|graph, id| graph.transpose(id, permutation))
    }

    /// Reverses the order of the axes, like NumPy's `T`.
    #[track_caller]
    pub fn t(&self) -> Value {
        self.compose(|| Ok(self.permuted(&Dims::from_iter((0..self.shape()?.rank()).rev()))))
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn swap_axes(&self, a: isize, b: isize) -> Value {
        self.compose(|| {
            let mut permutation = Dims::from_iter(0..self.shape()?.rank());
            permutation.swap(self.axis(a)?, self.axis(b)?);
            Ok(self.permuted(&permutation))
        })
    }

    /// Repeats this along new leading axes and along those of size 1, to have `dims`.
    #[track_caller]
    pub fn broadcast_to(&self, dims: impl AsRef<[usize]>) -> Value {
        let dims = dims.as_ref();
        self.lower(|graph, id| {
            let shape = graph.shape(id);
            let fits = common_dims(shape.dims(), dims).is_some_and(|common| *common == *dims);
            ensure!(fits, InvalidProgram, "cannot broadcast {shape} to {dims:?}");
            let axes = Dims::from_iter(dims.len() - shape.rank()..dims.len());
            graph.broadcast(id, dims, &axes)
        })
    }

    /// Reverses the order of the elements along `axes`.
    #[track_caller]
    pub fn flip(&self, axes: impl Into<Axes>) -> Value {
        let axes = axes.into();
        self.compose(|| Ok(self.op(Op::Reverse { axes: axes.resolve(self.shape()?)? })))
    }

    /// Puts copies of the scalar `value` before and after each axis, as many as its pair in
    /// `widths` says. A negative width removes elements.
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[(i64, i64)]>, value: impl Into<Operand>) -> Value {
        let padding = widths.as_ref().iter().map(|&(low, high)| Padding { low, high, interior: 0 });
        self.builder().op(Op::Pad(padding.collect()), &[self.clone(), self.like(value)])
    }

    /// Zeros of `dims`, in which this lies from `starts` on, `strides` apart: a slice in reverse.
    pub(super) fn embed(&self, dims: &[usize], starts: &[usize], strides: &[usize]) -> Value {
        self.compose(|| {
            let padding = self.dims()?.iter().enumerate().map(|(axis, &count)| {
                let interior = if count > 1 { strides[axis] - 1 } else { 0 };
                let end = starts[axis] + count + count.saturating_sub(1) * interior;
                Padding { low: starts[axis] as i64, high: (dims[axis] - end) as i64, interior }
            });
            Ok(self.builder().op(Op::Pad(padding.collect()), &[self.clone(), self.like(0)]))
        })
    }
}

/// `wanted`, with its -1 worked out from the size of `shape`.
fn complete(wanted: &[isize], shape: &Shape) -> Result<Dims> {
    let mut dims = Dims::from_iter(wanted.iter().filter_map(|&dim| dim.try_into().ok()));
    let known = shape.with_dims(&dims).element_count();
    if let Some(position) = wanted.iter().position(|&dim| dim == -1)
        && let Some(rest) = shape.element_count().checked_div(known)
    {
        dims.insert(position.min(dims.len()), rest);
    }
    let fits = shape.with_dims(&dims).element_count() == shape.element_count();
    ensure!(
        fits && dims.len() == wanted.len(),
        InvalidProgram,
        "cannot reshape {shape} to {wanted:?}"
    );
    Ok(dims)
}

impl Builder {
    /// Joins tensors along an axis that they have.
    #[track_caller]
    pub fn concatenate(&self, tensors: &[Value], axis: isize) -> Value {
        self.compose(|| {
            let first = tensors.first().ok_or_else(|| err!(InvalidProgram, "nothing to join"))?;
            Ok(self.op(Op::Concatenate { axis: first.axis(axis)? }, tensors))
        })
    }

    /// Joins tensors of one shape along a new axis.
    #[track_caller]
    pub fn stack(&self, tensors: &[Value], axis: isize) -> Value {
        self.pinned(|| {
            self.concatenate(&Vec::from_iter(tensors.iter().map(|t| t.expand_dims(axis))), axis)
        })
    }
}
