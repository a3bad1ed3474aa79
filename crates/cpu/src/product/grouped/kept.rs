//! Weights that are packed once, and kept with their buffer.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use hlostream_backend::memory::Allocation;
use hlostream_pool::Pool;

use super::Grouped;
use crate::address::Address;
use crate::instruction::packing::Group;
use crate::matrix::MatrixView;
use crate::product::blocked::Panels;
use crate::product::cost::for_each;

/// A copy of larger ones would double what a large model takes.
const MOST_BUFFER_BYTES: usize = 8 << 20;

/// For each round of a product's depth, all its panels.
pub(super) struct KeptPanels {
    memory: Arc<Allocation>,
    round_length: usize,
}

impl KeptPanels {
    pub(super) fn of_round(&self, round: usize) -> *mut Group {
        Address::from(&*self.memory).get::<Group>().wrapping_add(round * self.round_length)
    }
}

/// The one of some buffers in which a matrix lies, and at what offset, if it may keep a copy.
pub(super) fn small_buffer_of<'a>(
    matrix: MatrixView,
    buffers: &[&'a Allocation],
) -> Option<(&'a Allocation, usize)> {
    buffers.iter().find_map(|&buffer| {
        let offset = matrix.grid.address.0.wrapping_sub(buffer.address());
        let is_small = buffer.size_bytes() <= MOST_BUFFER_BYTES;
        (is_small && offset < buffer.size_bytes()).then_some((buffer, offset))
    })
}

impl Grouped {
    /// `b` in rounds of `depth` rows, if it lies in one of the `fixed` buffers, and a product has
    /// met it before. Data is seldom met twice.
    ///
    /// # Safety
    /// `b` must be the valid matrix that it was chosen for.
    pub(super) unsafe fn kept_panels(
        self,
        pool: Option<&Pool>,
        b: MatrixView,
        depth: usize,
        fixed: &[&Allocation],
    ) -> Option<KeptPanels> {
        let (buffer, offset) = small_buffer_of(b, fixed)?;
        let packing = self.packings[1];
        let how = (self.level.name(), packing.terms(), packing.offset());
        let what = ("panels", offset, b.element, b.dims, b.grid.strides, how);
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(what);

        let [k, n] = b.dims;
        let width = Panels::width(self.level);
        let panels = n.div_ceil(width);
        let rounds = k.div_ceil(depth);
        let round_length = panels * self.panel_length(depth);
        let bytes = rounds * round_length * size_of::<Group>();
        // A broadcast or a narrow matrix may grow by far.
        if bytes > 3 * buffer.size_bytes() || !buffer.is_asked_again(!key) {
            return None;
        }
        let memory = buffer.repacked(key, bytes, |memory| {
            let first = Address::from(memory);
            for_each(pool, rounds * panels, &|piece| {
                let [round, panel] = [piece / panels, piece % panels];
                let part = b.part(
                    round * depth..k.min((round + 1) * depth),
                    panel * width..n.min((panel + 1) * width),
                );
                let skipped = round * round_length + panel * self.panel_length(part.dims[0]);
                // SAFETY: the part lies within `b`, and has its own panel of the memory.
                unsafe { self.fill_panels(part, first.get::<Group>().add(skipped)) };
            });
        })?;
        Some(KeptPanels { memory, round_length })
    }
}
