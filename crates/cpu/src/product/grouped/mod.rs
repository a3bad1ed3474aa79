//! Products whose instruction takes several terms of each sum at once.
//!
//! Neighbours in depth are packed into groups of 32 bits. One driver and one [`tile`] serve every
//! [instruction](crate::instruction).

mod block;
mod kept;
#[cfg(test)]
mod tests;
mod tile;

use hlostream_backend::memory::Allocation;
use hlostream_ir::tensor::ElementType;
use hlostream_pool::Pool;
use tile::GroupKernel;

use super::blocked::Panels;
use super::cost::{Cutting, MOST_BLOCK_NS, cost_ns, for_each};
use super::narrow;
use super::tile::TILE_ROWS;
use crate::context::{Scratch, chunks, share};
use crate::epilogue::Epilogue;
use crate::instruction::GroupKernels;
use crate::instruction::packing::{Group, Packing, byte_offset};
use crate::isa::Level;
use crate::matrix::MatrixView;

/// A packed block of `b` has at most so many groups in depth, and so many in all.
const BLOCK_DEPTH: usize = 768;
const BLOCK_GROUPS: usize = 72 << 10;
/// So few rows are bound by memory even in `f32`, and gain nothing from a packed copy.
const MOST_ROWS_IN_F32: usize = 8;
/// Packing an element, and fetching a packed one, take about as long as so many products with it.
const PACKING: f32 = 16.0;
const READING: f32 = 6.0;

/// The instruction for one product, and how its two operands are packed for that.
#[derive(Clone, Copy)]
pub(crate) struct Grouped {
    level: Level,
    kernel: GroupKernel,
    packings: [Packing; 2],
}

impl Grouped {
    /// For any product of `bf16`, if the processor multiplies that.
    pub(crate) fn of_halves(level: Level) -> Option<Self> {
        let kernel = GroupKernels::of(level).halves?;
        Some(Self { level, kernel, packings: [Packing::Pairs; 2] })
    }

    /// `None` if a product of floats is better done in `f32`. `fixed` are as for [`Self::multiply`].
    ///
    /// # Safety
    /// As for [`super::multiply`].
    pub(super) unsafe fn of(
        level: Level,
        pool: Option<&Pool>,
        matrices: [MatrixView; 3],
        fixed: &[&Allocation],
    ) -> Option<Self> {
        // SAFETY: the kernels are this processor's, and the matrices the caller's.
        unsafe { Self::among(GroupKernels::of(level), level, pool, matrices, fixed) }
    }

    /// # Safety
    /// As for [`Self::of`], with kernels that are as wide as the panels of `level`.
    unsafe fn among(
        kernels: GroupKernels<GroupKernel>,
        level: Level,
        pool: Option<&Pool>,
        [a, b, c]: [MatrixView; 3],
        fixed: &[&Allocation],
    ) -> Option<Self> {
        let in_pairs = |kernel| Self { level, kernel, packings: [Packing::Pairs; 2] };
        if c.element != ElementType::I32 {
            let are_halves = [a, b].iter().all(|operand| operand.element == ElementType::Bf16);
            let is_kept = kept::small_buffer_of(b, fixed).is_some();
            let is_tall = a.dims[0] > if is_kept { MOST_ROWS_IN_F32 } else { narrow::FEW_ROWS };
            let is_large = is_tall && b.dims.iter().all(|&size| size > narrow::FEW_ROWS);
            return kernels.halves.filter(|_| are_halves && is_large).map(in_pairs);
        }
        let in_bytes = kernels.bytes.and_then(|(kernel, least)| {
            let packing = |matrix, least| {
                // SAFETY: both operands are valid matrices of short integers.
                let offset = unsafe { byte_offset(level, pool, matrix, least) }?;
                Some(Packing::Bytes { offset, is_signed: least < 0 })
            };
            let packings = [packing(a, least)?, packing(b, i8::MIN.into())?];
            Some(Self { level, kernel, packings })
        });
        Some(in_bytes.unwrap_or(in_pairs(kernels.shorts)))
    }

    /// `fixed` are buffers that never change, in which an operand may lie.
    ///
    /// # Safety
    /// As for [`super::multiply`], with the matrices that it was chosen for.
    pub(crate) unsafe fn multiply(
        self,
        pool: Option<&Pool>,
        [a, b, c]: [MatrixView; 3],
        fixed: &[&Allocation],
        epilogue: Option<Epilogue>,
    ) {
        let [m, k] = a.dims;
        let n = b.dims[1];
        let width = Panels::width(self.level);
        let slivers = m.div_ceil(TILE_ROWS);
        let panels = n.div_ceil(width);
        let terms = self.packings[0].terms();
        let all_groups = k.div_ceil(terms);
        let groups = all_groups.div_ceil(all_groups.div_ceil(BLOCK_DEPTH));

        let depth = groups * terms;
        // SAFETY: `b` is valid.
        let kept = unsafe { self.kept_panels(pool, b, depth, fixed) };

        let across = panels.div_ceil(BLOCK_GROUPS / groups / width);
        let down = cost_ns(m, groups, n.div_ceil(across)).div_ceil(MOST_BLOCK_NS).min(slivers);
        let cutting = Cutting {
            tiles: [slivers, panels],
            fewest: [down, across],
            overhead: [
                if kept.is_some() { READING } else { PACKING } / TILE_ROWS as f32,
                PACKING / width as f32,
            ],
        };
        let [down, across] = cutting.parts(pool, cost_ns(m, k, n));

        for (round, inner) in chunks(0..k, depth).enumerate() {
            let panel_length = self.panel_length(inner.len());
            for_each(pool, across * down, &|piece| {
                let some = share(slivers, down, piece / across);
                let rows = some.start * TILE_ROWS..m.min(some.end * TILE_ROWS);
                let some = share(panels, across, piece % across);
                let columns = some.start * width..n.min(some.end * width);
                let parts =
                    [a.part(rows.clone(), inner.clone()), c.part(rows.clone(), columns.clone())];
                let finish = |some: std::ops::Range<usize>| {
                    if let Some(epilogue) = epilogue.filter(|_| inner.end == k) {
                        epilogue(rows.start + some.start..rows.start + some.end, columns.clone());
                    }
                };
                // SAFETY: the parts lie within the caller's matrices, and pieces write disjoint parts.
                unsafe {
                    let mut scratch;
                    let packed = match &kept {
                        Some(kept) => kept.of_round(round).add(some.start * panel_length),
                        None => {
                            scratch = Scratch::new(some.len() * panel_length * size_of::<Group>());
                            self.fill_panels(
                                b.part(inner.clone(), columns.clone()),
                                scratch.address().get(),
                            );
                            scratch.address().get()
                        }
                    };
                    self.block(parts, packed, inner.start > 0, &finish);
                }
            });
        }
    }
}
