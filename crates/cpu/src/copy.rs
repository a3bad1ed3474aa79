//! Copies between strided views, transposes among them.

use std::cmp::Reverse;

use hlostream_compile::view::{Axis, Layout, View};
use hlostream_ir::error::Result;

use super::address::Address;
use super::context::{KernelContext, Routine, chunks, split, with_word};
use super::isa::{Isa, Level, vectorized, with_isa};

/// A rectangle of elements in memory.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub address: Address,
    /// Between rows and between columns, in elements.
    pub strides: [isize; 2],
}

impl Grid {
    pub(crate) fn at(self, row: usize, column: usize, size: usize) -> Self {
        let position = row as isize * self.strides[0] + column as isize * self.strides[1];
        Self { address: self.address.at(position, size), ..self }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// A copy as a batch of rectangles whose rows run along the destination's innermost axis.
pub(crate) struct Copying {
    level: Level,
    /// Source and destination, each with the rows and the columns as its last two axes.
    views: [View; 2],
    batches: [Layout; 2],
    dims: [usize; 2],
    /// The rows and columns of one piece of work.
    block: [usize; 2],
}

impl Copying {
    pub(crate) fn new(from: &View, to: &View, level: Level) -> Self {
        let pairs = from.layout.axes.iter().zip(&to.layout.axes).map(|(&from, &to)| [from, to]);
        let mut axes: Vec<[Axis; 2]> = pairs.filter(|[from, _]| from.size > 1).collect();
        axes.sort_by_key(|[_, to]| Reverse(to.stride.abs()));
        axes.dedup_by(|inner, outer| {
            let adjoin = (0..2)
                .all(|side| outer[side].stride == inner[side].stride * inner[side].size as isize);
            if adjoin {
                *outer = inner.map(|axis| Axis { size: axis.size * outer[0].size, ..axis });
            }
            adjoin
        });

        let single = [Axis { size: 1, stride: 1 }; 2];
        let columns = axes.pop().unwrap_or(single);
        let across = axes
            .iter()
            .position(|[from, _]| from.stride == 1)
            .filter(|_| columns[0].stride.abs() > 1);
        let rows = across.map(|at| axes.remove(at)).or_else(|| axes.pop()).unwrap_or(single);
        let dims = [rows[0].size, columns[0].size];

        // A transposing block uses whole cache lines on both sides, and few pages.
        let block = if across.is_some() {
            [64, 4096 / dims[0].clamp(1, 64)]
        } else {
            [(4096 / dims[1]).max(1), 1 << 15]
        };

        let side = |at: usize, view: &View| {
            let batch = Layout {
                start: view.layout.start,
                axes: axes.iter().map(|pair| pair[at]).collect(),
            };
            let layout = Layout { start: 0, axes: [rows[at], columns[at]].into_iter().collect() };
            (View { layout, ..view.clone() }, batch)
        };
        let (from, from_batch) = side(0, from);
        let (to, to_batch) = side(1, to);
        Self { level, views: [from, to], batches: [from_batch, to_batch], dims, block }
    }
}

impl Routine for Copying {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        let size = self.views[0].element.size_bytes();
        let grids = self.views.each_ref().map(|view| Grid {
            // SAFETY: the view is from the plan that the frame fits, so its shifts can be read.
            address: unsafe { context.origin(view) },
            strides: [0, 1].map(|axis| view.layout.axes[axis].stride),
        });

        let [down, across] = [0, 1].map(|axis| self.dims[axis].div_ceil(self.block[axis]));
        let batch = self.batches[0].count();
        split(
            context.pool,
            batch * down * across,
            batch * self.dims[0] * self.dims[1] * size / 16,
            |blocks| {
                for block in blocks {
                    let corner =
                        [block / across % down * self.block[0], block % across * self.block[1]];
                    let [from, to] = [0, 1].map(|side| {
                        let address = grids[side]
                            .address
                            .at(self.batches[side].position(block / (across * down)), size);
                        Grid { address, ..grids[side] }.at(corner[0], corner[1], size)
                    });
                    let dims =
                        [0, 1].map(|axis| self.block[axis].min(self.dims[axis] - corner[axis]));
                    // SAFETY: the block lies within both views, and no other block overlaps it.
                    unsafe { copy_grid(self.level, size, from, to, dims) };
                }
            },
        );
        Ok(())
    }
}

/// Copies `dims` rows and columns of elements of `size` bytes.
///
/// # Safety
/// Both grids must be valid for that many, and must not overlap.
pub(crate) unsafe fn copy_grid(level: Level, size: usize, from: Grid, to: Grid, dims: [usize; 2]) {
    // SAFETY: both copies touch only `dims` elements of each grid, of this size, and `level` proves
    // the instructions.
    unsafe {
        if size == 4 && from.strides[0] == 1 && to.strides[1] == 1 && from.strides[1] != 1 {
            return with_isa!(level, I => transpose::<I>(from, to, dims));
        }
        with_isa!(level, I => with_word!(size, T => by_rows::<I, T>(from, to, dims)));
    }
}

/// Copies without calling `memcpy`, which costs more than a short run does.
///
/// # Safety
/// Both pointers must be aligned and valid for `len` elements, and must not overlap.
#[inline(always)]
unsafe fn copy_run<T: Copy>(from: *const T, to: *mut T, len: usize) {
    /// # Safety
    /// As for `copy_run`, with a `len` that is 0 or at least `N`.
    #[inline(always)]
    unsafe fn blocks<T: Copy, const N: usize>(from: *const T, to: *mut T, len: usize) {
        // SAFETY: `len >= N`, and the last block overlaps the one before rather than the end.
        unsafe {
            for at in (0..len).step_by(N).map(|at| at.min(len - N)) {
                to.add(at).cast::<[T; N]>().write(from.add(at).cast::<[T; N]>().read());
            }
        }
    }
    // SAFETY: the caller's pointers are valid for `len` elements, and do not overlap.
    unsafe {
        match len {
            1024.. => from.copy_to_nonoverlapping(to, len),
            16.. => blocks::<T, 16>(from, to, len),
            4.. => blocks::<T, 4>(from, to, len),
            _ => blocks::<T, 1>(from, to, len),
        }
    }
}

/// # Safety
/// As for [`copy_grid`], with elements of type `T`. The processor must have the instructions.
unsafe fn by_rows<I: Isa, T: Copy>(from: Grid, to: Grid, [rows, columns]: [usize; 2]) {
    // SAFETY: every row and column is below its dimension, and so within both grids.
    unsafe {
        vectorized!(
            I,
            for row in 0..rows {
                let [source, target] =
                    [from, to].map(|grid| grid.at(row, 0, size_of::<T>()).address.get::<T>());
                match (from.strides[1], to.strides[1]) {
                    (1, 1) => copy_run(source, target, columns),
                    (0, 1) => {
                        let value = source.read();
                        (0..columns).for_each(|column| target.add(column).write(value));
                    }
                    (read, write) => {
                        for column in 0..columns as isize {
                            target
                                .offset(column * write)
                                .write(source.offset(column * read).read());
                        }
                    }
                }
            }
        );
    }
}

/// Copies 4-byte elements from columns to rows, a square of vectors at a time.
///
/// # Safety
/// As for [`copy_grid`], with contiguous columns in `from` and contiguous rows in `to`. The
/// processor must have the instructions.
unsafe fn transpose<I: Isa>(from: Grid, to: Grid, dims: [usize; 2]) {
    // SAFETY: a ragged edge is covered by a square that overlaps its neighbour, so every square
    // lies within both grids.
    unsafe {
        if dims[0] < I::LANES || dims[1] < I::LANES {
            return match dims[0] > dims[1] {
                true => by_rows::<I, u32>(from.transposed(), to.transposed(), [dims[1], dims[0]]),
                false => by_rows::<I, u32>(from, to, dims),
            };
        }
        let starts =
            |axis: usize| chunks(0..dims[axis], I::LANES).map(|chunk| chunk.end - I::LANES);
        vectorized!(
            I,
            for row in starts(0) {
                for column in starts(1) {
                    let [source, target] =
                        [from, to].map(|grid| grid.at(row, column, 4).address.get::<f32>());
                    let mut square = [bytemuck::Zeroable::zeroed(); 16];
                    for (at, vector) in square.iter_mut().enumerate().take(I::LANES) {
                        *vector = source
                            .offset(at as isize * from.strides[1])
                            .cast::<I::f32s>()
                            .read_unaligned();
                    }
                    for (at, vector) in
                        transposed(I::assume(), square).iter().enumerate().take(I::LANES)
                    {
                        target
                            .offset(at as isize * to.strides[0])
                            .cast::<I::f32s>()
                            .write_unaligned(*vector);
                    }
                }
            }
        );
    }
}

/// Transposes the first `LANES` vectors. Each round of zipping the two halves moves one bit of an
/// element's index from its row to its column.
#[inline(always)]
fn transposed<I: Isa>(isa: I, square: [I::f32s; 16]) -> [I::f32s; 16] {
    #[inline(always)]
    fn round<I: Isa>(isa: I, square: [I::f32s; 16], number: u32) -> [I::f32s; 16] {
        let mut zipped = square;
        if number < I::LANES.ilog2() {
            for at in 0..I::LANES / 2 {
                [zipped[2 * at], zipped[2 * at + 1]] =
                    isa.zip(square[at], square[at + I::LANES / 2]);
            }
        }
        zipped
    }
    round(isa, round(isa, round(isa, round(isa, square, 0), 1), 2), 3)
}
