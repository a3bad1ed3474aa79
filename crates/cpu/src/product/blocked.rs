//! Products that are bound by arithmetic.
//!
//! A block of `b` is packed into panels, each a tile wide, and stays in the second-level cache.
//! Six rows of `a` at a time stay in the first level, and meet every panel. Rows of `a` are read
//! where they are, since a tile takes their elements one by one anyway.
//!
//! With fewer rows, fetching and packing `b` would take much of the time. It is then *streamed*: its
//! blocks are shallow, the tiles of each ask for the next, and the widest tiles read it where it lies.

use std::mem::MaybeUninit;
use std::ops::Range;

use hlostream_ir::tensor::ElementType;
use hlostream_pool::Pool;

use super::cost::{Cutting, MOST_BLOCK_NS, cost_ns, for_each};
use super::lines::{Lines, NextBlock};
use super::tile::{self, Ahead, TILE_ROWS, Tile};
use crate::address::Address;
use crate::context::{Scratch, chunks, share};
use crate::epilogue::Epilogue;
use crate::isa::{Isa, Level, vectorized, with_isa};
use crate::matrix::{MatrixView, Stored, with_stored};

/// Six rows this deep take 18 KiB.
const MOST_DEPTH: usize = 768;
/// The elements in a packed block: 384 KiB, which leaves room in a 512 KiB cache.
const BLOCK_ELEMENTS: usize = 96 << 10;
const MOST_STREAMED_ROWS: usize = 256;
const LEAST_STREAMED_ELEMENTS: usize = 64 << 10;
const STREAMED_DEPTH: usize = 128;
/// Rows of `a` that are converted or transposed at once, when they have to be.
pub(super) const STAGED_ROWS: usize = 8 * TILE_ROWS;
/// The widest tile of any instruction set.
pub(super) const MOST_TILE_COLUMNS: usize = 64;
/// Packing an element, and fetching one from the outer caches, take about as long as so many
/// products with it.
const PACKING: f32 = 18.0;
const READING: f32 = 3.0;

/// The depth of the equal blocks into which a product's depth is cut.
pub(crate) fn depth_block(depth: usize) -> usize {
    depth.div_ceil(depth.div_ceil(MOST_DEPTH))
}

/// A matrix as panels of columns. Every row of the last panel is readable to a whole vector.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    address: Address,
    /// Elements from one row to the next, and from one panel to the next.
    strides: [isize; 2],
    dims: [usize; 2],
}

impl Panels {
    /// The columns in a panel.
    pub(crate) fn width(level: Level) -> usize {
        with_isa!(level, I => I::TILE_VECTORS * I::LANES)
    }

    pub(crate) fn size_bytes(level: Level, [rows, columns]: [usize; 2]) -> usize {
        rows * columns.next_multiple_of(Self::width(level)) * 4
    }

    /// The packed panels at `address`.
    pub(crate) fn at(level: Level, address: Address, dims: [usize; 2]) -> Self {
        let width = Self::width(level) as isize;
        Self { address, strides: [width, width * dims[0] as isize], dims }
    }

    /// Some of the rows, and the panels that hold some of the columns from the start of a panel.
    pub(crate) fn part(self, level: Level, rows: Range<usize>, columns: Range<usize>) -> Self {
        let panel = columns.start / Self::width(level);
        let position = rows.start as isize * self.strides[0] + panel as isize * self.strides[1];
        Self { address: self.address.at(position, 4), dims: [rows.len(), columns.len()], ..self }
    }

    /// Sets these panels to a matrix of their dimensions.
    ///
    /// # Safety
    /// The matrix must be valid, and the panels packed ones in writable memory.
    pub(crate) unsafe fn fill(self, level: Level, from: MatrixView) {
        let width = Self::width(level);
        let [depth, count] = from.dims;
        let whole = if from.grid.strides[1] == 1 { count / width * width } else { 0 };
        // SAFETY: each panel has `depth` rows that are a whole `width` long, and `level` proves the
        // instructions.
        unsafe {
            let in_rows = from.part(0..depth, 0..whole);
            with_isa!(level, I => with_stored!(from.element, T => self.fill_by_rows::<I, T>(in_rows)));
            for columns in chunks(whole..count, width) {
                let to = self.part(level, 0..depth, columns.clone());
                if columns.len() < width {
                    to.address.get::<f32>().write_bytes(0, depth * width);
                }
                let to = MatrixView::rows(to.address, to.dims, width);
                from.part(0..depth, columns).copy_to(level, to);
            }
        }
    }

    /// # Safety
    /// As for [`Self::fill`], with contiguous rows of `T` that fill whole panels. The processor must
    /// have the instructions.
    unsafe fn fill_by_rows<I: Isa, T: Stored>(self, from: MatrixView) {
        let width = I::TILE_VECTORS * I::LANES;
        // SAFETY: every vector is within both the matrix and its panel.
        unsafe {
            vectorized!(I, {
                // A few rows across all panels at a time reads the rows in order.
                for rows in chunks(0..from.dims[0], 8) {
                    for panel in 0..from.dims[1] / width {
                        let first = self.address.at(panel as isize * self.strides[1], 4);
                        for row in rows.clone() {
                            let source = from.grid.at(row, panel * width, size_of::<T>()).address;
                            let target = first.get::<I::f32s>().add(row * I::TILE_VECTORS);
                            for vector in 0..I::TILE_VECTORS {
                                let loaded = T::load::<I>(source.get::<T>().add(vector * I::LANES));
                                target.add(vector).write_unaligned(loaded);
                            }
                        }
                    }
                }
            });
        }
    }

    /// A matrix as it lies, if it is a fair substitute for a packed copy.
    fn in_place(level: Level, b: MatrixView, may_be_spread: bool) -> Option<Self> {
        let MatrixView { grid, dims: [depth, columns], .. } = b;
        let whole_vectors = columns.is_multiple_of(with_isa!(level, I => I::LANES));
        let compact = depth * grid.strides[0].unsigned_abs() <= 16 << 10 || may_be_spread;
        (b.element == ElementType::F32 && grid.strides[1] == 1 && whole_vectors && compact)
            .then_some(Self {
                address: grid.address,
                strides: [grid.strides[0], Self::width(level) as isize],
                dims: b.dims,
            })
    }
}

/// # Safety
/// As for [`super::multiply`], with a result of `f32`.
pub(super) unsafe fn multiply(level: Level, pool: Option<&Pool>, matrices: [MatrixView; 3]) {
    // SAFETY: without an epilogue, nothing but the matrices is touched.
    unsafe { multiply_then(level, pool, matrices, None) }
}

/// # Safety
/// As for [`multiply`].
pub(super) unsafe fn multiply_then(
    level: Level,
    pool: Option<&Pool>,
    [a, b, c]: [MatrixView; 3],
    epilogue: Option<Epilogue>,
) {
    let [m, k] = a.dims;
    let n = b.dims[1];
    let width = Panels::width(level);
    let is_streamed = m <= MOST_STREAMED_ROWS && k * n >= LEAST_STREAMED_ELEMENTS;
    let (depth, block_elements) = match is_streamed {
        true => (k.div_ceil(k.div_ceil(STREAMED_DEPTH)), BLOCK_ELEMENTS / 2),
        false => (depth_block(k), BLOCK_ELEMENTS),
    };
    let panels = n.div_ceil(width);
    let slivers = m.div_ceil(TILE_ROWS);

    // A piece that would take too long gets fewer rows, or the depth is done in several rounds.
    let across = panels.div_ceil((block_elements / depth / width).max(1));
    let block_ns = |across: usize| cost_ns(m, depth, n.div_ceil(across));
    let down = block_ns(across).div_ceil(MOST_BLOCK_NS).min(slivers);
    let reading = if is_read_in_place(a.part(0..m, 0..depth)) { READING } else { PACKING };
    let cutting = Cutting {
        tiles: [slivers, panels],
        fewest: [down, across],
        overhead: [PACKING / TILE_ROWS as f32, reading / width as f32],
    };
    let [down, across] = cutting.parts(pool, cost_ns(m, k, n));
    let round_depth = depth * (MOST_BLOCK_NS * down / block_ns(across)).max(1);

    // A single cache line from each of many rows is read too slowly.
    let has_long_runs = is_streamed && width == MOST_TILE_COLUMNS;
    let do_piece = |round: Range<usize>, piece: usize| {
        let some_panels = share(panels, across, piece % across);
        let some_slivers = share(slivers, down, piece / across);
        let columns = some_panels.start * width..n.min(some_panels.end * width);
        let rows = some_slivers.start * TILE_ROWS..m.min(some_slivers.end * TILE_ROWS);
        let mut scratch = Scratch::new(Panels::size_bytes(level, [depth, columns.len()]));
        for inner in chunks(round, depth) {
            let block = b.part(inner.clone(), columns.clone());
            // SAFETY: the parts lie within the caller's matrices, and pieces write disjoint parts.
            unsafe {
                let panels =
                    Panels::in_place(level, block, has_long_runs || rows.len() <= TILE_ROWS)
                        .unwrap_or_else(|| {
                            let packed = Panels::at(level, scratch.address(), block.dims);
                            packed.fill(level, block);
                            packed
                        });
                let later = b.part(inner.end..k.min(inner.end + depth), columns.clone());
                let mut next_block = NextBlock::new(
                    if is_streamed { Lines::of(later) } else { Lines::NONE },
                    rows.len() / TILE_ROWS * (columns.len() / width),
                );
                let epilogue = epilogue.filter(|_| inner.end == k);
                let height = if epilogue.is_some() { STAGED_ROWS } else { rows.len() };
                for rows in chunks(rows.clone(), height) {
                    let factors = a.part(rows.clone(), inner.clone());
                    let results = c.part(rows.clone(), columns.clone());
                    multiply_fetching(
                        level,
                        factors,
                        panels,
                        results,
                        inner.start > 0,
                        &mut next_block,
                    );
                    if let Some(epilogue) = epilogue {
                        epilogue(rows, columns.clone());
                    }
                }
            }
        }
    };

    for round in chunks(0..k, round_depth) {
        for_each(pool, across * down, &|piece| do_piece(round.clone(), piece));
    }
}

/// Columns that are far apart would each take a cache line, and evict one another.
fn is_read_in_place(a: MatrixView) -> bool {
    let stride = a.grid.strides[1];
    a.element == ElementType::F32 && (stride == 1 || a.dims[1] * stride.unsigned_abs() <= 16 << 10)
}

/// Sets `c` to `a × b`, or adds that to it, for a `b` that fits in the cache.
///
/// # Safety
/// All three must be valid, and `c` must overlap neither of the others.
pub(crate) unsafe fn multiply_rows(
    level: Level,
    a: MatrixView,
    b: Panels,
    c: MatrixView,
    accumulate: bool,
) {
    // SAFETY: the contract is the same.
    unsafe { multiply_fetching(level, a, b, c, accumulate, &mut NextBlock::new(Lines::NONE, 0)) }
}

/// # Safety
/// As for [`multiply_rows`].
unsafe fn multiply_fetching(
    level: Level,
    a: MatrixView,
    b: Panels,
    c: MatrixView,
    accumulate: bool,
    next_block: &mut NextBlock,
) {
    let [m, k] = a.dims;
    // SAFETY: the tiles get `a` itself if it is of `f32`, or else a copy for which the scratch
    // space has room. `level` proves the instructions.
    unsafe {
        if is_read_in_place(a) {
            return with_isa!(level, I => tiles::<I>(a, b, c, accumulate, next_block));
        }
        let mut scratch = Scratch::new(STAGED_ROWS * k * 4);
        for rows in chunks(0..m, STAGED_ROWS) {
            let staged = MatrixView::rows(scratch.address(), [rows.len(), k], k);
            a.part(rows.clone(), 0..k).copy_to(level, staged);
            with_isa!(level, I => tiles::<I>(staged, b, c.part(rows, 0..c.dims[1]), accumulate, next_block));
        }
    }
}

/// # Safety
/// As for [`multiply_rows`], with an `a` of `f32`. The processor must have the instructions.
unsafe fn tiles<I: Isa>(
    a: MatrixView,
    b: Panels,
    c: MatrixView,
    accumulate: bool,
    next_block: &mut NextBlock,
) {
    let width = I::TILE_VECTORS * I::LANES;
    for rows in chunks(0..a.dims[0], TILE_ROWS) {
        for (panel, columns) in chunks(0..b.dims[1], width).enumerate() {
            let is_whole = [rows.len(), columns.len()] == [TILE_ROWS, width];
            let kernel = match is_whole && next_block.is_due(a.dims[1]) {
                true => tile::fetching::<I>(),
                false => tile::cached::<I>(rows.len(), columns.len().div_ceil(I::LANES)),
            };
            let target = c.part(rows.clone(), columns.clone());
            let tile = Tile {
                a: a.grid.at(rows.start, 0, 4).address.get(),
                a_strides: a.grid.strides,
                b: b.address.at(panel as isize * b.strides[1], 4).get(),
                b_stride: b.strides[0],
                c: target.grid.address.get(),
                c_strides: target.grid.strides,
                depth: a.dims[1],
                accumulate,
                ahead: Ahead::NONE,
                copy: std::ptr::null_mut(),
                next_block: &mut next_block.lines,
            };
            // SAFETY: the tile lies within `a` and the panels, whose rows are whole vectors. A tile
            // that is not whole vectors of `c` goes by a buffer.
            unsafe {
                if target.grid.strides[1] == 1 && columns.len().is_multiple_of(I::LANES) {
                    kernel(&tile);
                    continue;
                }
                let mut buffer = MaybeUninit::<[f32; TILE_ROWS * MOST_TILE_COLUMNS]>::uninit();
                let sums = buffer.as_mut_ptr().cast::<f32>();
                kernel(&Tile {
                    c: sums,
                    c_strides: [width as isize, 1],
                    accumulate: false,
                    ..tile
                });
                for row in 0..rows.len() {
                    for column in 0..columns.len() {
                        let cell = target.grid.at(row, column, 4).address.get::<f32>();
                        let sum = sums.add(row * width + column).read();
                        cell.write(if accumulate { cell.read() + sum } else { sum });
                    }
                }
            }
        }
    }
}
