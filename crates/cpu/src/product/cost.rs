//! What a product costs, and the sharing of its blocks among threads.

use hlostream_ir::tensor::ElementType;
use hlostream_pool::Pool;

use super::super::context::MOST_PIECE_NS;

/// Each piece of a product packs its own operands, so it may be longer than other kernels' pieces.
/// At this length, packing takes under 2% of the time.
pub(super) const MOST_BLOCK_NS: usize = 4 * MOST_PIECE_NS;

/// Roughly the time on one core. A narrow product is bound by reading its large operand.
pub(crate) fn cost_ns(m: usize, k: usize, n: usize) -> usize {
    50 + m.min(n).max(6).saturating_mul(k * m.max(n)) / 50
}

/// Roughly how many times longer than in `f32` a product with this type of result takes.
pub(super) fn slowness(element: ElementType) -> usize {
    match element {
        ElementType::F32 | ElementType::I32 => 1,
        ElementType::F64 => 2,
        ElementType::C64 => 4,
        _ => 8,
    }
}

/// Calls `work` for each of `count` pieces, on the pool's threads if it is given.
pub(super) fn for_each(pool: Option<&Pool>, count: usize, work: &(dyn Fn(usize) + Sync)) {
    match pool {
        Some(pool) => pool.for_each(count, work),
        None => (0..count).for_each(work),
    }
}
