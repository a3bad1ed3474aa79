//! One packed block of `b`, and the rows of `a` that meet it.

use std::ops::Range;
use std::slice;

use hlostream_ir::tensor::ElementType;

use super::tile::GroupTile;
use super::{BLOCK_DEPTH, Grouped};
use crate::context::{Scratch, chunks};
use crate::instruction::add_sum;
use crate::instruction::packing::{Group, Packing};
use crate::isa::{Isa, with_isa};
use crate::matrix::MatrixView;
use crate::product::blocked::{MOST_TILE_COLUMNS, Panels, STAGED_ROWS};
use crate::product::tile::TILE_ROWS;

type TileBuffer = [[i32; MOST_TILE_COLUMNS]; TILE_ROWS];

impl Grouped {
    fn lanes(self) -> usize {
        with_isa!(self.level, I => I::LANES)
    }

    /// The groups that a panel takes, for a block of some depth.
    pub(super) fn panel_length(self, depth: usize) -> usize {
        (1 + depth.div_ceil(self.packings[1].terms())) * Panels::width(self.level)
    }

    /// Sets `c` to `a × b`, or adds that to it, and tells `finish` of the rows that are done.
    ///
    /// With `a = a' + p` and `b = b' + q` for the packed numbers and their offsets, a sum of `k`
    /// terms is `Σa'b' + pΣb' + q(Σa' + kp)`. The last two are where each column and row starts.
    ///
    /// # Safety
    /// The matrices must be valid parts of those that it was chosen for, and `panels` hold `b`.
    pub(super) unsafe fn block(
        self,
        [a, c]: [MatrixView; 2],
        panels: *mut Group,
        accumulate: bool,
        finish: &dyn Fn(Range<usize>),
    ) {
        let [m, k] = a.dims;
        let panel_length = self.panel_length(k);
        let mut scratch =
            Scratch::new(TILE_ROWS * k.div_ceil(self.packings[0].terms()) * size_of::<Group>());
        for stage in chunks(0..m, STAGED_ROWS) {
            for rows in chunks(stage.clone(), TILE_ROWS) {
                // SAFETY: the scratch space holds one sliver, and the parts lie within the matrices.
                unsafe {
                    let mut tile =
                        self.sliver_of(a.part(rows.clone(), 0..k), scratch.address().get());
                    tile.accumulate = accumulate;
                    for (index, columns) in
                        chunks(0..c.dims[1], Panels::width(self.level)).enumerate()
                    {
                        tile.panel = panels.add(index * panel_length);
                        self.run(&mut tile, c.part(rows.clone(), columns));
                    }
                }
            }
            finish(stage);
        }
    }

    /// # Safety
    /// `b` must be valid, and `panels` have room for it.
    pub(super) unsafe fn fill_panels(self, b: MatrixView, panels: *mut Group) {
        let [depth, count] = b.dims;
        let width = Panels::width(self.level);
        let terms = self.packings[1].terms();
        let length = self.panel_length(depth);
        let all = || {
            chunks(0..count, width)
                .enumerate()
                .map(|(at, columns)| (panels.wrapping_add(at * length), columns))
        };
        // A few rows across all panels at a time reads contiguous rows in order.
        let height = if b.grid.strides[1] == 1 { 16 } else { depth };
        // SAFETY: all writes are within the panels.
        unsafe {
            all().for_each(|(panel, columns)| {
                panel.write_bytes(0, if columns.len() < width { length } else { width })
            });
            for rows in chunks(0..depth, height) {
                for (panel, columns) in all() {
                    let to = panel.add((1 + rows.start / terms) * width);
                    self.packings[1].pack(
                        self.level,
                        b.part(rows.clone(), columns),
                        to,
                        [width, 1],
                    );
                }
            }
            if let Packing::Bytes { .. } = self.packings[1] {
                let mut ones = [Group::from_ne_bytes([1; 4]); BLOCK_DEPTH];
                let ones = GroupTile::new([ones.as_mut_ptr(); TILE_ROWS], 1, depth.div_ceil(terms));
                for (panel, _) in all() {
                    panel.copy_from_nonoverlapping(
                        self.run_apart(GroupTile { panel, vectors: width / self.lanes(), ..ones })
                            [0]
                        .as_ptr(),
                        width,
                    );
                }
            }
        }
    }

    /// A tile for some rows, which are read where they lie if they need no packing.
    ///
    /// # Safety
    /// `a` must be valid and at most a tile high, and `sliver` have room for it.
    unsafe fn sliver_of(self, a: MatrixView, sliver: *mut Group) -> GroupTile {
        let [height, depth] = a.dims;
        let packing = self.packings[0];
        let groups = depth.div_ceil(packing.terms());
        let is_packed = packing.holds_columns_of(a.transposed());
        let start = |row: usize| match is_packed {
            true => a.grid.at(row, 0, a.element.size_bytes()).address.get(),
            false => sliver.wrapping_add(row * groups),
        };
        let rows = std::array::from_fn(|row| start(row.min(height - 1)));
        let mut tile = GroupTile::new(rows, height, groups);
        tile.column_factor = packing.offset();
        if !is_packed {
            // SAFETY: the sliver has room for each row's groups.
            unsafe { packing.pack(self.level, a.transposed(), sliver, [1, groups]) };
        }

        let offset = self.packings[1].offset();
        if let (Packing::Bytes { offset: own_offset, is_signed }, true) = (packing, offset != 0) {
            tile.row_starts = rows.map(|row| {
                // SAFETY: each row has been packed as so many bytes.
                let bytes = unsafe { slice::from_raw_parts(row.cast::<u8>(), depth) };
                let number = |&byte: &u8| if is_signed { (byte as i8).into() } else { byte.into() };
                let sum: i32 = bytes.iter().map(number).fold(0, i32::wrapping_add);
                sum.wrapping_add(own_offset.wrapping_mul(depth as i32)).wrapping_mul(offset)
            });
        }
        tile
    }

    /// # Safety
    /// The tile's rows and panel must be readable, and `c` valid and at most a tile.
    unsafe fn run(self, tile: &mut GroupTile, c: MatrixView) {
        let lanes = self.lanes();
        tile.vectors = c.dims[1].div_ceil(lanes);
        // SAFETY: only whole vectors of contiguous rows are written by the kernel itself.
        unsafe {
            if c.dims == [tile.height, tile.vectors * lanes] && c.grid.strides[1] == 1 {
                tile.c = c.grid.address.get();
                tile.c_stride = c.grid.strides[0];
                return (self.kernel)(tile);
            }
            let buffer = self.run_apart(*tile);
            for (row, sums) in buffer.iter().enumerate().take(c.dims[0]) {
                for (column, &sum) in sums.iter().enumerate().take(c.dims[1]) {
                    let cell = c.grid.at(row, column, size_of::<i32>()).address.get::<i32>();
                    let earlier = tile.accumulate.then(|| cell.read());
                    let are_floats = c.element == ElementType::F32;
                    cell.write(earlier.map_or(sum, |earlier| add_sum(are_floats, earlier, sum)));
                }
            }
        }
    }

    /// The bits of a tile's sums.
    ///
    /// # Safety
    /// The tile's rows and panel must be readable.
    unsafe fn run_apart(self, tile: GroupTile) -> TileBuffer {
        let mut buffer: TileBuffer = [[0; MOST_TILE_COLUMNS]; TILE_ROWS];
        let c = buffer.as_mut_ptr().cast();
        let c_stride = MOST_TILE_COLUMNS as isize;
        // SAFETY: the buffer has room for any tile.
        unsafe { (self.kernel)(&GroupTile { c, c_stride, accumulate: false, ..tile }) };
        buffer
    }
}
