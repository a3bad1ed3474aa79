//! Householder reflectors in LAPACK's form, `I - scale v v*`, where `v` is a 1 followed by a stored
//! tail. `faer` has other conventions, which would change the signs that programs see.
//!
//! Matrices here are column-major.

use faer::dyn_stack::{MemStack, StackReq};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};
use hlostream_pool::Pool;

use super::blocks::{add_product, adjoint, plain};
use super::field::{Field, add_scaled, dot, length, unit_scale, with_vectors};
use super::problem::{is_cancelled, room, zeros};

/// This many reflectors are applied at once, by matrix products.
pub(crate) const BLOCK: usize = 32;

/// Whether a target is large enough for matrix products to pay.
fn suits_blocks(height: usize, columns: usize) -> bool {
    height >= 2 * BLOCK && columns >= BLOCK
}

/// Finds the reflector whose adjoint takes `column` to a real multiple of the first unit vector.
/// That multiple and the tail replace the column. Gives the scale.
#[inline(always)]
pub(crate) fn make<T: Field>(column: &mut [T]) -> T {
    let mut tail_length = length(&column[1..]);
    if tail_length == 0.0 && column[0].im() == 0.0 {
        return T::zero();
    }
    // The columns of a matrix of low rank dwindle to subnormal numbers, whose few digits would not
    // give an orthogonal reflector.
    let mut factor = 1.0;
    if !(1e-18..1e18).contains(&(tail_length + column[0].size())) {
        factor = unit_scale(column);
        column.iter_mut().for_each(|entry| *entry = entry.scaled(factor));
        tail_length = length(&column[1..]);
    }

    let head = column[0].cast::<T::Wide>();
    let image = -(head.size_squared() + tail_length * tail_length).sqrt().copysign(head.re());
    let difference = head - T::Wide::of_real(image);
    let inverse = T::Wide::of_real(1.0).over(difference).cast::<T>();
    column[1..].iter_mut().for_each(|entry| *entry *= inverse);
    column[0] = T::of_real(image / factor);
    T::of_parts(-difference.re() / image, -difference.im() / image)
}

/// Multiplies a column by a reflector.
#[inline(always)]
pub(crate) fn reflect<T: Field>(tail: &[T], scale: T, column: &mut [T]) {
    if let (false, [head, rest @ ..]) = (scale.is_zero(), column) {
        let amount = scale * (*head + dot(tail, rest));
        *head -= amount;
        add_scaled(rest, -amount, tail);
    }
}

/// A product of reflectors, of which the first acts on the rows from `first_row` on, and each later
/// one on a row fewer.
#[derive(Clone, Copy)]
pub(crate) struct Reflectors<'a, T> {
    /// One for each reflector, with its tail at the bottom.
    pub columns: &'a [T],
    pub height: usize,
    pub first_row: usize,
    pub scales: &'a [T],
}

impl<T: Field> Reflectors<'_, T> {
    /// The working memory for targets of at most this size.
    pub(crate) fn workspace(height: usize, columns: usize) -> StackReq {
        if !suits_blocks(height, columns) {
            return StackReq::EMPTY;
        }
        room::<T>(&[height, BLOCK, BLOCK, columns, columns].map(|size| size.saturating_mul(BLOCK)))
    }

    fn tail(&self, index: usize) -> &[T] {
        &self.columns[index * self.height..][self.first_row + index + 1..self.height]
    }

    /// The `index`th group of at most [`BLOCK`].
    fn block(&self, index: usize) -> Self {
        let start = index * BLOCK;
        Self {
            columns: &self.columns[start * self.height..],
            height: self.height,
            first_row: self.first_row + start,
            scales: &self.scales[start..self.scales.len().min(start + BLOCK)],
        }
    }

    /// Multiplies columns from the left by the product, or by its adjoint.
    pub(crate) fn apply(
        &self,
        pool: Option<&Pool>,
        adjoint: bool,
        target: &mut [T],
        stack: &mut MemStack,
    ) {
        for index in in_order(self.scales.len().div_ceil(BLOCK), adjoint) {
            self.block(index).apply_block(pool, adjoint, target, stack);
        }
    }

    /// Sets `target` to the first columns of the product.
    pub(crate) fn expand(&self, pool: Option<&Pool>, target: &mut [T], stack: &mut MemStack) {
        target.fill(T::zero());
        target.iter_mut().step_by(self.height + 1).take(self.height).for_each(|one| one.set_one());
        for index in (0..self.scales.len().div_ceil(BLOCK)).rev() {
            // Earlier columns are still zero in the rows that this block acts on.
            let block = self.block(index);
            block.apply_block(pool, false, &mut target[block.first_row * self.height..], stack);
        }
    }

    fn apply_block(
        &self,
        pool: Option<&Pool>,
        adjoint: bool,
        target: &mut [T],
        stack: &mut MemStack,
    ) {
        if is_cancelled() {
            return;
        }
        let columns = target.len() / self.height;
        if suits_blocks(self.height - self.first_row, columns) {
            let target = MatMut::from_column_major_slice_mut(target, self.height, columns);
            return self.apply_as_products(
                pool,
                adjoint,
                target.get_mut(self.first_row.., ..),
                stack,
            );
        }
        with_vectors!(for index in in_order(self.scales.len(), adjoint) {
            let scale = if adjoint { self.scales[index].conjugate() } else { self.scales[index] };
            for column in target.chunks_exact_mut(self.height) {
                reflect(self.tail(index), scale, &mut column[self.first_row + index..]);
            }
        });
    }

    /// The product of the reflectors is `I - V W V*`, for their vectors V and a triangle W.
    fn apply_as_products(
        &self,
        pool: Option<&Pool>,
        take_adjoint: bool,
        target: MatMut<T>,
        stack: &mut MemStack,
    ) {
        let count = self.scales.len();
        let (rows, columns) = target.shape();
        let (vectors, stack) = zeros::<T>(stack, rows * count);
        for (index, vector) in vectors.chunks_exact_mut(rows).enumerate() {
            vector[index] = T::one();
            vector[index + 1..].copy_from_slice(self.tail(index));
        }
        let vectors = MatRef::from_column_major_slice(vectors, rows, count);

        let (mut overlaps, stack) = zero_matrix(stack, count, count);
        add_product(pool, overlaps.rb_mut(), 1.0, adjoint(vectors), plain(vectors));
        let (triangle, stack) = zeros::<T>(stack, count * count);
        for (j, &scale) in self.scales.iter().enumerate() {
            let (earlier, column) = triangle.split_at_mut(j * count);
            for (k, earlier) in earlier.chunks_exact(count).enumerate() {
                add_scaled(&mut column[..=k], -scale * overlaps[(k, j)], earlier);
            }
            column[j] = scale;
        }
        let triangle = MatRef::from_column_major_slice(triangle, count, count);
        let triangle = if take_adjoint { adjoint(triangle) } else { plain(triangle) };

        let (mut projections, stack) = zero_matrix(stack, count, columns);
        let (mut amounts, _) = zero_matrix(stack, count, columns);
        add_product(pool, projections.rb_mut(), 1.0, adjoint(vectors), plain(target.rb()));
        add_product(pool, amounts.rb_mut(), 1.0, triangle, plain(projections.rb()));
        add_product(pool, target, -1.0, plain(vectors), plain(amounts.rb()));
    }
}

/// The order in which the factors of a product meet a column: last first, unless it is the adjoint.
fn in_order(count: usize, adjoint: bool) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| if adjoint { index } else { count - 1 - index })
}

fn zero_matrix<T: Field>(
    stack: &mut MemStack,
    rows: usize,
    columns: usize,
) -> (MatMut<'_, T>, &mut MemStack) {
    let (run, rest) = zeros(stack, rows * columns);
    (MatMut::from_column_major_slice_mut(run, rows, columns), rest)
}
