//! Matrix products.
//!
//! Products in `f32` have kernels of their own, which read weights in their stored layout and type.
//! So have those of short integers, and of `bf16` if the processor multiplies it. The `faer` crate
//! does the wider and the complex types.

mod blocked;
mod cost;
mod deep;
mod grouped;
mod lines;
mod narrow;
mod shared;
mod tile;
mod wide;

pub(super) use blocked::{Panels, depth_block, multiply_rows};
pub(super) use cost::cost_ns;
use cost::slowness;
pub(super) use grouped::Grouped;
use hlostream_backend::memory::Allocation;
use hlostream_compile::kernel::Product;
use hlostream_compile::plan::Base;
use hlostream_compile::view::{Layout, View};
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
use hlostream_pool::Pool;
pub(super) use shared::Shareable;
use smallvec::SmallVec;

use super::context::{KernelContext, MOST_PIECE_NS, Routine, split};
use super::copy::Grid;
use super::epilogue::{Epilogue, InBlocks};
use super::isa::Level;
use super::matrix::MatrixView;

pub(super) struct Products {
    level: Level,
    /// The two operands and the result.
    views: [View; 3],
    batches: [Layout; 3],
}

impl Products {
    pub(super) fn new(product: &Product, level: Level) -> Self {
        let views = [product.lhs.clone(), product.rhs.clone(), product.result.clone()];
        let batch = |View { layout, .. }: &View| Layout {
            start: layout.start,
            axes: layout.axes[..layout.axes.len() - 2].into(),
        };
        Self { level, batches: views.each_ref().map(batch), views }
    }

    /// The three matrices, before their positions in the batch are added.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    unsafe fn origins(&self, context: &KernelContext) -> [MatrixView; 3] {
        self.views.each_ref().map(|view| {
            let axes = &view.layout.axes[view.layout.axes.len() - 2..];
            // SAFETY: the view is from the plan that the frame fits, so its shifts can be read.
            let address = unsafe { context.origin(view) };
            let grid = Grid { address, strides: [axes[0].stride, axes[1].stride] };
            MatrixView { grid, element: view.element, dims: [axes[0].size, axes[1].size] }
        })
    }

    /// The buffers of the operands that never change.
    fn fixed<'a>(&self, context: &KernelContext<'a>) -> SmallVec<[&'a Allocation; 2]> {
        let bases = self.views[..2].iter().map(|view| view.place.base);
        let fixed = bases.filter(|base| matches!(base, Base::Argument(_) | Base::Constant(_)));
        fixed.map(|base| &**context.frame.allocation(base)).collect()
    }

    fn member(&self, origins: [MatrixView; 3], index: usize) -> [MatrixView; 3] {
        [0, 1, 2].map(|at| origins[at].moved(self.batches[at].position(index)))
    }
}

impl Routine for Products {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        // SAFETY: the verifier keeps each member within the frame and the result apart from the
        // operands, and the members of a batch have disjoint results.
        unsafe {
            let origins = self.origins(context);
            let count = self.batches[0].count();
            let one = |index, pool| multiply(self.level, pool, self.member(origins, index));
            let [m, k] = origins[0].dims;
            let n = origins[1].dims[1];
            let cost_ns = cost_ns(m, k, n).saturating_mul(slowness(origins[2].element));
            // The threads help with the last members. A wide product's bits depend on whether it
            // is shared, so for those that never depends on the threads.
            let is_wide = slowness(origins[2].element) > 1;
            let is_few = (is_wide || count < 4 * context.pool.threads()) && cost_ns > 50_000;
            if count == 1 {
                multiply_keeping(
                    self.level,
                    Some(context.pool),
                    self.member(origins, 0),
                    &self.fixed(context),
                );
            } else if is_few || cost_ns > MOST_PIECE_NS {
                context.pool.for_each_long(count, &|index| one(index, Some(context.pool)));
            } else {
                split(context.pool, count, count.saturating_mul(cost_ns), |part| {
                    part.for_each(|index| one(index, None))
                });
            }
        }
        Ok(())
    }

    fn in_blocks(&self) -> Option<&dyn InBlocks> {
        let [lhs, rhs, result] = &self.views;
        let [m, n] = matrix_dims(result);
        let is_tiled = match result.element {
            ElementType::F32 => true,
            ElementType::I32 => {
                [lhs, rhs].iter().all(|view| Product::SHORT_INTEGERS.contains(&view.element))
            }
            _ => false,
        };
        let is_single = self.batches[0].count() == 1;
        (is_single && is_tiled && m.min(n) > narrow::FEW_ROWS).then_some(self)
    }
}

impl InBlocks for Products {
    fn columns(&self) -> [usize; 2] {
        [matrix_dims(&self.views[2])[1], Panels::width(self.level)]
    }

    unsafe fn run_then(&self, context: &KernelContext, epilogue: Epilogue) -> Result<()> {
        let pool = Some(context.pool);
        // SAFETY: the frame is this kernel's, and the product is a single one of `f32` or of short
        // integers.
        unsafe {
            let matrices = self.member(self.origins(context), 0);
            let fixed = self.fixed(context);
            match Grouped::of(self.level, pool, matrices, &fixed) {
                Some(grouped) => grouped.multiply(pool, matrices, &fixed, Some(epilogue)),
                None => blocked::multiply_then(self.level, pool, matrices, Some(epilogue)),
            }
        }
        Ok(())
    }
}

fn matrix_dims(view: &View) -> [usize; 2] {
    let axes = view.layout.axes.last_chunk().expect("a matrix has two axes");
    axes.map(|axis| axis.size)
}

/// Sets `c` to `a × b`, on the pool's threads if it is given.
///
/// # Safety
/// The matrices must be valid and have types that a [`Product`] allows, of which integer operands
/// must be short ones. `c` must overlap neither of the others.
pub(super) unsafe fn multiply(level: Level, pool: Option<&Pool>, matrices: [MatrixView; 3]) {
    // SAFETY: the contract is the same.
    unsafe { multiply_keeping(level, pool, matrices, &[]) }
}

/// May keep a packed copy of an operand with its buffer, if that is one of the `fixed` ones.
///
/// # Safety
/// As for [`multiply`].
unsafe fn multiply_keeping(
    level: Level,
    pool: Option<&Pool>,
    [a, b, c]: [MatrixView; 3],
    fixed: &[&Allocation],
) {
    let given = [a, b, c];
    let flipped = [b, a, c].map(MatrixView::transposed);
    let [m, n] = c.dims;
    let narrow_first = if m <= n { given } else { flipped };
    let by_rows = match c.element {
        ElementType::I32 if n < m / 8 && n < Panels::width(level) => false,
        _ => c.grid.strides[1] == 1 || c.grid.strides[0] != 1 && n >= m,
    };
    let in_tiles = if by_rows { given } else { flipped };
    // SAFETY: each kernel gets the same matrices or their transposes, with the type that it is for
    // and in a layout that it suits.
    unsafe {
        if !matches!(c.element, ElementType::F32 | ElementType::I32) {
            wide::multiply(pool, if m >= n { given } else { flipped });
        } else if c.element == ElementType::F32 && deep::suits(given) {
            deep::multiply(level, pool, given);
        } else if let Some(grouped) = Grouped::of(level, pool, in_tiles, fixed) {
            grouped.multiply(pool, in_tiles, fixed, None);
        } else if narrow::suits(level, narrow_first) {
            narrow::multiply(level, pool, narrow_first);
        } else {
            blocked::multiply(level, pool, in_tiles);
        }
    }
}
