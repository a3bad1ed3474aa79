//! Products of `f64` and complex matrices.

use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use num_complex::{Complex32, Complex64};
use num_traits::One;

use super::{MOST_BLOCK_NS, cost_ns, for_each, slowness};
use crate::backend::cpu::context::{chunks, share, threads_for};
use crate::backend::cpu::matrix::MatrixView;
use crate::pool::Pool;
use crate::tensor::ElementType;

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
            // SAFETY: the matrices are valid and of this type, and pieces write disjoint blocks.
            unsafe {
                match c.element {
                    ElementType::F64 => with_faer::<f64>(part, adds),
                    ElementType::C64 => with_faer::<Complex32>(part, adds),
                    _ => with_faer::<Complex64>(part, adds),
                }
            }
        });
    }
}

/// # Safety
/// The matrices must be valid and of type `T`, and nothing else may use `c` meanwhile.
unsafe fn with_faer<T: ComplexField + One>([a, b, c]: [MatrixView; 3], adds: bool) {
    // SAFETY: each view has its matrix's own dimensions and strides, and only `c` is borrowed
    // mutably.
    unsafe {
        let [a, b] = [a, b].map(|MatrixView { grid, dims, .. }| {
            MatRef::<T>::from_raw_parts(
                grid.address.get(),
                dims[0],
                dims[1],
                grid.strides[0],
                grid.strides[1],
            )
        });
        let MatrixView { grid, dims, .. } = c;
        let c = MatMut::<T>::from_raw_parts_mut(
            grid.address.get(),
            dims[0],
            dims[1],
            grid.strides[0],
            grid.strides[1],
        );
        matmul(c, if adds { Accum::Add } else { Accum::Replace }, a, b, T::one(), Par::Seq);
    }
}
