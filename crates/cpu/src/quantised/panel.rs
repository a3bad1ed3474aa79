//! The innermost kernel: a few rows times the 32 rows of one panel of the weights.

use std::ops::Range;

use hlostream_ir::tensor::{BLOCK, GROUP_BYTES, Quantisation, SCALES_BYTES};

use crate::address::Address;

/// One block of a row of the other operand.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Activations {
    pub bytes: [i8; BLOCK],
    pub scale: f32,
    /// What a sum starts from, to make up for the offset of the weights.
    pub start: i32,
}

pub(super) struct Panel<'a> {
    pub tiles: *const u8,
    /// `blocks` for each result, one row after another.
    pub rows: *const Activations,
    pub blocks: usize,
    /// Where each row of the result starts, and the part of it to set.
    pub results: &'a [Address],
    pub columns: Range<usize>,
}

/// # Safety
/// The processor must have the instructions that it was chosen for, and the panel be valid, with as
/// many results as the kernel has rows.
pub(super) type PanelKernel = unsafe fn(&Panel);

#[derive(Clone, Copy)]
pub(super) struct PanelKernels {
    /// For one row, for two, and so on.
    pub by_rows: &'static [PanelKernel],
    /// What they add to each weight, where an instruction needs it unsigned.
    pub offset: i32,
}

/// The kernels that a generic function gives for some numbers of rows.
macro_rules! kernels {
    ($function:ident, $lanes:ty, $quantisation:expr, [$($rows:literal),+]) => {
        match $quantisation.bits() {
            8 => PanelKernels {
                by_rows: &[$($function::<$rows, false>),+],
                offset: <$lanes as ByteLanes>::BYTE_OFFSET,
            },
            _ => PanelKernels { by_rows: &[$($function::<$rows, true>),+], offset: 8 },
        }
    };
}

pub(super) use kernels;

/// A vector with four bytes, a sum or a float in each lane.
pub(super) trait ByteLanes: Copy {
    type Floats: Copy;
    const LANES: usize;
    /// What [`Self::load_bytes`] adds to each.
    const BYTE_OFFSET: i32;

    /// # Safety
    /// The processor must have the implementer's instructions.
    unsafe fn splat(number: i32) -> Self;

    /// # Safety
    /// As for [`Self::splat`], and a whole vector must be readable.
    unsafe fn load_bytes(from: *const u8) -> Self;

    /// The low halves of the bytes, and the high ones.
    ///
    /// # Safety
    /// As for [`Self::load_bytes`].
    unsafe fn load_nibbles(from: *const u8) -> [Self; 2];

    /// Adds the four products of each lane.
    ///
    /// # Safety
    /// The processor must have the implementer's instructions.
    unsafe fn add_bytes(self, weights: Self, activations: Self) -> Self;

    /// The same for nibbles. The sum may have another form until [`Self::finish_nibbles`] has had
    /// the eight of a block.
    ///
    /// # Safety
    /// The processor must have the implementer's instructions.
    unsafe fn add_nibbles(self, weights: Self, activations: Self) -> Self;

    /// # Safety
    /// The processor must have the implementer's instructions.
    unsafe fn start_nibbles(start: i32) -> Self;

    /// # Safety
    /// The processor must have the implementer's instructions.
    unsafe fn finish_nibbles(self, start: i32) -> Self;

    /// # Safety
    /// The processor must have the implementer's instructions.
    unsafe fn zeros() -> Self::Floats;

    /// From `bf16`s.
    ///
    /// # Safety
    /// As for [`Self::splat`], and a `bf16` must be readable for each lane.
    unsafe fn load_scales(from: *const u8) -> Self::Floats;

    /// `total + self * scales * scale`.
    ///
    /// # Safety
    /// The processor must have the implementer's instructions.
    unsafe fn add_to(self, total: Self::Floats, scales: Self::Floats, scale: f32) -> Self::Floats;
}

/// The body of a [`PanelKernel`], which keeps `VECTORS` of each row's sums in registers at a time.
///
/// # Safety
/// That of a [`PanelKernel`] of `ROWS` rows with the instructions of `V`, for tiles of nibbles or bytes.
#[inline(always)]
pub(super) unsafe fn multiply<
    V: ByteLanes,
    const VECTORS: usize,
    const ROWS: usize,
    const NIBBLES: bool,
>(
    panel: &Panel,
) {
    let tile_bytes = if NIBBLES { Quantisation::Int4 } else { Quantisation::Int8 }.tile_bytes();
    let width = VECTORS * V::LANES;
    // SAFETY: the columns stay within a tile and the blocks within the panel and the rows.
    unsafe {
        for column in (0..panel.columns.len()).step_by(width) {
            let mut totals = [[V::zeros(); VECTORS]; ROWS];
            for block in 0..panel.blocks {
                let tile = panel.tiles.add(block * tile_bytes);
                let mut rows = [&*panel.rows; ROWS];
                for (row, own) in rows.iter_mut().enumerate() {
                    *own = &*panel.rows.add(row * panel.blocks + block);
                }
                let groups = tile.add(SCALES_BYTES + 4 * column);
                let sums = match NIBBLES {
                    true => sum_nibbles::<V, VECTORS, ROWS>(groups, rows),
                    false => sum_bytes::<V, VECTORS, ROWS>(groups, rows),
                };
                for vector in 0..VECTORS {
                    let scales = V::load_scales(tile.add(2 * (column + vector * V::LANES)));
                    for row in 0..ROWS {
                        let total = &mut totals[row][vector];
                        *total = sums[row][vector].add_to(*total, scales, rows[row].scale);
                    }
                }
            }
            let count = width.min(panel.columns.len() - column);
            for (total, result) in totals.into_iter().zip(panel.results) {
                let to = result.get::<f32>().add(panel.columns.start + column);
                if count == width {
                    to.cast::<[V::Floats; VECTORS]>().write_unaligned(total);
                } else {
                    let spilled = std::hint::black_box(total);
                    to.copy_from_nonoverlapping(spilled.as_ptr().cast(), count);
                }
            }
        }
    }
}

/// The number of a loop's turns. For many rows it is hidden from the compiler, which would unroll
/// the loop, load far ahead, and run out of registers.
#[inline(always)]
fn turns<const ROWS: usize>(count: usize) -> usize {
    if ROWS > 2 { std::hint::black_box(count) } else { count }
}

/// # Safety
/// The instructions of `V` must be there.
#[inline(always)]
unsafe fn four_of<V: ByteLanes>(row: &Activations, group: usize) -> V {
    // SAFETY: a block has eight groups of four bytes, and is aligned for its `i32`.
    unsafe { V::splat(row.bytes.as_ptr().cast::<i32>().add(group).read()) }
}

/// # Safety
/// As for [`multiply`], with `groups` at a column of a tile's first group.
#[inline(always)]
unsafe fn sum_bytes<V: ByteLanes, const VECTORS: usize, const ROWS: usize>(
    groups: *const u8,
    rows: [&Activations; ROWS],
) -> [[V; VECTORS]; ROWS] {
    // SAFETY: a tile of bytes has eight groups.
    unsafe {
        let mut sums = [[V::splat(0); VECTORS]; ROWS];
        for row in 0..ROWS {
            sums[row] = [V::splat(if V::BYTE_OFFSET == 0 { 0 } else { rows[row].start }); VECTORS];
        }
        for group in 0..turns::<ROWS>(8) {
            let mut weights = [V::splat(0); VECTORS];
            for (vector, loaded) in weights.iter_mut().enumerate() {
                *loaded = V::load_bytes(groups.add(group * GROUP_BYTES + 4 * vector * V::LANES));
            }
            for row in 0..ROWS {
                let four = four_of(rows[row], group);
                for (sum, &weights) in sums[row].iter_mut().zip(&weights) {
                    *sum = sum.add_bytes(weights, four);
                }
            }
        }
        sums
    }
}

/// # Safety
/// As for [`sum_bytes`].
#[inline(always)]
unsafe fn sum_nibbles<V: ByteLanes, const VECTORS: usize, const ROWS: usize>(
    groups: *const u8,
    rows: [&Activations; ROWS],
) -> [[V; VECTORS]; ROWS] {
    // SAFETY: a tile of nibbles has four groups.
    unsafe {
        let mut sums = [[V::splat(0); VECTORS]; ROWS];
        for row in 0..ROWS {
            sums[row] = [V::start_nibbles(rows[row].start); VECTORS];
        }
        for group in 0..turns::<ROWS>(4) {
            let mut weights = [[V::splat(0); 2]; VECTORS];
            for (vector, loaded) in weights.iter_mut().enumerate() {
                *loaded = V::load_nibbles(groups.add(group * GROUP_BYTES + 4 * vector * V::LANES));
            }
            for half in 0..2 {
                for row in 0..ROWS {
                    let four = four_of(rows[row], 4 * half + group);
                    for (sum, weights) in sums[row].iter_mut().zip(&weights) {
                        *sum = sum.add_nibbles(weights[half], four);
                    }
                }
            }
        }
        for row in 0..ROWS {
            for sum in &mut sums[row] {
                *sum = sum.finish_nibbles(rows[row].start);
            }
        }
        sums
    }
}
