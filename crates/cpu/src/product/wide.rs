//! Products of `f64` and complex matrices.

use hlostream_linalg::RawMatrix;
use hlostream_pool::Pool;

use super::cost::{MOST_BLOCK_NS, cost_ns, for_each, slowness};
use crate::context::{chunks, share, threads_for};
use crate::matrix::MatrixView;

/// Shares blocks of `c` among the threads. A deep product is summed in several rounds.
///
/// # Safety
/// As for [`super::multiply`], with three matrices of one of those types.
pub(super) unsafe fn multiply(pool: Option<&Pool>, [a, b, c]: [MatrixView; 3]) {
    let [m, k] = a.dims;
    let n = b.dims[1];
    let cost_ns = |[m, k, n]: [usize; 3]| cost_ns(m, k, n).saturating_mul(slowness(c.element));
    let threads = pool.map_or(1, |pool| threads_for(pool, cost_ns([m, k, n])));
    let mut block = [m.div_ceil(threads), k, n];
    while cost_ns(block) > 2 * MOST_BLOCK_NS {
        // A cube needs the least packing for its arithmetic.
        let longest = block.iter_mut().max().expect("a block has three sides");
        *longest = longest.div_ceil(2);
    }

    let down = m.div_ceil(block[0]);
    let across = n.div_ceil(block[2]);
    for inner in chunks(0..k, block[1]) {
        let adds = inner.start > 0;
        for_each(pool, down * across, &|piece| {
            let rows = share(m, down, piece / across);
            let columns = share(n, across, piece % across);
            let part = [
                a.part(rows.clone(), inner.clone()),
                b.part(inner.clone(), columns.clone()),
                c.part(rows, columns),
            ];
            let raw = |MatrixView { grid, dims, .. }| RawMatrix {
                start: grid.address.get(),
                dims,
                strides: grid.strides,
            };
            // SAFETY: the matrices are valid and of this type, and pieces write disjoint blocks.
            unsafe { hlostream_linalg::multiply(c.element, part.map(raw), adds) };
        });
    }
}
