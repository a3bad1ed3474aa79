//! Reading, writing and walking over tensors of any element type.
//!
//! Offsets and strides count elements. They wrap, so that a stride can be negative.

use std::sync::Arc;

use super::Scalar;
use crate::error::{Result, err};
use crate::pick;
use crate::tensor::{Dims, ElementType, Literal, Shape, row_major_strides};

/// An operand.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub shape: &'a Shape,
    pub bytes: &'a [u8],
}

impl<'a> Elements<'a> {
    pub(super) fn of(literal: &'a Literal) -> Self {
        Self { shape: literal.shape(), bytes: literal.as_bytes() }
    }

    pub(super) fn element(self) -> ElementType {
        self.shape.element_type()
    }

    pub(super) fn dims(self) -> &'a [usize] {
        self.shape.dims()
    }

    pub(super) fn strides(self) -> Dims {
        row_major_strides(self.dims())
    }

    #[inline]
    pub(super) fn get(self, offset: usize) -> Scalar {
        Scalar::load(self.element(), self.bytes, offset)
    }
}

/// The memory of a result that becomes a literal.
pub(super) struct LiteralStore {
    shape: Shape,
    words: Vec<u64>,
}

impl LiteralStore {
    pub(super) fn zeros(shape: &Shape) -> Result<Self> {
        let bytes = shape.size_bytes();
        let words = bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(size_of::<u64>()))
            .map_err(|()| err!(OutOfMemory, "no host memory for {shape} ({bytes} bytes)"))?;
        Ok(Self { shape: shape.clone(), words })
    }

    pub(super) fn output(&mut self) -> OutputBytes<'_> {
        let bytes = &mut bytemuck::cast_slice_mut(&mut self.words)[..self.shape.size_bytes()];
        OutputBytes::new(&self.shape, bytes)
    }

    pub(super) fn finish(self) -> Result<Literal> {
        Literal::from_owner(self.shape.clone(), Arc::new(self))
    }
}

impl AsRef<[u8]> for LiteralStore {
    fn as_ref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.shape.size_bytes()]
    }
}

/// A result that is being computed.
pub(super) struct OutputBytes<'a> {
    pub shape: &'a Shape,
    bytes: &'a mut [u8],
}

impl<'a> OutputBytes<'a> {
    pub(super) fn new(shape: &'a Shape, bytes: &'a mut [u8]) -> Self {
        Self { shape, bytes }
    }

    pub(super) fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    pub(super) fn strides(&self) -> Dims {
        row_major_strides(self.dims())
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    pub(super) fn get(&self, offset: usize) -> Scalar {
        Scalar::load(self.shape.element_type(), self.bytes, offset)
    }

    #[inline]
    pub(super) fn set(&mut self, offset: usize, value: Scalar) {
        value.store(self.shape.element_type(), self.bytes, offset);
    }

    /// Copies `count` adjacent elements of `source`.
    #[inline]
    pub(super) fn copy(&mut self, to: usize, source: Elements, from: usize, count: usize) {
        let width = source.element().size_bytes();
        self.bytes[to * width..][..count * width]
            .copy_from_slice(&source.bytes[from * width..][..count * width]);
    }
}

/// Collects working data, failing rather than aborting if there is no memory for it.
pub(super) fn scratch<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(items.len())
        .map_err(|_| err!(OutOfMemory, "no host memory for {} working values", items.len()))?;
    all.extend(items);
    Ok(all)
}

pub(super) fn offset_of(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).fold(0, |sum, (i, stride)| sum.wrapping_add(i.wrapping_mul(*stride)))
}

/// The offsets of a strided block's elements, in row-major order.
pub(super) struct Offsets {
    dims: Dims,
    strides: Dims,
    index: Dims,
    offset: usize,
    remaining: usize,
}

impl Offsets {
    pub(super) fn new(dims: &[usize], strides: &[usize]) -> Self {
        Self {
            dims: dims.into(),
            strides: strides.into(),
            index: Dims::from_elem(0, dims.len()),
            offset: 0,
            remaining: dims.iter().product(),
        }
    }

    /// The walk along some axes of a dense array.
    pub(super) fn along(dims: &[usize], axes: &[usize]) -> Self {
        Self::new(&pick(dims, axes), &pick(&row_major_strides(dims), axes))
    }

    /// Starts again, with the first element at `offset`.
    pub(super) fn restart(&mut self, offset: usize) -> &mut Self {
        self.index.fill(0);
        self.offset = offset;
        self.remaining = self.dims.iter().product();
        self
    }
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.offset;
        for ((index, &dim), &stride) in
            self.index.iter_mut().zip(&self.dims).zip(&self.strides).rev()
        {
            *index += 1;
            self.offset = self.offset.wrapping_add(stride);
            if *index < dim {
                break;
            }
            *index = 0;
            self.offset = self.offset.wrapping_sub(dim.wrapping_mul(stride));
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets {}

/// Copies strided blocks of one size, in runs as long as both layouts allow.
pub(super) struct BlockCopy {
    to: Offsets,
    from: Offsets,
    run: usize,
}

impl BlockCopy {
    pub(super) fn new(mut dims: &[usize], to_strides: &[usize], from_strides: &[usize]) -> Self {
        let mut run = 1;
        while let [outer @ .., size] = dims
            && *size > 0
            && (*size == 1 || (to_strides[outer.len()] == run && from_strides[outer.len()] == run))
        {
            run *= size;
            dims = outer;
        }
        let walk = |strides: &[usize]| Offsets::new(dims, &strides[..dims.len()]);
        Self { to: walk(to_strides), from: walk(from_strides), run }
    }

    pub(super) fn copy(
        &mut self,
        output: &mut OutputBytes,
        to: usize,
        source: Elements,
        from: usize,
    ) {
        for (to, from) in self.to.restart(to).zip(self.from.restart(from)) {
            output.copy(to, source, from, self.run);
        }
    }
}
