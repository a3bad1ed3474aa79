//! Attention, a tile of queries at a time.
//!
//! The queries of a tile share their keys and values, and go through the positions that matter to
//! any of them in stretches. Each stretch's weights are taken relative to the greatest score so
//! far, and what earlier stretches gave is scaled down when that grows.

mod softmax;

use std::ops::Range;

use super::context::{Address, Context, Routine, Scratch, chunks, pieces, share};
use super::copy::Grid;
use super::isa::{Level, with_isa};
use super::product::{Matrix, multiply};
use crate::compile::kernel::Attending;
use crate::compile::view::{Layout, View};
use crate::error::Result;
use crate::ir::Attention;
use crate::pool;
use softmax::{Masks, Running};

/// Each tile packs the keys again, which then takes about a tenth of its time.
const MOST_TILE_ROWS: usize = 96;
/// A tile's scores for one stretch stay in the second-level cache.
const STRETCH: usize = 256;
/// Rows of scores are padded to whole vectors.
const WIDEST_VECTOR: usize = 16;

pub(super) struct Attender {
    level: Level,
    scale: f32,
    views: [View; 8],
    /// For each view, the positions of its rows.
    rows: [Layout; 8],
    batches: usize,
    /// In each batch.
    queries: usize,
    positions: usize,
    depth: usize,
    width: usize,
}

impl Attender {
    pub(super) fn new(attending: &Attending, level: Level) -> Self {
        let Attending { scale, batch_rank, ref views } = *attending;
        let dims = views[Attention::FIRST].layout.dims();
        let rows_of = |View { layout, .. }: &View| {
            Layout { start: layout.start, axes: layout.axes[..dims.len()].into() }.merged()
        };
        let [_, positions, depth, width] = attending.sizes();
        Self {
            level,
            scale,
            rows: views.each_ref().map(rows_of),
            views: views.clone(),
            batches: dims[..batch_rank].iter().product(),
            queries: dims[batch_rank..].iter().product(),
            positions,
            depth,
            width,
        }
    }

    fn tile_rows(&self) -> usize {
        let most = (MOST_TILE_ROWS * 256 / (self.depth + self.width)).clamp(1, MOST_TILE_ROWS);
        let even = self.queries.div_ceil(self.queries.div_ceil(most));
        even.next_multiple_of(6).min(most).min(self.queries)
    }
}

impl Routine for Attender {
    unsafe fn run(&self, context: &Context) -> Result<()> {
        let operands = Operands {
            of: self,
            origins: self.views.each_ref().map(|view| context.address(view.place)),
        };
        let height = self.tile_rows();
        let tiles = self.queries.div_ceil(height);
        let count = self.batches * tiles;
        let row_count = self.batches * self.queries;
        // SAFETY: the verifier has kept each view's rows within the frame.
        let typical = unsafe { operands.range(row_count / 2) }.len();
        let row_ns = 20 + typical * (self.depth + self.width + 40) / 40;
        let cost_ns = (self.batches * self.queries.max(6)).saturating_mul(row_ns);
        let pieces = pieces(context.pool, cost_ns).min(count);
        let failure = parking_lot::Mutex::new(Ok(()));
        context.pool.for_each(pieces, &|piece| {
            let work = || {
                let mut scratch = Scratch::try_new(Tile::size_bytes(self, height))?;
                for tile in share(count, pieces, piece) {
                    let batch = tile / tiles * self.queries;
                    let first = batch + tile % tiles * height;
                    let rows = first..(first + height).min(batch + self.queries);
                    // SAFETY: as above, and each tile has its own rows of the result.
                    unsafe { Tile::new(self, scratch.address(), rows).attend(&operands)? };
                }
                Ok(())
            };
            if let Err(error) = work() {
                *failure.lock() = Err(error);
            }
        });
        failure.into_inner()
    }
}

/// The views, in one execution's memory.
struct Operands<'a> {
    of: &'a Attender,
    origins: [Address; 8],
}

impl Operands<'_> {
    fn address(&self, view: usize, row: usize) -> Address {
        let size = self.of.views[view].element.size_bytes();
        self.origins[view].at(self.of.rows[view].position(row), size)
    }

    /// The stride of a view's last axis, or of one that is so many before it.
    fn stride(&self, view: usize, before_last: usize) -> isize {
        let axes = &self.of.views[view].layout.axes;
        axes[axes.len() - 1 - before_last].stride
    }

    /// One row of the queries or of the result.
    fn vector(&self, view: usize, row: usize, length: usize) -> Matrix {
        let grid = Grid { address: self.address(view, row), strides: [0, self.stride(view, 0)] };
        Matrix { grid, element: self.of.views[view].element, dims: [1, length] }
    }

    /// The keys or the values of a row's batch.
    fn table(&self, view: usize, row: usize, length: usize) -> Matrix {
        let mut table = self.vector(view, row, length);
        table.grid.strides[0] = self.stride(view, 1);
        table.dims[0] = self.of.positions;
        table
    }

    /// The positions that matter to a row.
    ///
    /// # Safety
    /// The views must be valid, and have this row.
    unsafe fn range(&self, row: usize) -> Range<usize> {
        let [first, end] = [Attention::FIRST, Attention::END].map(|view| {
            // SAFETY: the verifier has checked that both views are of `i32`.
            let bound = unsafe { self.address(view, row).get::<i32>().read() };
            (bound.max(0) as usize).min(self.of.positions)
        });
        first.min(end)..end
    }

    /// A row's masks, from a position on.
    fn masks(&self, row: usize, position: usize) -> Masks {
        let strides = [Attention::BIAS, Attention::KEEP].map(|view| self.stride(view, 0));
        Masks {
            bias: self.address(Attention::BIAS, row).at(position as isize * strides[0], 4).get(),
            keep: self.address(Attention::KEEP, row).at(position as isize * strides[1], 1).get(),
            strides,
        }
    }
}

/// Some queries of one batch, and their working memory.
struct Tile {
    rows: Range<usize>,
    scores: Matrix,
    queries: Matrix,
    /// What this stretch adds to the result, and what the earlier ones gave.
    part: Matrix,
    total: Matrix,
}

impl Tile {
    /// An odd number of cache lines apart, the rows of scores do not compete for the same sets.
    const SCORES_STRIDE: usize = STRETCH + WIDEST_VECTOR;

    fn size_bytes(of: &Attender, height: usize) -> usize {
        height * (Self::SCORES_STRIDE + of.depth + 2 * of.width) * size_of::<f32>()
    }

    fn new(of: &Attender, mut memory: Address, rows: Range<usize>) -> Self {
        let [scores, queries, part, total] = [Self::SCORES_STRIDE, of.depth, of.width, of.width]
            .map(|length| {
                let matrix = Matrix::rows(memory, [rows.len(), length], length);
                memory = memory.at((rows.len() * length) as isize, size_of::<f32>());
                matrix
            });
        Self { rows, scores, queries, part, total }
    }

    /// # Safety
    /// The views must be valid, the tile's memory its own, and its rows of the result too.
    unsafe fn attend(&self, operands: &Operands) -> Result<()> {
        let &Attender { level, scale, positions, depth, width, .. } = operands.of;
        let height = self.rows.len();
        let keys = operands.table(Attention::KEY, self.rows.start, depth);
        let values = operands.table(Attention::VALUE, self.rows.start, width);
        let mut running = [Running::START; MOST_TILE_ROWS];
        let (mut first, mut end) = (positions, 0);
        // SAFETY: every part below is within the rows and positions that the views have.
        unsafe {
            let floats = |matrix: Matrix, at: usize, length: usize| {
                std::slice::from_raw_parts_mut(
                    matrix.grid.at(at, 0, 4).address.get::<f32>(),
                    length,
                )
            };
            for (at, row) in self.rows.clone().enumerate() {
                let own = operands.range(row);
                first = first.min(own.start);
                end = end.max(own.end);
                let query = operands.vector(Attention::QUERY, row, depth);
                query.copy_to(level, self.queries.part(at..at + 1, 0..depth));
                floats(self.total, at, width).fill(0.0);
            }
            // Whole vectors of positions are faster, and more of them change nothing.
            let first = first / WIDEST_VECTOR * WIDEST_VECTOR;
            for stretch in
                chunks(first..end.next_multiple_of(WIDEST_VECTOR).min(positions), STRETCH)
            {
                if stretch.start > first {
                    pool::checkpoint()?;
                }
                let count = stretch.len();
                let scores = self.scores.part(0..height, 0..count);
                let keys = keys.part(stretch.clone(), 0..depth).transposed();
                multiply(level, None, [self.queries, keys, scores]);
                for (at, row) in self.rows.clone().enumerate() {
                    let padded = floats(scores, at, count.next_multiple_of(WIDEST_VECTOR));
                    let masks = operands.masks(row, stretch.start);
                    with_isa!(level, I => running[at].weigh::<I>(padded, count, scale, masks));
                }
                let values = values.part(stretch, 0..width);
                multiply(level, None, [scores, values, self.part]);
                for (at, running) in running[..height].iter().enumerate() {
                    let pairs =
                        floats(self.total, at, width).iter_mut().zip(floats(self.part, at, width));
                    pairs.for_each(|(total, part)| *total = *total * running.shrinking + *part);
                }
            }
            for (at, row) in self.rows.clone().enumerate() {
                floats(self.total, at, width)
                    .iter_mut()
                    .for_each(|total| *total /= running[at].sum);
                let result = operands.vector(Attention::RESULT, row, width);
                self.total.part(at..at + 1, 0..width).copy_to(level, result);
            }
        }
        Ok(())
    }
}
