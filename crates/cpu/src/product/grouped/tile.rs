//! The innermost kernel, which keeps a tile of sums in registers.

use pulp::Simd;

use crate::instruction::packing::Group;
use crate::instruction::{ForInstruction, Groups, Instruction};
use crate::isa::{Isa, prefetch};
use crate::product::tile::TILE_ROWS;

#[derive(Clone, Copy)]
pub(super) struct GroupTile {
    pub rows: [*mut Group; TILE_ROWS],
    /// Integers that each row's sums start with, besides those of the columns.
    pub row_starts: [i32; TILE_ROWS],
    /// The sums of the columns if they are of bytes, and then a row of groups for each step in depth.
    pub panel: *mut Group,
    /// What the sum of a column is multiplied by, to start that column.
    pub column_factor: i32,
    pub groups: usize,
    /// How many of the rows to do. It is even.
    pub height: usize,
    /// How many of a panel's vectors to do.
    pub vectors: usize,
    pub c: *mut i32,
    pub c_stride: isize,
    /// Whether to add to `c` rather than set it.
    pub accumulate: bool,
}

impl GroupTile {
    /// For at least `height` rows. It has no panel, width or result yet.
    pub(super) fn new(rows: [*mut Group; TILE_ROWS], height: usize, groups: usize) -> Self {
        Self {
            rows,
            row_starts: [0; TILE_ROWS],
            panel: std::ptr::null_mut(),
            column_factor: 0,
            groups,
            height: height.next_multiple_of(2),
            vectors: 0,
            c: std::ptr::null_mut(),
            c_stride: 0,
            accumulate: false,
        }
    }
}

/// # Safety
/// The processor must have its instructions, and the pointers must be valid for a whole tile.
pub(super) type GroupKernel = unsafe fn(&GroupTile);

impl ForInstruction for GroupKernel {
    fn with<X: Instruction>() -> Self {
        // SAFETY: a kernel's contract is that of `of_height`.
        |tile| unsafe {
            match tile.height {
                2 => of_height::<X, 2>(tile),
                4 => of_height::<X, 4>(tile),
                _ => of_height::<X, TILE_ROWS>(tile),
            }
        }
    }
}

/// # Safety
/// That of a [`GroupKernel`], for tiles of so many rows.
unsafe fn of_height<X: Instruction, const ROWS: usize>(tile: &GroupTile) {
    // SAFETY: the tile is no wider than the panels of these instructions.
    unsafe {
        X::enable(
            #[inline(always)]
            || match tile.vectors {
                1 => sum::<X, ROWS, 1>(tile),
                3 if const { X::Isa::TILE_VECTORS == 4 } => sum::<X, ROWS, 3>(tile),
                4 if const { X::Isa::TILE_VECTORS == 4 } => sum::<X, ROWS, 4>(tile),
                _ => sum::<X, ROWS, 2>(tile),
            },
        )
    }
}

/// # Safety
/// That of a [`GroupKernel`], for tiles of so many rows and vectors.
#[inline(always)]
unsafe fn sum<X: Instruction, const ROWS: usize, const VECTORS: usize>(tile: &GroupTile) {
    let GroupTile {
        rows, row_starts, panel, column_factor, groups, c, c_stride, accumulate, ..
    } = *tile;
    // SAFETY: the loops read `groups` groups of each row and column, and write one tile of `c`.
    unsafe {
        let isa = X::Isa::assume();
        let panel_row = |row: usize| {
            let first = panel.cast::<Groups<X>>().add(row * X::Isa::TILE_VECTORS);
            first.cast::<[Groups<X>; VECTORS]>().read_unaligned()
        };
        for row in 0..ROWS as isize {
            let cells = c.wrapping_offset(row * c_stride).cast::<Groups<X>>();
            (0..VECTORS).for_each(|vector| prefetch(cells.wrapping_add(vector)));
        }
        let mut sums = [[isa.splat_i32s(0); VECTORS]; ROWS];
        if !X::SUMS_FLOATS {
            for (vector, column_sums) in panel_row(0).into_iter().enumerate() {
                let starts = isa.mul_i32s(column_sums, isa.splat_i32s(column_factor));
                for (sums, start) in sums.iter_mut().zip(row_starts) {
                    sums[vector] = isa.add_i32s(starts, isa.splat_i32s(start));
                }
            }
        }
        let done = X::add_several_groups(&mut sums, &rows, |group| panel_row(1 + group), groups);
        for group in done..groups {
            let across = panel_row(1 + group);
            for (sums, row) in sums.iter_mut().zip(rows) {
                let factors = isa.splat_i32s(row.add(group).read_unaligned());
                for (sum, &loaded) in sums.iter_mut().zip(&across) {
                    *sum = X::add_products(*sum, factors, loaded);
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let cells = c.offset(row as isize * c_stride).cast::<Groups<X>>();
            for (vector, sum) in sums.into_iter().enumerate() {
                let cell = cells.add(vector);
                let total = if accumulate { X::add_sums(sum, cell.read_unaligned()) } else { sum };
                cell.write_unaligned(total);
            }
        }
    }
}
