//! Matrix products: by cuBLASLt where it can and the product is worth a library call, and otherwise
//! as a nest, which takes in the elementwise step after it.

use hlostream_compile::kernel::{Kernel, Product};
use hlostream_compile::nest::Nest;
use hlostream_compile::plan::Step;
use hlostream_compile::verify::may_interleave;
use hlostream_compile::view::View;
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;

use super::gemm::{ColumnMatrix, Gemm, ProductKind};
use super::generator::KernelGenerator;
use super::routines::Routine;

/// Up to this many multiplications, a nest is over before the library has started.
const MOST_SMALL: usize = 1 << 15;
/// The longest batch that every cuBLASLt algorithm takes.
const MOST_BATCHED: usize = 65535;

/// The view with its last two axes exchanged.
fn flipped(view: &View) -> View {
    let rank = view.layout.axes.len();
    view.reordered(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
}

/// The type in which the library takes both operands.
fn operand_element(Product { lhs, rhs, result }: &Product) -> ElementType {
    if lhs.element == rhs.element { lhs.element } else { result.element }
}

fn is_readable(view: &View, element: ElementType) -> bool {
    view.element == element && ColumnMatrix::of(view).is_some()
}

fn is_worth_a_call(product: &Product, element: ElementType) -> bool {
    let Product { lhs, rhs, result } = product;
    let [batch, m, k, n] = product.sizes();
    let most_thin = match is_readable(lhs, element) && is_readable(rhs, element) {
        true => Product::THIN,
        // The library would need a copy of an operand.
        false => 4 * Product::THIN,
    };
    !result.element.is_integer()
        && (batch * m * n).saturating_mul(k) > MOST_SMALL
        && m.min(n) > most_thin
        && k > Product::THIN
        && batch <= MOST_BATCHED
        && m.max(k).max(n) <= i32::MAX as usize
}

impl KernelGenerator<'_> {
    pub(super) fn product(&mut self, product: &Product) -> Result<()> {
        let Some(kind) = self.library_kind(product) else {
            return self.nest(Nest::of_product(product));
        };
        let Product { lhs, rhs, result } = product;
        let [lhs, rhs] = [lhs, rhs].map(|view| match is_readable(view, kind.operands) {
            true => Ok(view.clone()),
            false => self.packed(view, kind.operands),
        });
        let is_writable = is_readable(result, kind.result);
        let target = (!is_writable).then(|| self.scratch(kind.result, &result.layout.dims()));
        self.gemm(kind, [&lhs?, &rhs?, target.as_ref().unwrap_or(result)]);
        target.map_or(Ok(()), |target| self.convert(&target, result))
    }

    /// Does the step `at` and the next as one nest if they are such a pair, and says whether it did.
    pub(super) fn product_with_epilogue(&mut self, at: usize) -> Result<bool> {
        let [Step::Kernel(first @ Kernel::Product(product)), Step::Kernel(Kernel::Nest(after)), ..] =
            &self.plan.steps[at..]
        else {
            return Ok(false);
        };
        let is_pair =
            self.library_kind(product).is_none() && may_interleave(self.plan, first, &after.nest);
        if is_pair {
            self.nest(Nest::of_product_then(product, &after.nest))?;
        }
        Ok(is_pair)
    }

    /// The types in which the library does a product, if it is worth a call and is not refused.
    fn library_kind(&self, product: &Product) -> Option<ProductKind> {
        let own = ProductKind {
            sizes: product.sizes(),
            operands: operand_element(product),
            result: product.result.element,
        };
        let is_refused = |kind: &ProductKind| {
            self.refused
                .iter()
                .any(|routine| matches!(routine, Routine::Gemm(g) if g.kind == *kind))
        };
        let taken = [own, own.widened()].into_iter().find(|kind| !is_refused(kind));
        taken.filter(|kind| is_worth_a_call(product, kind.operands))
    }

    fn gemm(&mut self, kind: ProductKind, [lhs, rhs, result]: [&View; 3]) {
        let matrix = |view: &View| ColumnMatrix::of(view).expect("it was checked, or is dense");
        // A row-major result is the column-major product of the transposes, in the other order.
        let views = match matrix(result).transposed {
            true => [rhs, lhs, result].map(flipped),
            false => [lhs, rhs, result].map(View::clone),
        };
        let gemm = Gemm { kind, batch: kind.sizes[0], matrices: views.each_ref().map(matrix) };
        self.call(Routine::Gemm(gemm), &views.each_ref());
    }
}
