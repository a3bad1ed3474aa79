//! The innermost kernels, each of which keeps a small tile of the result in registers.

use super::lines::Lines;
use crate::isa::{Isa, LINE_BYTES, prefetch, vectorized};
use crate::matrix::Stored;

/// Six rows of four vectors, or of two where there are 16 registers, leave just enough registers
/// for a row of `b` and an element of `a`.
pub(super) const TILE_ROWS: usize = 6;

/// What a kernel does beside its sums: nothing; prefetch; prefetch and keep a compact copy of `b`;
/// or ask for one line of the next block in each turn.
const CACHED: u8 = 0;
pub(super) const STREAMED: u8 = 1;
pub(super) const KEPT: u8 = 2;
const FETCHING: u8 = 3;

/// The arguments of a tile kernel. Strides count elements.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub a: *const f32,
    pub a_strides: [isize; 2],
    pub b: *const u8,
    pub b_stride: isize,
    pub c: *mut f32,
    /// Only a kernel from [`dotting`] allows columns that are not adjacent.
    pub c_strides: [isize; 2],
    pub depth: usize,
    /// Whether to add to `c` rather than set it.
    pub accumulate: bool,
    /// For kernels that stream `b` from memory.
    pub ahead: Ahead,
    /// For a [`KEPT`] kernel: room for `depth` rows of a tile's width.
    pub copy: *mut f32,
    /// For a [`FETCHING`] kernel.
    pub next_block: *mut Lines,
}

/// What a kernel prefetches as it goes: in each turn of its loop, as many lines as it reads.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub first: *const u8,
    /// The bytes from one turn's lines to the next's, and between the lines of a turn.
    pub steps: [isize; 2],
}

impl Ahead {
    pub(super) const NONE: Self = Self { first: std::ptr::null(), steps: [0; 2] };

    #[inline(always)]
    fn fetch(&mut self, lines: usize) {
        for line in 0..lines as isize {
            prefetch(self.first.wrapping_offset(line * self.steps[1]));
        }
        self.first = self.first.wrapping_offset(self.steps[0]);
    }
}

/// # Safety
/// The processor must have the instructions that it was selected for, and the pointers must be
/// valid for its rows and columns.
pub(super) type TileKernel = unsafe fn(&Tile);

macro_rules! for_rows {
    ($rows:expr, $kernel:ident::<$($parameter:tt),*>) => {
        match $rows {
            1 => $kernel::<$($parameter),*, 1> as TileKernel,
            2 => $kernel::<$($parameter),*, 2>,
            3 => $kernel::<$($parameter),*, 3>,
            4 => $kernel::<$($parameter),*, 4>,
            5 => $kernel::<$($parameter),*, 5>,
            _ => $kernel::<$($parameter),*, 6>,
        }
    };
}

/// The kernel for `rows` rows and `vectors` vectors of columns, with a cached `b` of `f32` whose
/// rows are contiguous.
pub(super) fn cached<I: Isa>(rows: usize, vectors: usize) -> TileKernel {
    match vectors {
        1 => for_rows!(rows, outer::<I, f32, CACHED, 1>),
        3 if const { I::TILE_VECTORS == 4 } => for_rows!(rows, outer::<I, f32, CACHED, 3>),
        4 if const { I::TILE_VECTORS == 4 } => for_rows!(rows, outer::<I, f32, CACHED, 4>),
        _ => for_rows!(rows, outer::<I, f32, CACHED, 2>),
    }
}

/// The kernel for `rows` rows and a tile's full width, with a `b` that comes from memory.
pub(super) fn streaming<I: Isa, T: Stored, const MODE: u8>(rows: usize) -> TileKernel {
    if const { I::TILE_VECTORS == 4 } {
        for_rows!(rows, outer::<I, T, MODE, 4>)
    } else {
        for_rows!(rows, outer::<I, T, MODE, 2>)
    }
}

/// The [`FETCHING`] kernel, which is for whole tiles.
pub(super) fn fetching<I: Isa>() -> TileKernel {
    if const { I::TILE_VECTORS == 4 } {
        outer::<I, f32, FETCHING, 4, TILE_ROWS>
    } else {
        outer::<I, f32, FETCHING, 2, TILE_ROWS>
    }
}

/// Sums outer products of columns of `a` and rows of `b`.
///
/// # Safety
/// The processor must have the instructions. `a` must be valid for `ROWS` × `depth`, `b` for
/// `depth` rows of `VECTORS` vectors of `T`, and `c` for `ROWS` rows of as many. If `MODE` is
/// [`KEPT`], `copy` must have room for that much of `b` as `f32`; if it is [`FETCHING`],
/// `next_block` must be valid.
unsafe fn outer<I: Isa, T: Stored, const MODE: u8, const VECTORS: usize, const ROWS: usize>(
    tile: &Tile,
) {
    // SAFETY: the loops stop at `ROWS`, `VECTORS` and `depth`. Only prefetches go further.
    unsafe {
        vectorized!(I, {
            let Tile {
                a,
                a_strides,
                b_stride,
                c,
                c_strides: [c_stride, _],
                depth,
                accumulate,
                mut ahead,
                mut copy,
                ..
            } = *tile;
            let isa = I::assume();
            let mut b = tile.b.cast::<T>();
            let cell = |row: usize, vector: usize| {
                c.offset(row as isize * c_stride).add(vector * I::LANES)
            };
            let mut sums = [[isa.splat_f32s(0.0); VECTORS]; ROWS];
            if depth > 16 {
                (0..ROWS)
                    .for_each(|row| (0..VECTORS).for_each(|vector| prefetch(cell(row, vector))));
            }
            // Were their distances known, each row's address would be added up from the one before.
            let rows: [*const f32; ROWS] = std::hint::black_box(std::array::from_fn(|row| {
                a.offset(row as isize * a_strides[0])
            }));
            let mut next_block = if MODE == FETCHING { *tile.next_block } else { Lines::NONE };
            let mut along = 0;
            for _ in 0..depth {
                let mut across = [isa.splat_f32s(0.0); VECTORS];
                for (vector, loaded) in across.iter_mut().enumerate() {
                    *loaded = T::load::<I>(b.add(vector * I::LANES));
                }
                if MODE == KEPT {
                    copy.cast::<[I::f32s; VECTORS]>().write_unaligned(across);
                    copy = copy.add(VECTORS * I::LANES);
                }
                if MODE == FETCHING {
                    next_block.fetch();
                } else if MODE != CACHED {
                    ahead.fetch((VECTORS * I::LANES * size_of::<T>()).div_ceil(LINE_BYTES));
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let factor = isa.splat_f32s(rows[row].offset(along).read());
                    for (sum, &loaded) in sums.iter_mut().zip(&across) {
                        *sum = isa.mul_add_e_f32s(factor, loaded, *sum);
                    }
                }
                along += a_strides[1];
                b = b.wrapping_offset(b_stride);
            }
            if MODE == FETCHING {
                *tile.next_block = next_block;
            }
            for (row, sums) in sums.iter().enumerate() {
                for (vector, &sum) in sums.iter().enumerate() {
                    let cell = cell(row, vector);
                    let total =
                        if accumulate { isa.add_f32s(sum, f32::load::<I>(cell)) } else { sum };
                    cell.cast::<I::f32s>().write_unaligned(total);
                }
            }
        });
    }
}

/// The kernel for `rows` rows of a product in which the rows of `a` and the columns of `b` are
/// contiguous, and `b_stride` apart. It sets `TILE_VECTORS` columns of `c`.
pub(super) fn dotting<I: Isa, T: Stored>(rows: usize) -> TileKernel {
    if const { I::TILE_VECTORS == 4 } {
        for_rows!(rows, dots::<I, T, 4>)
    } else {
        for_rows!(rows, dots::<I, T, 2>)
    }
}

/// # Safety
/// The processor must have the instructions. `a` must have `ROWS` contiguous rows and `b` `COLUMNS`
/// contiguous columns of `T`, each `depth` long, and `c` be valid for `ROWS` × `COLUMNS`.
unsafe fn dots<I: Isa, T: Stored, const COLUMNS: usize, const ROWS: usize>(tile: &Tile) {
    // SAFETY: vectors are read only where they are whole, and the rest of the depth one by one.
    unsafe {
        vectorized!(I, {
            let Tile { a, a_strides, b_stride, c, c_strides, depth, mut ahead, .. } = *tile;
            let isa = I::assume();
            let a_at = |row: usize, at: usize| a.offset(row as isize * a_strides[0]).add(at);
            let b_at = |column: usize, at: usize| {
                tile.b.cast::<T>().offset(column as isize * b_stride).add(at)
            };
            let mut sums = [[isa.splat_f32s(0.0); COLUMNS]; ROWS];
            let whole = depth / I::LANES;
            for at in (0..whole).map(|step| step * I::LANES) {
                let mut down = [isa.splat_f32s(0.0); COLUMNS];
                for (column, loaded) in down.iter_mut().enumerate() {
                    *loaded = T::load::<I>(b_at(column, at));
                }
                ahead.fetch(COLUMNS);
                for (row, sums) in sums.iter_mut().enumerate() {
                    let across = f32::load::<I>(a_at(row, at));
                    for (sum, &loaded) in sums.iter_mut().zip(&down) {
                        *sum = isa.mul_add_e_f32s(across, loaded, *sum);
                    }
                }
            }
            let cell = |row: usize, column: usize| {
                c.offset(row as isize * c_strides[0] + column as isize * c_strides[1])
            };
            for (row, sums) in sums.iter().enumerate() {
                for (column, &sum) in sums.iter().enumerate() {
                    cell(row, column).write(isa.reduce_sum_f32s(sum));
                }
            }
            if whole * I::LANES < depth {
                // With a stride of zero the columns are one and the same.
                for column in 0..if c_strides[1] == 0 && b_stride == 0 { 1 } else { COLUMNS } {
                    for row in 0..ROWS {
                        let term = |at| a_at(row, at).read() * b_at(column, at).read().widen();
                        *cell(row, column) += (whole * I::LANES..depth).map(term).sum::<f32>();
                    }
                }
            }
        });
    }
}
