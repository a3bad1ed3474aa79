//! Asks for the cache lines of a matrix one by one, while the one before it is being multiplied.

use crate::isa::{LINE_BYTES, prefetch};
use crate::matrix::MatrixView;

/// A place among runs of memory that are equally far apart. Any addresses will do.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    next: usize,
    run_end: usize,
    run_bytes: usize,
    stride_bytes: isize,
    /// How many there were at first.
    count: usize,
}

impl Lines {
    pub(super) const NONE: Self =
        Self { next: 0, run_end: 0, run_bytes: 0, stride_bytes: 0, count: 0 };

    pub(super) fn of(matrix: MatrixView) -> Self {
        let is_by_rows = |matrix: &MatrixView| matrix.grid.strides[1] == 1;
        let Some(matrix) = [matrix, matrix.transposed()].into_iter().find(is_by_rows) else {
            return Self::NONE;
        };
        let size = matrix.element.size_bytes();
        let start = matrix.grid.address.0;
        let next = start - start % LINE_BYTES;
        let run_bytes = start - next + matrix.dims[1] * size;
        Self {
            next,
            run_end: next.wrapping_add(run_bytes),
            run_bytes,
            stride_bytes: matrix.grid.strides[0] * size as isize,
            count: matrix.dims[0] * run_bytes.div_ceil(LINE_BYTES),
        }
    }

    #[inline(always)]
    pub(super) fn fetch(&mut self) {
        prefetch(std::ptr::without_provenance::<u8>(self.next));
        self.next = self.next.wrapping_add(LINE_BYTES);
        if self.next >= self.run_end {
            self.run_end = self.run_end.wrapping_add_signed(self.stride_bytes);
            self.next = self.run_end.wrapping_sub(self.run_bytes);
        }
    }
}

/// Spreads the asking for a block's lines evenly over the tiles of the block before it.
pub(super) struct NextBlock {
    pub lines: Lines,
    /// Each tile's share of the lines, and how many the tiles so far have left undone.
    share: isize,
    owed: isize,
}

impl NextBlock {
    pub(super) fn new(lines: Lines, tiles: usize) -> Self {
        Self { lines, share: lines.count.div_ceil(tiles.max(1)) as isize, owed: 0 }
    }

    /// Whether the next tile is to ask for a line in each of its `turns`.
    pub(super) fn is_due(&mut self, turns: usize) -> bool {
        self.owed += self.share;
        let is_due = self.owed > 0;
        if is_due {
            self.owed -= turns as isize;
        }
        is_due
    }
}
