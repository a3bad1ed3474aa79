//! Fourier transforms, computed in `f64` one axis at a time.

use num_complex::Complex64;
use rustfft::{FftDirection, FftPlannerScalar};

use super::Scalar;
use super::storage::{Elements, Offsets, OutputBytes, scratch};
use crate::error::Result;
use crate::tensor::Dims;
use crate::{FftKind, other_axes};

pub(super) fn fft(
    operand: Elements,
    kind: FftKind,
    lengths: &[usize],
    output: &mut OutputBytes,
) -> Result<()> {
    let inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
    let count = operand.shape.element_count();
    let mut signal = Samples {
        dims: operand.dims().into(),
        values: scratch((0..count).map(|offset| operand.get(offset).complex()))?,
    };
    let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
    let mut axes: Vec<_> = (0..signal.dims.len()).rev().zip(lengths.iter().rev()).collect();
    if inverse {
        // The halved last axis is Hermitian only once the others are back in the signal's domain.
        axes.reverse();
    }
    for (axis, &length) in axes {
        signal = signal.transform(axis, length, output.dims()[axis], direction)?;
    }
    let scale = if inverse { lengths.iter().product::<usize>() as f64 } else { 1.0 };
    for (offset, value) in signal.values.into_iter().enumerate() {
        output.set(offset, Scalar::Complex(value.unscale(scale)));
    }
    Ok(())
}

struct Samples {
    dims: Dims,
    values: Vec<Complex64>,
}

impl Samples {
    /// Transforms each line along `axis`, mirroring it first if it is shorter than `length`, and
    /// keeps the first `kept` results.
    fn transform(
        &self,
        axis: usize,
        length: usize,
        kept: usize,
        direction: FftDirection,
    ) -> Result<Self> {
        let zeros = |count: usize| scratch((0..count).map(|_| Complex64::ZERO));
        let mut dims = self.dims.clone();
        dims[axis] = kept;
        let mut values = zeros(dims.iter().product())?;
        let mut line = zeros(length)?;
        let plan = FftPlannerScalar::new().plan_fft(length, direction);
        let mut work = zeros(plan.get_inplace_scratch_len())?;
        let others = other_axes(dims.len(), &[&[axis]]);
        let stride: usize = dims[axis + 1..].iter().product();
        for (from, to) in Offsets::along(&self.dims, &others).zip(Offsets::along(&dims, &others)) {
            for (i, slot) in line.iter_mut().enumerate() {
                *slot = match i < self.dims[axis] {
                    true => self.values[from + i * stride],
                    false => self.values[from + (length - i) * stride].conj(),
                };
            }
            plan.process_with_scratch(&mut line, &mut work);
            for (i, &value) in line[..kept].iter().enumerate() {
                values[to + i * stride] = value;
            }
        }
        Ok(Self { dims, values })
    }
}
