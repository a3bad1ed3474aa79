//! What one attention reads and writes.

use std::ops::Range;

use hlostream_compile::view::{Layout, View};
use hlostream_ir::Attention;

use super::super::address::Address;
use super::super::context::chunks;
use super::super::copy::Grid;
use super::super::isa::Level;
use super::super::matrix::MatrixView;
use super::super::product::Grouped;
use super::shaping::Shaping;
use super::softmax::Masks;

pub(crate) struct Attender {
    pub level: Level,
    /// For both products, if they are of `bf16` and the processor multiplies that. The queries then
    /// stay in `bf16`, and the weights are rounded to it.
    pub halves: Option<Grouped>,
    pub shaping: Option<Shaping>,
    pub scale: f32,
    pub views: [View; Attention::VIEWS],
    /// For each view, the positions of its rows.
    pub rows: [Layout; Attention::VIEWS],
    pub batches: usize,
    /// In each batch.
    pub queries: usize,
    pub positions: usize,
    pub depth: usize,
    pub width: usize,
}

/// The views, in one execution's memory.
pub(super) struct Operands<'a> {
    pub of: &'a Attender,
    pub origins: [Address; Attention::VIEWS],
}

impl Operands<'_> {
    pub(super) fn address(&self, view: usize, row: usize) -> Address {
        let size = self.of.views[view].element.size_bytes();
        self.origins[view].at(self.of.rows[view].position(row), size)
    }

    /// Where a view has each of some rows.
    #[inline(always)]
    pub(super) fn addresses(
        &self,
        view: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = Address> {
        let inner = *self.of.rows[view].axes.last().expect("a merged layout has an axis");
        let size = self.of.views[view].element.size_bytes();
        let mut address = self.origins[view];
        let mut left = 0;
        rows.map(
            #[inline(always)]
            move |row| {
                address = address.at(inner.stride, size);
                if left == 0 {
                    address = self.address(view, row);
                    left = inner.size - row % inner.size;
                }
                left -= 1;
                address
            },
        )
    }

    /// The stride of a view's last axis, or of one that is so many before it.
    pub(super) fn stride(&self, view: usize, before_last: usize) -> isize {
        let axes = &self.of.views[view].layout.axes;
        axes[axes.len() - 1 - before_last].stride
    }

    /// The keys or the values of a row's batch.
    pub(super) fn table(&self, view: usize, row: usize, length: usize) -> MatrixView {
        let strides = [1, 0].map(|before_last| self.stride(view, before_last));
        let grid = Grid { address: self.address(view, row), strides };
        MatrixView { grid, element: self.of.views[view].element, dims: [self.of.positions, length] }
    }

    /// Some rows of the queries or of the result, in runs that are each a matrix. With each comes its
    /// place among the rows.
    pub(super) fn matrices(
        &self,
        view: usize,
        rows: Range<usize>,
        length: usize,
    ) -> impl Iterator<Item = (Range<usize>, MatrixView)> {
        let inner = *self.of.rows[view].axes.last().expect("a merged layout has an axis");
        let first_run = rows.start - rows.start % inner.size;
        chunks(first_run..rows.end, inner.size).map(move |run| {
            let start = run.start.max(rows.start);
            let strides = [inner.stride, self.stride(view, 0)];
            let grid = Grid { address: self.address(view, start), strides };
            let dims = [run.end - start, length];
            let matrix = MatrixView { grid, element: self.of.views[view].element, dims };
            (start - rows.start..run.end - rows.start, matrix)
        })
    }

    /// The positions from the first that matters to any of some rows to the last.
    ///
    /// # Safety
    /// The views must be valid, and have these rows.
    pub(super) unsafe fn range(&self, rows: Range<usize>) -> Range<usize> {
        let bounds = |view: usize| {
            // SAFETY: the verifier has checked that both views are of `i32`.
            let read = |address: Address| unsafe { address.get::<i32>().read() };
            let addresses = self.addresses(view, rows.clone());
            addresses.map(move |address| (read(address).max(0) as usize).min(self.of.positions))
        };
        let end = bounds(Attention::END).fold(0, usize::max);
        bounds(Attention::FIRST).fold(end, usize::min)..end
    }

    /// The masks of each of some rows, from a position on.
    #[inline(always)]
    pub(super) fn masks(&self, rows: Range<usize>, position: usize) -> impl Iterator<Item = Masks> {
        let strides = [Attention::BIAS, Attention::KEEP].map(|view| self.stride(view, 0));
        let biases = self.addresses(Attention::BIAS, rows.clone());
        biases.zip(self.addresses(Attention::KEEP, rows)).map(move |(bias, keep)| Masks {
            bias: bias.at(position as isize * strides[0], 4).get(),
            keep: keep.at(position as isize * strides[1], 1).get(),
            strides,
        })
    }
}
