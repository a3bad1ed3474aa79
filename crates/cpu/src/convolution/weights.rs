//! Packs a convolution's weights, from any layout and any of the types that they may have.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use hlostream_backend::memory::Allocation;
use hlostream_compile::plan::Base;
use hlostream_compile::view::{Axis, Layout, View};
use hlostream_ir::error::Result;
use hlostream_pool::Pool;

use super::direct::Direct;
use super::winograd::Winograd;
use crate::address::Address;
use crate::context::{KernelContext, Scratch, split};
use crate::copy::Grid;
use crate::instruction::packing::{self, Group};
use crate::isa::Level;
use crate::matrix::MatrixView;

/// Rows are copied at most this many at a time.
const MOST_ROWS: usize = 256;

/// The algorithm that the weights are arranged for.
#[derive(Clone, Copy)]
pub(super) enum Packing<'a> {
    Strips(&'a Direct),
    Winograd(&'a Winograd),
}

impl Packing<'_> {
    fn size_bytes(self) -> usize {
        match self {
            Self::Strips(direct) => direct.packed_bytes(),
            Self::Winograd(winograd) => winograd.packed_bytes(),
        }
    }
}

/// Packed weights, and whichever memory holds them.
pub(super) struct Packed {
    pub address: Address,
    _kept: Option<Arc<Allocation>>,
    _scratch: Option<Scratch>,
}

pub(super) struct FilterWeights {
    /// `[spatial.., input, output]`
    view: View,
    /// Whether the input is read two features at a time.
    is_paired: bool,
    level: Level,
}

impl FilterWeights {
    pub(super) fn new(view: View, is_paired: bool, level: Level) -> Self {
        Self { view, is_paired, level }
    }

    /// Whether they never change, so that a packed copy can be kept with their buffer.
    pub(super) fn are_fixed(&self) -> bool {
        matches!(self.view.place.base, Base::Argument(_) | Base::Constant(_))
            && self.view.shifts.is_empty()
    }

    /// # Safety
    /// As for [`Routine::run`](crate::context::Routine::run), and the packing must be
    /// for these weights' convolution.
    pub(super) unsafe fn packed(
        &self,
        context: &KernelContext,
        packing: Packing,
    ) -> Result<Packed> {
        // SAFETY: the frame holds the weights, and each call below has room for the packing.
        let pack = |to: Address| unsafe {
            let origin = context.origin(&self.view);
            match packing {
                Packing::Strips(direct) if self.is_paired => {
                    self.pack_pairs(context.pool, origin, direct, to)
                }
                Packing::Strips(direct) => self.pack_strips(context.pool, origin, direct, to),
                Packing::Winograd(winograd) => winograd.pack(
                    context.pool,
                    std::array::from_fn(|tap| self.tap(origin, tap)),
                    to,
                ),
            }
        };
        if self.are_fixed() {
            let buffer = context.frame.allocation(self.view.place.base);
            let kept =
                buffer.repacked(self.key(packing), packing.size_bytes(), |to| pack(to.into()));
            if let Some(kept) = kept {
                return Ok(Packed { address: (&*kept).into(), _kept: Some(kept), _scratch: None });
            }
        }
        let mut scratch = Scratch::try_new(packing.size_bytes())?;
        pack(scratch.address());
        Ok(Packed { address: scratch.address(), _kept: None, _scratch: Some(scratch) })
    }

    /// Tells this copy from others that are kept with the same buffer.
    fn key(&self, packing: Packing) -> u64 {
        let strips = match packing {
            Packing::Strips(direct) => {
                Some((direct.width(), direct.group_features(), self.is_paired))
            }
            Packing::Winograd(_) => None,
        };
        let View { place, element, layout, .. } = &self.view;
        let what = ("convolution", strips, self.level.name(), place.offset_bytes, element, layout);
        BuildHasherDefault::<DefaultHasher>::default().hash_one(what)
    }

    /// The weights for one position in the window, as inputs by all result features.
    fn tap(&self, origin: Address, tap: usize) -> MatrixView {
        let Layout { start, axes } = &self.view.layout;
        let (window, &[inputs, outputs]) = axes.split_last_chunk().expect("there are feature axes");
        let position = Layout { start: *start, axes: window.into() }.position(tap);
        self.matrix(origin, [inputs, outputs]).moved(position)
    }

    fn matrix(&self, origin: Address, axes: [Axis; 2]) -> MatrixView {
        let grid = Grid { address: origin, strides: axes.map(|axis| axis.stride) };
        MatrixView { grid, element: self.view.element, dims: axes.map(|axis| axis.size) }
    }

    /// # Safety
    /// As for [`Self::pack_strips`].
    unsafe fn pack_pairs(&self, pool: &Pool, origin: Address, direct: &Direct, to: Address) {
        let [inputs, outputs] = self.tap(origin, 0).dims;
        let taps = self.view.layout.count() / (inputs * outputs);
        let pairs = inputs.div_ceil(2);
        split(pool, direct.strip_count() * taps, direct.packed_bytes() / 4, |some| {
            for (strip, tap) in some.map(|copy| (copy / taps, copy % taps)) {
                let source = self.tap(origin, tap).part(0..inputs, direct.features(strip).range);
                let target = direct.packed_row(to, strip, tap * pairs).get::<Group>();
                // SAFETY: this tap of this strip lies within both, and no other copy has it.
                unsafe {
                    if source.dims[1] < direct.width() {
                        target.write_bytes(0, pairs * direct.width());
                    }
                    packing::Packing::Pairs.pack(self.level, source, target, [direct.width(), 1]);
                }
            }
        });
    }

    /// # Safety
    /// `origin` must be that of the weights, and `to` writable for [`Direct::packed_bytes`].
    unsafe fn pack_strips(&self, pool: &Pool, origin: Address, direct: &Direct, to: Address) {
        let Layout { start, axes } = &self.view.layout;
        let (&outputs, rows) = axes.split_last().expect("there are feature axes");
        let mut sources = Layout { start: *start, axes: rows.into() }.merged();
        let mut targets = Layout::dense(&sources.dims());
        // Each copy runs along one axis of the rows: one that is contiguous, or else the longest.
        let merit = |&at: &usize| {
            let Axis { size, stride } = sources.axes[at];
            (stride == 1 && size >= 16, size)
        };
        let along = (0..sources.axes.len()).max_by_key(merit).expect("there is an axis");
        let source_axis = sources.axes.remove(along);
        let target_stride = targets.axes.remove(along).stride as usize * direct.width();

        let strips = direct.strip_count();
        let lines = sources.count();
        let copies = strips * lines * source_axis.size.div_ceil(MOST_ROWS);
        split(pool, copies, direct.packed_bytes() / 8, |some| {
            for copy in some {
                let line = copy % lines;
                let strip = copy / lines % strips;
                let first = copy / lines / strips * MOST_ROWS;
                let rows = first..source_axis.size.min(first + MOST_ROWS);
                let features = direct.features(strip).range;
                let source =
                    self.matrix(origin, [source_axis, outputs]).moved(sources.position(line));
                let first_row = direct.packed_row(to, strip, targets.position(line) as usize);
                let target =
                    MatrixView::rows(first_row, [source_axis.size, direct.width()], target_stride);
                // SAFETY: these rows of this strip lie within both, and no other copy has them.
                unsafe {
                    // Spare lanes are computed too, and would be slow if they held subnormal numbers.
                    if features.len() < direct.width() {
                        for row in rows.clone() {
                            let cells = target.grid.at(row, 0, size_of::<f32>()).address;
                            cells.get::<f32>().write_bytes(0, direct.width());
                        }
                    }
                    let target = target.part(rows.clone(), 0..features.len());
                    source.part(rows, features).copy_to(self.level, target);
                }
            }
        });
    }
}
