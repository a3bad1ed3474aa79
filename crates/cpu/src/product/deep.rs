//! Products whose result is too small to share among threads, but whose sums are long, as in a
//! covariance or the gradient of a small layer. Stretches of the depth are done apart and added up.

use hlostream_pool::Pool;

use super::cost::for_each;
use crate::context::{Scratch, chunks};
use crate::isa::Level;
use crate::matrix::MatrixView;

const STRETCH: usize = 2048;
const MOST_RESULTS: usize = 2048;
/// So many stretches at a time have results of their own.
const MOST_STRETCHES: usize = 64;

pub(super) fn suits([a, _, c]: [MatrixView; 3]) -> bool {
    a.dims[1] >= 4 * STRETCH
        && c.dims[0] * c.dims[1] <= MOST_RESULTS
        && c.dims[0].min(c.dims[1]) > 1
}

/// # Safety
/// As for [`super::multiply`], with a result of `f32`.
pub(super) unsafe fn multiply(level: Level, pool: Option<&Pool>, [a, b, c]: [MatrixView; 3]) {
    let [m, k] = a.dims;
    let n = b.dims[1];
    let mut scratch = Scratch::new((1 + MOST_STRETCHES) * m * n * size_of::<f32>());
    let total = MatrixView::rows(scratch.address(), c.dims, n);
    let partial = |stretch: usize| total.moved(((1 + stretch) * m * n) as isize);
    // SAFETY: the scratch space holds the total and each partial result, which one piece writes.
    unsafe {
        let sums = std::slice::from_raw_parts_mut(total.grid.address.get::<f32>(), m * n);
        sums.fill(0.0);
        for round in chunks(0..k, MOST_STRETCHES * STRETCH) {
            let count = round.len().div_ceil(STRETCH);
            for_each(pool, count, &|stretch| {
                let first = round.start + stretch * STRETCH;
                let inner = first..k.min(first + STRETCH);
                let parts = [a.part(0..m, inner.clone()), b.part(inner, 0..n), partial(stretch)];
                super::multiply(level, None, parts);
            });
            for stretch in 0..count {
                let terms = partial(stretch).grid.address.get::<f32>();
                let terms = std::slice::from_raw_parts(terms, m * n);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        }
        total.copy_to(level, c);
    }
}
