//! Matrix products and convolution, accumulated at full width and rounded once.

use std::num::Wrapping;
use std::ops::{AddAssign, Mul};

use num_complex::Complex64;
use num_traits::Zero;

use super::Scalar;
use super::storage::{Elements, Offsets, OutputBytes, scratch};
use super::window::Sliding;
use crate::error::Result;
use crate::{ConvolutionSpec, DotAxes, other_axes, pick};

/// One of the three kinds of [`Scalar`], unwrapped for an inner loop.
pub(super) trait Wide: Copy + Zero + AddAssign + Mul<Output = Self> {
    fn unwrap(scalar: Scalar) -> Self;
    fn wrap(self) -> Scalar;
}

impl Wide for Wrapping<i64> {
    fn unwrap(scalar: Scalar) -> Self {
        Wrapping(scalar.int())
    }

    fn wrap(self) -> Scalar {
        Scalar::Int(self.0)
    }
}

impl Wide for f64 {
    fn unwrap(scalar: Scalar) -> Self {
        scalar.float()
    }

    fn wrap(self) -> Scalar {
        Scalar::Float(self)
    }
}

impl Wide for Complex64 {
    fn unwrap(scalar: Scalar) -> Self {
        scalar.complex()
    }

    fn wrap(self) -> Scalar {
        Scalar::Complex(self)
    }
}

/// Calls the instance of a generic function that suits two operands, unless one is empty.
macro_rules! by_kind {
    ($function:ident($lhs:ident, $rhs:ident, $($rest:ident),+)) => {
        match ($lhs.bytes.is_empty() || $rhs.bytes.is_empty(), $lhs.element()) {
            (true, _) => Ok(()),
            (_, element) if element.is_complex() => $function::<Complex64>($lhs, $rhs, $($rest),+),
            (_, element) if element.is_float() => $function::<f64>($lhs, $rhs, $($rest),+),
            _ => $function::<Wrapping<i64>>($lhs, $rhs, $($rest),+),
        }
    };
}

pub(super) fn dot(
    lhs: Elements,
    rhs: Elements,
    axes: &DotAxes,
    output: &mut OutputBytes,
) -> Result<()> {
    by_kind!(wide_dot(lhs, rhs, axes, output))
}

pub(super) fn convolution(
    input: Elements,
    kernel: Elements,
    spec: &ConvolutionSpec,
    output: &mut OutputBytes,
) -> Result<()> {
    by_kind!(wide_convolution(input, kernel, spec, output))
}

/// The elements, with the axes in the order given.
fn widen<T: Wide>(operand: Elements, axes: &[usize]) -> Result<Vec<T>> {
    scratch(Offsets::along(operand.dims(), axes).map(|offset| T::unwrap(operand.get(offset))))
}

/// The sums for one row of a result. Terms are gathered a block at a time, so that the error of a
/// long sum stays near that of a short one.
struct Sums<T> {
    earlier: Vec<T>,
    recent: Vec<T>,
    recent_terms: usize,
}

impl<T: Wide> Sums<T> {
    const BLOCK_TERMS: usize = 1024;

    fn new(length: usize) -> Result<Self> {
        let zeros = || scratch((0..length).map(|_| T::zero()));
        Ok(Self { earlier: zeros()?, recent: zeros()?, recent_terms: 0 })
    }

    /// Adds a multiple of `values` to the sums from `first` on.
    fn add_scaled(&mut self, first: usize, scale: T, values: &[T]) {
        for (sum, &value) in self.recent[first..].iter_mut().zip(values) {
            *sum += scale * value;
        }
        self.recent_terms += 1;
        if self.recent_terms == Self::BLOCK_TERMS {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        for (earlier, recent) in self.earlier.iter_mut().zip(&mut self.recent) {
            *earlier += std::mem::replace(recent, T::zero());
        }
        self.recent_terms = 0;
    }

    /// Writes row `row` of `output`, and starts afresh.
    fn flush(&mut self, output: &mut OutputBytes, row: usize) {
        self.end_block();
        let start = row * self.earlier.len();
        for (i, sum) in self.earlier.iter_mut().enumerate() {
            output.set(start + i, std::mem::replace(sum, T::zero()).wrap());
        }
    }
}

fn wide_dot<T: Wide>(
    lhs: Elements,
    rhs: Elements,
    axes: &DotAxes,
    output: &mut OutputBytes,
) -> Result<()> {
    let DotAxes { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = axes;
    let rows = other_axes(lhs.dims().len(), &[lhs_batch, lhs_contracting]);
    let columns = other_axes(rhs.dims().len(), &[rhs_batch, rhs_contracting]);
    let count = |operand: Elements, axes| pick(operand.dims(), axes).iter().product::<usize>();
    let m = count(lhs, &rows);
    let k = count(lhs, lhs_contracting);
    let n = count(rhs, &columns);
    let a = widen::<T>(lhs, &[&lhs_batch[..], &rows, lhs_contracting].concat())?;
    let b = widen::<T>(rhs, &[&rhs_batch[..], rhs_contracting, &columns].concat())?;
    let mut sums = Sums::new(n)?;
    for (row, scales) in a.chunks_exact(k).enumerate() {
        for (&scale, values) in scales.iter().zip(b[row / m * k * n..].chunks_exact(n)) {
            sums.add_scaled(0, scale, values);
        }
        sums.flush(output, row);
    }
    Ok(())
}

fn wide_convolution<T: Wide>(
    input: Elements,
    kernel: Elements,
    spec: &ConvolutionSpec,
    output: &mut OutputBytes,
) -> Result<()> {
    let rank = input.dims().len();
    let all = other_axes(rank, &[]);
    let pixels = widen::<T>(input, &all)?;
    let weights = widen::<T>(kernel, &all)?;
    let features = input.dims()[rank - 1];
    let outputs = output.dims()[rank - 1];
    let group_inputs = features / spec.feature_groups;
    let group_outputs = outputs / spec.feature_groups;
    let places: usize = output.dims()[1..rank - 1].iter().product();
    let sliding = Sliding::new(&input.dims()[1..], &spec.window, &output.dims()[1..]);
    let mut sums = Sums::new(outputs)?;
    for (batch, image) in pixels.chunks_exact(pixels.len() / input.dims()[0]).enumerate() {
        for place in 0..places {
            sliding.visit(place, &mut |pixel, tap| {
                for (feature, &scale) in image[pixel * features..][..features].iter().enumerate() {
                    let row = &weights[(tap * group_inputs + feature % group_inputs) * outputs..];
                    let first = feature / group_inputs * group_outputs;
                    sums.add_scaled(first, scale, &row[first..][..group_outputs]);
                }
                Ok(())
            })?;
            sums.flush(output, batch * places + place);
        }
    }
    Ok(())
}
