//! Products of a few rows with a large matrix, which are bound by reading that matrix.
//!
//! It is read exactly once, in the order and the type in which it is stored, and never packed. When
//! the rows fill several tiles, each makes a pass over a block that is in the cache, and meanwhile
//! prefetches its share of the next block, so that neither memory nor arithmetic stands idle.

use std::ops::Range;

use hlostream_pool::{self as pool, Pool};

use super::blocked::{self, Panels};
use super::cost::{cost_ns, for_each};
use super::tile::{self, Ahead, KEPT, STREAMED, TILE_ROWS, Tile};
use crate::context::{MOST_PIECE_NS, Scratch, chunks, pieces, share, split};
use crate::isa::{Isa, LINE_BYTES, Level, with_isa};
use crate::matrix::{MatrixView, Stored, with_stored};

/// With more, the matrix is better taken in [blocks](super::blocked).
pub(super) const FEW_ROWS: usize = 32;
/// The most rows of the matrix that are read side by side.
const STREAMS: usize = 16;
/// How many elements ahead of each stream to prefetch.
const LEAD: usize = 128;
/// For several passes: the most tiles across a block of contiguous rows, and the elements in each
/// stretch of a block of contiguous columns. Two blocks fit in the second-level cache.
const BLOCK_TILES: usize = 16;
const BLOCK_STRETCH: usize = 8 << 10;
/// A tile adds this many terms at a time, unless its block would then have more than so many columns.
const BLOCK_DEPTH: usize = 48;
const MOST_WIDENED_COLUMNS: usize = 512;
/// Bound the scratch space for the rows and for their sums, in elements.
const MOST_STAGED: usize = 256 << 10;
const MOST_SUMS: usize = 512 << 10;
/// The depth is cut into at most so many parts, each at least this deep for each row and in all, so
/// that adding up their sums takes little of the time.
const MOST_PARTS: usize = 8;
const LEAST_DEPTH_PER_ROW: usize = 16;
const LEAST_DEPTH: usize = 96;
/// Shorter runs of a row of the matrix are read slowly.
const LEAST_RUN_BYTES: usize = 1024;
/// The sums of so many columns stay in the inner caches.
const MOST_STRIP_COLUMNS: usize = 16 << 10;

pub(super) fn suits(level: Level, [a, b, _]: [MatrixView; 3]) -> bool {
    let [m, k] = a.dims;
    let n = b.dims[1];
    let is_large = k * n >= 64 << 10;
    let worthwhile = match b.grid.strides {
        [_, 1] if n >= Panels::width(level) => is_large,
        [1, _] => k >= 16 && m <= 2 || k >= 256 && (is_large || m <= TILE_ROWS),
        _ => false,
    };
    worthwhile && m <= FEW_ROWS && m * k <= MOST_STAGED
}

/// # Safety
/// As for [`super::multiply`], with a result of `f32` and matrices that [`suits`] accepts.
pub(super) unsafe fn multiply(level: Level, pool: Option<&Pool>, [a, b, c]: [MatrixView; 3]) {
    let [m, k] = a.dims;
    let n = b.dims[1];
    // An odd number of cache lines apart, the rows do not compete for the same sets.
    let stride = k.next_multiple_of(32) + 16;
    let mut scratch = Scratch::new(m * stride * 4);
    let staged = MatrixView::rows(scratch.address(), a.dims, stride);

    // SAFETY: the scratch space has room for `a`, each piece has its own columns of `c`, and
    // `level` proves the instructions.
    unsafe {
        a.copy_to(level, staged);
        if b.grid.strides[1] != 1 || n < Panels::width(level) {
            let groups = n.div_ceil(16);
            let count = pool.map_or(1, |pool| pieces(pool, cost_ns(m, k, n))).min(groups);
            return for_each(pool, count, &|piece| {
                let some = share(groups, count, piece);
                let columns = some.start * 16..n.min(some.end * 16);
                with_isa!(level, I => with_stored!(b.element, T => by_columns::<I, T>([staged, b, c], columns)));
            });
        }
        let width = Panels::width(level);
        let whole = n / width * width;
        for columns in chunks(0..whole, MOST_SUMS / m / width * width) {
            by_rows(level, pool, [staged, b.part(0..k, columns.clone()), c.part(0..m, columns)]);
        }
        if whole < n {
            blocked::multiply(
                level,
                pool.filter(|_| cost_ns(m, k, n - whole) > MOST_PIECE_NS),
                [staged, b.part(0..k, whole..n), c.part(0..m, whole..n)],
            );
        }
    }
}

/// For a `b` whose columns are contiguous: each element of `c` is a dot product.
///
/// A tile takes one column from each of a few stretches of `b`, so that memory is read as that many
/// long streams. Neighbouring columns side by side reach barely half the bandwidth.
///
/// # Safety
/// The matrices must be valid, with contiguous rows of `f32` in `a` and a `b` of type `T`. No other
/// thread may write these columns of `c`, and the processor must have the instructions.
unsafe fn by_columns<I: Isa, T: Stored>([a, b, c]: [MatrixView; 3], columns: Range<usize>) {
    let [m, k] = a.dims;
    let width = I::TILE_VECTORS;
    let size = size_of::<T>();
    let stretch = columns.len() / width;
    let passes = m.div_ceil(TILE_ROWS) as isize;
    let column_bytes = b.grid.strides[1] * size as isize;

    let (across, lead) = match passes {
        1 => (1, (2 * LEAD * size) as isize),
        _ => {
            let across = BLOCK_STRETCH.div_ceil(k);
            (across, across as isize * column_bytes)
        }
    };
    let in_stretches =
        chunks(columns.start..columns.start + stretch, across).map(|block| (block, stretch));

    // Each column that is left over fills a tile by itself.
    for (block, apart) in in_stretches.chain([(columns.start + stretch * width..columns.end, 0)]) {
        let mut ahead = Ahead {
            first: b.grid.at(0, block.start, size).address.get::<u8>().wrapping_offset(lead),
            steps: [(I::LANES * size) as isize / passes, apart as isize * column_bytes],
        };
        for rows in even_chunks(m) {
            let kernel = tile::dotting::<I, T>(rows.len());
            for first in block.clone() {
                let tile = Tile {
                    a: a.grid.at(rows.start, 0, 4).address.get(),
                    a_strides: a.grid.strides,
                    b: b.grid.at(0, first, size).address.get(),
                    b_stride: apart as isize * b.grid.strides[1],
                    c: c.grid.at(rows.start, first, 4).address.get(),
                    c_strides: [c.grid.strides[0], apart as isize * c.grid.strides[1]],
                    depth: k,
                    accumulate: false,
                    ahead,
                    copy: std::ptr::null_mut(),
                    next_block: std::ptr::null_mut(),
                };
                // SAFETY: the tile lies within the caller's matrices.
                unsafe { kernel(&tile) };
                ahead.first = ahead.first.wrapping_offset(column_bytes / passes);
            }
        }
    }
}

/// For a `b` whose rows are contiguous and whole tiles long. Each part of the depth has sums of its
/// own, so that a thread reads one stretch of memory. The parts depend on the shape alone, and so
/// the result does. For more threads the columns are cut too, which changes no sum.
///
/// # Safety
/// As for [`multiply`], with an `a` of `f32`, such a `b`, and at most [`MOST_SUMS`] results.
unsafe fn by_rows(level: Level, pool: Option<&Pool>, [a, b, c]: [MatrixView; 3]) {
    let [m, k] = a.dims;
    let n = b.dims[1];
    let groups = k.div_ceil(STREAMS);
    let most_parts = (k / LEAST_DEPTH.max(LEAST_DEPTH_PER_ROW * m)).min(MOST_SUMS / (m * n));
    let parts: usize = 1 << most_parts.clamp(1, MOST_PARTS).ilog2();

    // The strips of columns are whole blocks, since the width of a block orders its sums.
    let width = Panels::width(level);
    let tiles = n / width;
    let block_tiles = match m {
        ..=TILE_ROWS => (LEAST_RUN_BYTES / b.element.size_bytes() / width).max(1),
        _ => {
            let usual =
                if tiles * parts < 32 * BLOCK_TILES { BLOCK_TILES / 2 } else { BLOCK_TILES };
            let deep = (BLOCK_DEPTH / m.div_ceil(TILE_ROWS)).min(MOST_WIDENED_COLUMNS / width);
            tiles.div_ceil(tiles.div_ceil(usual.max(deep)))
        }
    };
    let blocks = tiles.div_ceil(block_tiles);
    let cost_ns = cost_ns(m, k, n);
    let wanted = pool.map_or(1, |pool| pieces(pool, cost_ns).min(2 * pool.threads()));
    let wanted = wanted.max(cost_ns / MOST_PIECE_NS).div_ceil(parts);
    let strips = wanted.max(n.div_ceil(MOST_STRIP_COLUMNS)).next_power_of_two().min(blocks);

    let stride = n + 16;
    let mut scratch = Scratch::new(parts * m * stride * 4);
    let all = MatrixView::rows(scratch.address(), [parts * m, n], stride);
    let sums =
        |part: usize, columns: &Range<usize>| all.part(part * m..(part + 1) * m, columns.clone());
    // SAFETY: it is given columns whose sums are complete, and that no other thread has.
    let finish = |columns: Range<usize>| unsafe {
        for row in 0..m {
            let run = |part: usize| sums(part, &columns).grid.at(row, 0, 4).address.get::<f32>();
            let total = std::slice::from_raw_parts_mut(run(0), columns.len());
            for part in 1..parts {
                let more = std::slice::from_raw_parts(run(part), columns.len());
                total.iter_mut().zip(more).for_each(|(total, more)| *total += more);
            }
        }
        sums(0, &columns).copy_to(level, c.part(0..m, columns));
    };

    for_each(pool, parts * strips, &|piece| {
        let part = piece / strips;
        let some = share(groups, parts, part);
        let inner = some.start * STREAMS..k.min(some.end * STREAMS);
        let some = share(blocks, strips, piece % strips);
        let columns = some.start * block_tiles * width..n.min(some.end * block_tiles * width);
        let matrices =
            [a.part(0..m, inner.clone()), b.part(inner, columns.clone()), sums(part, &columns)];
        // SAFETY: the parts lie within the caller's matrices, and each piece has its own sums.
        unsafe {
            with_isa!(level, I => with_stored!(b.element, T => match m {
                ..=TILE_ROWS => in_one_pass::<I, T>(matrices),
                _ => in_blocks::<I, T>(matrices, block_tiles),
            }));
        }
        if parts == 1 {
            finish(columns);
        }
    });
    match pool {
        _ if parts == 1 => {}
        Some(pool) => split(pool, tiles, parts * m * n / 3, |some| {
            finish(some.start * width..some.end * width)
        }),
        None => finish(0..n),
    }
}

/// # Safety
/// As for [`by_rows`], with at most [`TILE_ROWS`] rows, a `b` of type `T` and contiguous rows in
/// `c`. The processor must have the instructions.
unsafe fn in_one_pass<I: Isa, T: Stored>(matrices @ [a, b, _]: [MatrixView; 3]) {
    let [m, k] = a.dims;
    let n = b.dims[1];
    let size = size_of::<T>();
    // More streams spare loads and stores of the sums, but only more rows have enough of those.
    let streams = if m <= 2 { STREAMS / 2 } else { STREAMS };
    let steps = [b.grid.strides[0] * size as isize, LINE_BYTES as isize];
    for inner in while_wanted(chunks(0..k, streams), [m, k, n]) {
        for column in (0..n).step_by(I::TILE_VECTORS * I::LANES) {
            let next = match column + LEAD {
                within if within < n => b.grid.at(inner.start, within, size),
                beyond => b.grid.at(inner.end, beyond - n, size),
            };
            let ahead = Ahead { first: next.address.get(), steps };
            let tile = Tile { ahead, ..terms::<T>(matrices, 0, &inner, column) };
            // SAFETY: the tile lies within the caller's matrices.
            unsafe { tile::streaming::<I, T, STREAMED>(m)(&tile) };
        }
    }
}

/// A block is `across` tiles wide, and has as many rows as it takes tiles to compute, so each tile
/// prefetches one row. Rows that are pages apart evict one another, so the first pass copies them
/// for the others.
///
/// # Safety
/// As for [`in_one_pass`], with up to [`FEW_ROWS`] rows.
unsafe fn in_blocks<I: Isa, T: Stored>(matrices @ [a, b, _]: [MatrixView; 3], across: usize) {
    let [m, k] = a.dims;
    let n = b.dims[1];
    let size = size_of::<T>();
    let width = I::TILE_VECTORS * I::LANES;
    let passes = m.div_ceil(TILE_ROWS);
    let steps = [width * size, LINE_BYTES].map(|bytes| bytes.div_ceil(passes) as isize);

    let mut scratch = Scratch::new(across * passes * width * 4);
    let copy = scratch.address().get::<f32>();
    for inner in while_wanted(chunks(0..k, across * passes), [m, k, n]) {
        for columns in chunks(0..n, across * width) {
            let [mut row, first] =
                if columns.end < n { [inner.start, columns.end] } else { [inner.end, 0] };
            for column in columns.step_by(width) {
                for rows in even_chunks(m) {
                    let ahead = Ahead { first: b.grid.at(row, first, size).address.get(), steps };
                    let tile =
                        Tile { ahead, copy, ..terms::<T>(matrices, rows.start, &inner, column) };
                    // SAFETY: the tile lies within the caller's matrices, and `copy` has room for it.
                    unsafe {
                        if rows.start == 0 {
                            tile::streaming::<I, T, KEPT>(rows.len())(&tile)
                        } else {
                            let tile = Tile { b: copy.cast(), b_stride: width as isize, ..tile };
                            tile::streaming::<I, f32, STREAMED>(rows.len())(&tile)
                        }
                    }
                    row += 1;
                }
            }
        }
    }
}

/// The `steps` of a product of these sizes, with a checkpoint before each if it is a long one.
#[inline(always)]
fn while_wanted<T>(
    steps: impl Iterator<Item = T>,
    [m, k, n]: [usize; 3],
) -> impl Iterator<Item = T> {
    let is_long = cost_ns(m, k, n) > MOST_PIECE_NS;
    steps.take_while(move |_| !is_long || pool::checkpoint().is_ok())
}

/// Some terms of the tile of `c` that starts at `row` and `column`. The first replace what it held.
#[inline(always)]
fn terms<T: Stored>(
    [a, b, c]: [MatrixView; 3],
    row: usize,
    inner: &Range<usize>,
    column: usize,
) -> Tile {
    Tile {
        a: a.grid.at(row, inner.start, 4).address.get(),
        a_strides: a.grid.strides,
        b: b.grid.at(inner.start, column, size_of::<T>()).address.get(),
        b_stride: b.grid.strides[0],
        c: c.grid.at(row, column, 4).address.get(),
        c_strides: c.grid.strides,
        depth: inner.len(),
        accumulate: inner.start > 0,
        ahead: Ahead::NONE,
        copy: std::ptr::null_mut(),
        next_block: std::ptr::null_mut(),
    }
}

/// The rows in as few tiles as possible, of nearly equal heights.
#[inline]
fn even_chunks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    const HEIGHTS: [usize; FEW_ROWS + 1] = {
        let mut heights = [1; FEW_ROWS + 1];
        let mut rows = 1usize;
        while rows <= FEW_ROWS {
            heights[rows] = rows.div_ceil(rows.div_ceil(TILE_ROWS));
            rows += 1;
        }
        heights
    };
    chunks(0..rows, HEIGHTS[rows])
}
