//! A box within a row-major tensor, as runs of consecutive bytes.

use std::ops::Range;

use super::{Dims, row_major_strides};

/// The byte ranges that a box takes up in its tensor, in order. They are all of one length.
#[derive(Clone)]
pub(super) struct Cutout {
    first_byte: usize,
    run_bytes: usize,
    /// Along each dimension that runs follow each other in: their number, and their distance.
    counts: Dims,
    stride_bytes: Dims,
}

impl Cutout {
    /// The box of these `ranges`, which lie within `dims`.
    pub(super) fn new(dims: &[usize], ranges: &[Range<usize>], element_bytes: usize) -> Self {
        let mut stride_bytes = row_major_strides(dims);
        stride_bytes.iter_mut().for_each(|stride| *stride *= element_bytes);
        let starts = ranges.iter().zip(&stride_bytes).map(|(range, stride)| range.start * stride);
        let first_byte = starts.sum();

        // A run spans the last dimension that is cut, and all that are within it.
        let last_cut = (0..dims.len()).rfind(|&axis| ranges[axis].len() != dims[axis]).unwrap_or(0);
        let (outer, inner) = ranges.split_at(last_cut);
        let run_bytes = inner.iter().map(Range::len).product::<usize>() * element_bytes;
        stride_bytes.truncate(last_cut);
        Self { first_byte, run_bytes, counts: outer.iter().map(Range::len).collect(), stride_bytes }
    }

    pub(super) fn run_bytes(&self) -> usize {
        self.run_bytes
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let count = if self.run_bytes == 0 { 0 } else { self.counts.iter().product() };
        (0..count).map(|mut number| {
            let mut start = self.first_byte;
            for (count, stride) in self.counts.iter().zip(&self.stride_bytes).rev() {
                start += number % count * stride;
                number /= count;
            }
            start..start + self.run_bytes
        })
    }
}
