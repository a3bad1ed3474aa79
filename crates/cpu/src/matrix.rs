//! Strided matrices in memory, and copying them as `f32`.

use std::ops::Range;

use half::{bf16, f16};
use hlostream_ir::tensor::ElementType;

use super::address::Address;
use super::context::chunks;
use super::copy::{Grid, copy_grid};
use super::isa::{Isa, Level, vectorized, with_isa};

#[derive(Clone, Copy)]
pub(crate) struct MatrixView {
    pub grid: Grid,
    pub element: ElementType,
    pub dims: [usize; 2],
}

impl MatrixView {
    /// Rows of `f32` that start `stride` elements apart.
    pub(crate) fn rows(address: Address, dims: [usize; 2], stride: usize) -> Self {
        Self {
            grid: Grid { address, strides: [stride as isize, 1] },
            element: ElementType::F32,
            dims,
        }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { grid: self.grid.transposed(), dims: [self.dims[1], self.dims[0]], ..self }
    }

    pub(crate) fn moved(mut self, elements: isize) -> Self {
        self.grid.address = self.grid.address.at(elements, self.element.size_bytes());
        self
    }

    #[inline]
    pub(crate) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let grid = self.grid.at(rows.start, columns.start, self.element.size_bytes());
        Self { grid, dims: [rows.len(), columns.len()], ..self }
    }

    /// Copies this matrix to an `f32` one of its dimensions.
    ///
    /// # Safety
    /// Both must be valid, and must not overlap.
    pub(crate) unsafe fn copy_to(self, level: Level, to: Self) {
        // SAFETY: each arm reads the type that the matrix has, within its dimensions, and `level`
        // proves the instructions.
        unsafe {
            match self.element {
                _ if to.grid.strides[0] == 1 && to.grid.strides[1] != 1 => {
                    self.transposed().copy_to(level, to.transposed())
                }
                ElementType::Bf16 => with_isa!(level, I => widen::<I, bf16>(level, self, to)),
                ElementType::F16 => with_isa!(level, I => widen::<I, f16>(level, self, to)),
                _ => copy_grid(level, 4, self.grid, to.grid, self.dims),
            }
        }
    }
}

/// A type in which operands of an `f32` product may be stored.
pub(crate) trait Stored: Copy + 'static {
    fn widen(self) -> f32;

    /// # Safety
    /// A vector's worth of elements must be readable.
    #[inline(always)]
    unsafe fn load<I: Isa>(from: *const Self) -> I::f32s {
        let mut vector: I::f32s = bytemuck::Zeroable::zeroed();
        let lanes = std::ptr::from_mut(&mut vector).cast::<f32>();
        for lane in 0..I::LANES {
            // SAFETY: the lane is one of a vector's, both in `from` and in `vector`.
            unsafe { lanes.add(lane).write(from.add(lane).read().widen()) };
        }
        vector
    }
}

impl Stored for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    unsafe fn load<I: Isa>(from: *const Self) -> I::f32s {
        // SAFETY: a vector's worth is readable, and need not be aligned.
        unsafe { from.cast::<I::f32s>().read_unaligned() }
    }
}

impl Stored for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

impl Stored for f16 {
    /// Without branches, so that loops of it are vectorised.
    #[inline(always)]
    fn widen(self) -> f32 {
        const LEAST_SUBNORMAL: f32 = 1.0 / (1 << 24) as f32;
        /// The difference between the two types' exponent biases, in place in an `f32`.
        const REBIAS: u32 = (127 - 15) << 23;
        let size = u32::from(self.to_bits() & 0x7fff);
        let rebias = if size >= 0x7c00 { 2 * REBIAS } else { REBIAS };
        let subnormal = size as i32 as f32 * LEAST_SUBNORMAL;
        let magnitude = if size < 0x400 { subnormal.to_bits() } else { (size << 13) + rebias };
        f32::from_bits(magnitude | u32::from(self.to_bits() & 0x8000) << 16)
    }
}

/// Evaluates an expression with a type name standing for the [`Stored`] type of an element type.
macro_rules! with_stored {
    ($element:expr, $stored:ident => $body:expr) => {
        match $element {
            hlostream_ir::tensor::ElementType::Bf16 => {
                type $stored = half::bf16;
                $body
            }
            hlostream_ir::tensor::ElementType::F16 => {
                type $stored = half::f16;
                $body
            }
            _ => {
                type $stored = f32;
                $body
            }
        }
    };
}

pub(crate) use with_stored;

/// # Safety
/// As for [`MatrixView::copy_to`], with a `from` of type `T`. `I` must be the instructions of `level`.
unsafe fn widen<I: Isa, T: Stored>(level: Level, from: MatrixView, to: MatrixView) {
    const BLOCK: usize = 64;
    let [rows, columns] = from.dims;
    let strides = [from.grid.strides[1], to.grid.strides[1]];
    // SAFETY: every row and column is within both matrices, and a block fits in its buffer.
    unsafe {
        if from.grid.strides[0] == 1 && strides[0] != 1 {
            // Widen along the grain of memory, then transpose within the cache.
            let mut buffer = std::mem::MaybeUninit::<[f32; BLOCK * BLOCK]>::uninit();
            for down in chunks(0..rows, BLOCK) {
                for across in chunks(0..columns, BLOCK) {
                    let block = MatrixView::rows(
                        Address::of(buffer.as_mut_ptr()),
                        [across.len(), down.len()],
                        BLOCK,
                    );
                    widen::<I, T>(
                        level,
                        from.part(down.clone(), across.clone()).transposed(),
                        block,
                    );
                    block.transposed().copy_to(level, to.part(down.clone(), across));
                }
            }
            return;
        }
        vectorized!(
            I,
            for row in 0..rows {
                let source = from.grid.at(row, 0, size_of::<T>()).address.get::<T>();
                let target = to.grid.at(row, 0, 4).address.get::<f32>();
                let whole = if strides == [1, 1] { columns / I::LANES * I::LANES } else { 0 };
                for column in (0..whole).step_by(I::LANES) {
                    target
                        .add(column)
                        .cast::<I::f32s>()
                        .write_unaligned(T::load::<I>(source.add(column)));
                }
                for column in whole as isize..columns as isize {
                    target
                        .offset(column * strides[1])
                        .write(source.offset(column * strides[0]).read().widen());
                }
            }
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_is_widened_exactly() {
        for half in (0..=u16::MAX).map(f16::from_bits) {
            let got = half.widen();
            let want = half.to_f32();
            assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(), "{half}");
        }
    }
}
