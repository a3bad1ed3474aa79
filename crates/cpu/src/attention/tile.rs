//! Some queries of one batch, and their working memory.

use std::ops::Range;

use hlostream_ir::Attention;
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
use hlostream_pool as pool;
use pulp::Simd;

use super::operands::{Attender, Operands};
use super::shaping::SHAPED_AT_ONCE;
use super::softmax::RunningSoftmax;
use crate::address::Address;
use crate::context::{chunks, share};
use crate::copy::copy_grid;
use crate::isa::{Isa, LINE_BYTES, prefetch, vectorized, with_isa};
use crate::matrix::MatrixView;
use crate::product::multiply;

/// A tile's scores for one stretch stay in the second-level cache.
const STRETCH: usize = 4 * SHAPED_AT_ONCE;
/// Rows of scores are padded to whole vectors.
const WIDEST_VECTOR: usize = 16;
/// An odd number of cache lines apart, the rows of scores do not compete for the same sets.
const SCORES_STRIDE: usize = STRETCH + WIDEST_VECTOR;

pub(super) struct QueryTile {
    rows: Range<usize>,
    scores: MatrixView,
    queries: MatrixView,
    /// What this stretch adds to the result, and what the earlier ones gave.
    part: MatrixView,
    total: MatrixView,
    running: Address,
}

/// The start of a row of a tile's own matrix.
///
/// # Safety
/// The row must have that many floats, which nothing else borrows meanwhile.
unsafe fn floats<'a>(matrix: MatrixView, row: usize, length: usize) -> &'a mut [f32] {
    // SAFETY: a tile's memory is aligned and has been written.
    unsafe { std::slice::from_raw_parts_mut(matrix.grid.at(row, 0, 4).address.get(), length) }
}

/// The first half of each row of a tile's own matrix, as `bf16`.
fn as_halves(mut matrix: MatrixView) -> MatrixView {
    matrix.element = ElementType::Bf16;
    matrix.grid.strides[0] *= 2;
    matrix
}

/// Rounds some weights, which are never negative, into the first half of their own memory. A NaN
/// may become anything, since it is in their sum too.
#[inline(always)]
fn round_to_halves(weights: &mut [f32]) {
    for at in 0..weights.len() / WIDEST_VECTOR {
        let bits: [u32; WIDEST_VECTOR] = bytemuck::cast_slice(weights)[at];
        let mut halves = [0u16; WIDEST_VECTOR];
        for (half, bits) in halves.iter_mut().zip(bits) {
            *half = (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16;
        }
        bytemuck::cast_slice_mut(weights)[at] = halves;
    }
}

/// Asks for a matrix's rows one after another.
fn fetch_in_order(matrix: MatrixView) {
    let size = matrix.element.size_bytes();
    if matrix.grid.strides[1] != 1 {
        return;
    }
    for row in 0..matrix.dims[0] {
        for column in (0..matrix.dims[1]).step_by(LINE_BYTES / size) {
            prefetch(matrix.grid.at(row, column, size).address.get::<u8>());
        }
    }
}

impl QueryTile {
    pub(super) fn size_bytes(of: &Attender, height: usize) -> usize {
        let floats = SCORES_STRIDE + of.depth + 2 * of.width;
        (height * (floats * size_of::<f32>() + size_of::<RunningSoftmax>()))
            .next_multiple_of(LINE_BYTES)
    }

    pub(super) fn new(of: &Attender, mut memory: Address, rows: Range<usize>) -> Self {
        let [scores, queries, part, total] =
            [SCORES_STRIDE, of.depth, of.width, of.width].map(|length| {
                let matrix = MatrixView::rows(memory, [rows.len(), length], length);
                memory = memory.at((rows.len() * length) as isize, size_of::<f32>());
                matrix
            });
        let queries = if of.halves.is_some() { as_halves(queries) } else { queries };
        Self { rows, scores, queries, part, total, running: memory }
    }

    fn running(&self, row: usize) -> *mut RunningSoftmax {
        self.running.get::<RunningSoftmax>().wrapping_add(row)
    }

    /// Weighs the values at one of `parts` parts of the positions that matter to any of the rows.
    ///
    /// # Safety
    /// The views must be valid and have the rows, and the tile's memory must be its own.
    pub(super) unsafe fn attend(
        &self,
        operands: &Operands,
        part: usize,
        parts: usize,
    ) -> Result<()> {
        let &Attender { level, positions, depth, width, .. } = operands.of;
        // Each row is a short run of its own, which the processor would not fetch ahead.
        for (view, length) in [(Attention::QUERY, depth), (Attention::RESULT, width)] {
            operands
                .matrices(view, self.rows.clone(), length)
                .for_each(|(_, rows)| fetch_in_order(rows));
        }
        // SAFETY: the rows are the views' and the tile's.
        let Range { start: first, end } = unsafe {
            for (own, queries) in operands.matrices(Attention::QUERY, self.rows.clone(), depth) {
                let own = self.queries.part(own, 0..depth);
                match operands.of.halves {
                    Some(_) => copy_grid(level, size_of::<u16>(), queries.grid, own.grid, own.dims),
                    None => queries.copy_to(level, own),
                }
            }
            floats(self.total, 0, self.rows.len() * width).fill(0.0);
            (0..self.rows.len()).for_each(|at| self.running(at).write(RunningSoftmax::START));
            operands.range(self.rows.clone())
        };

        // Whole vectors of positions are faster, and more of them change nothing.
        let skipped = first / WIDEST_VECTOR;
        let vectors = share(end.div_ceil(WIDEST_VECTOR).saturating_sub(skipped), parts, part);
        let [first, end] = [vectors.start, vectors.end].map(|at| (skipped + at) * WIDEST_VECTOR);
        for stretch in chunks(first..end.min(positions), STRETCH) {
            if stretch.start > first {
                pool::checkpoint()?;
            }
            // SAFETY: the stretch is within the positions.
            unsafe { self.add_stretch(operands, stretch) };
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::attend`], with at most [`STRETCH`] of the views' positions.
    unsafe fn add_stretch(&self, operands: &Operands, stretch: Range<usize>) {
        let &Attender { level, halves, scale, depth, width, .. } = operands.of;
        let keys = operands.table(Attention::KEY, self.rows.start, depth);
        let values = operands.table(Attention::VALUE, self.rows.start, width);
        let first = stretch.start;
        let count = stretch.len();
        let scores = self.scores.part(0..self.rows.len(), 0..count);
        // SAFETY: it is given the tile's operands, which are of `bf16` if the instruction is.
        let product = |matrices| unsafe {
            match halves {
                Some(halves) => halves.multiply(None, matrices, &[], None),
                None => multiply(level, None, matrices),
            }
        };
        // SAFETY: a row of scores has room for a stretch that is padded to whole vectors.
        unsafe {
            let keys = keys.part(stretch.clone(), 0..depth);
            // They are about to be read across the grain.
            fetch_in_order(keys);
            product([self.queries, keys.transposed(), scores]);
            if let Some(shaping) = &operands.of.shaping {
                shaping.apply(scores);
            }
            with_isa!(level, I => vectorized!(I, {
                // A pass at a time over all the rows, so that none waits for its own greatest score.
                let padded = |at: usize| floats(scores, at, count.next_multiple_of(WIDEST_VECTOR));
                for (at, masks) in operands.masks(self.rows.clone(), first).enumerate() {
                    (*self.running(at)).score::<I>(padded(at), count, scale, masks);
                }
                for at in 0..self.rows.len() {
                    (*self.running(at)).weigh(I::assume(), padded(at));
                }
                if halves.is_some() {
                    for at in 0..self.rows.len() {
                        round_to_halves(padded(at));
                    }
                }
            }));
            let weights = if halves.is_some() { as_halves(scores) } else { scores };
            product([weights, values.part(stretch, 0..width), self.part]);
            with_isa!(level, I => vectorized!(I, {
                for at in 0..self.rows.len() {
                    self.add_row::<I>(at, self.part, [(*self.running(at)).shrinking, 1.0]);
                }
            }));
        }
    }

    /// Sets a row of the total to a weighted sum of itself and that of `other`.
    ///
    /// # Safety
    /// `other` must be another tile's total or this one's part, and have the row. The processor
    /// must have the instructions.
    #[inline(always)]
    unsafe fn add_row<I: Isa>(&self, at: usize, other: MatrixView, [own_weight, weight]: [f32; 2]) {
        // SAFETY: the two are different matrices of one width, and the instructions are present.
        let (isa, total, other) = unsafe {
            (I::assume(), floats(self.total, at, other.dims[1]), floats(other, at, other.dims[1]))
        };
        let (vectors, rest) = I::as_mut_simd_f32s(total);
        let (other_vectors, other_rest) = I::as_simd_f32s(other);
        for (total, &other) in vectors.iter_mut().zip(other_vectors) {
            let own = isa.mul_f32s(*total, isa.splat_f32s(own_weight));
            *total = isa.add_f32s(own, isa.mul_f32s(other, isa.splat_f32s(weight)));
        }
        for (total, other) in rest.iter_mut().zip(other_rest) {
            *total = *total * own_weight + *other * weight;
        }
    }

    /// Takes in what the same rows got from other positions.
    ///
    /// # Safety
    /// Both tiles must have their own memory, which no other thread is using.
    pub(super) unsafe fn absorb(&self, other: &Self) {
        for at in 0..self.rows.len() {
            // SAFETY: both have this row.
            unsafe {
                let weights = (*self.running(at)).absorb(other.running(at).read());
                self.add_row::<pulp::Scalar128b>(at, other.total, weights);
            }
        }
    }

    /// Writes the rows of the result.
    ///
    /// # Safety
    /// As for [`Self::attend`], and no other thread may be writing those rows.
    pub(super) unsafe fn finish(&self, operands: &Operands) {
        let &Attender { level, width, .. } = operands.of;
        // SAFETY: the rows are the views' and the tile's, and `level` proves the instructions.
        unsafe {
            with_isa!(level, I => vectorized!(I, {
                let isa = I::assume();
                for (at, sink) in operands.addresses(Attention::SINK, self.rows.clone()).enumerate() {
                    let running = &mut *self.running(at);
                    let shrinking = running.add_sink(sink.get::<f32>().read());
                    let sum = running.sum / shrinking;
                    let (vectors, rest) = I::as_mut_simd_f32s(floats(self.total, at, width));
                    for total in vectors {
                        *total = isa.div_f32s(*total, isa.splat_f32s(sum));
                    }
                    rest.iter_mut().for_each(|total| *total /= sum);
                }
            }));
            for (own, result) in operands.matrices(Attention::RESULT, self.rows.clone(), width) {
                self.total.part(own, 0..width).copy_to(level, result);
            }
        }
    }
}
