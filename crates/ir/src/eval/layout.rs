//! Ops that move elements to places known at compile time.

use super::storage::{BlockCopy, Elements, Offsets, OutputBytes, offset_of};
use super::{Scalar, arithmetic};
use crate::tensor::{Dims, ElementType};
use crate::{Padding, pick};

/// Fills `output` with a strided view of `source`.
pub(super) fn read_view(
    source: Elements,
    offset: usize,
    strides: &[usize],
    output: &mut OutputBytes,
) {
    BlockCopy::new(output.dims(), &output.strides(), strides).copy(output, 0, source, offset);
}

pub(super) fn iota(axis: usize, output: &mut OutputBytes) {
    let element = output.shape.element_type();
    let steps: Dims = (0..output.dims().len()).map(|other| usize::from(other == axis)).collect();
    for (offset, index) in Offsets::new(output.dims(), &steps).enumerate() {
        output
            .set(offset, arithmetic::convert(Scalar::Int(index as i64), ElementType::I64, element));
    }
}

pub(super) fn broadcast(source: Elements, axes: &[usize], output: &mut OutputBytes) {
    let mut strides = Dims::from_elem(0, output.dims().len());
    for ((&axis, &size), stride) in axes.iter().zip(source.dims()).zip(source.strides()) {
        strides[axis] = if size == 1 { 0 } else { stride };
    }
    read_view(source, 0, &strides, output);
}

pub(super) fn transpose(source: Elements, permutation: &[usize], output: &mut OutputBytes) {
    read_view(source, 0, &pick(&source.strides(), permutation), output);
}

pub(super) fn slice(source: Elements, starts: &[usize], steps: &[usize], output: &mut OutputBytes) {
    let dense = source.strides();
    let strides: Dims = dense.iter().zip(steps).map(|(a, &b)| a.wrapping_mul(b)).collect();
    read_view(source, offset_of(starts, &dense), &strides, output);
}

pub(super) fn reverse(source: Elements, axes: &[usize], output: &mut OutputBytes) {
    let mut offset = 0;
    let mut strides = source.strides();
    for &axis in axes {
        offset += (source.dims()[axis] - 1) * strides[axis];
        strides[axis] = strides[axis].wrapping_neg();
    }
    read_view(source, offset, &strides, output);
}

pub(super) fn concatenate(sources: &[Elements], axis: usize, output: &mut OutputBytes) {
    let mut offset = 0;
    let strides = output.strides();
    for &source in sources {
        BlockCopy::new(source.dims(), &strides, &source.strides()).copy(output, offset, source, 0);
        offset += source.dims()[axis] * strides[axis];
    }
}

pub(super) fn pad(
    source: Elements,
    value: Elements,
    padding: &[Padding],
    output: &mut OutputBytes,
) {
    broadcast(value, &[], output);
    let mut to_strides = output.strides();
    let from_strides = source.strides();
    let mut to = 0;
    let mut from = 0;
    let mut kept = Dims::new();
    for (axis, padding) in padding.iter().enumerate() {
        let low = i128::from(padding.low);
        let step = padding.interior as i128 + 1;
        // How many of the source's elements land before `position`.
        let before = |position: i128| {
            (position - low + step - 1).div_euclid(step).clamp(0, source.dims()[axis] as i128)
        };
        let first = before(0);
        let end = before(output.dims()[axis] as i128);
        if first == end {
            return;
        }
        kept.push((end - first) as usize);
        from += first as usize * from_strides[axis];
        to += (low + first * step) as usize * to_strides[axis];
        to_strides[axis] = to_strides[axis].wrapping_mul(step as usize);
    }
    BlockCopy::new(&kept, &to_strides, &from_strides).copy(output, to, source, from);
}
