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
use super::source::Work;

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

impl KernelGenerator<'_> {
    pub(super) fn product(&mut self, product: &Product) -> Result<()> {
        if !self.is_for_library(product) {
            return self.nest(Nest::of_product(product));
        }
        let Product { lhs, rhs, result } = product;
        let element = operand_element(product);
        let [lhs, rhs] = [lhs, rhs].map(|view| match is_readable(view, element) {
            true => Ok(view.clone()),
            false => self.packed(view, element),
        });
        let is_writable = ColumnMatrix::of(result).is_some();
        let target = (!is_writable).then(|| self.scratch(result.element, &result.layout.dims()));
        self.gemm(ProductKind::of(product), [&lhs?, &rhs?, target.as_ref().unwrap_or(result)]);
        target.map_or(Ok(()), |target| self.copy(&target, result))
    }

    /// Does the step `at` and the next as one nest if they are such a pair, and says whether it did.
    pub(super) fn product_with_epilogue(&mut self, at: usize) -> Result<bool> {
        let [Step::Kernel(Kernel::Product(product)), Step::Kernel(Kernel::Nest(after)), ..] =
            &self.plan.steps[at..]
        else {
            return Ok(false);
        };
        let is_pair =
            !self.is_for_library(product) && may_interleave(self.plan, product, &after.nest);
        if is_pair {
            self.nest(Nest::of_product_then(product, &after.nest))?;
        }
        Ok(is_pair)
    }

    fn is_for_library(&self, product: &Product) -> bool {
        let Product { lhs, rhs, result } = product;
        let [batch, m, k, n] = product.sizes();
        let element = operand_element(product);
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
            && !self.refused.contains(&ProductKind::of(product))
    }

    fn gemm(&mut self, kind: ProductKind, [lhs, rhs, result]: [&View; 3]) {
        let matrix = |view: &View| ColumnMatrix::of(view).expect("it was checked, or is dense");
        // A row-major result is the column-major product of the transposes, in the other order.
        let views = match matrix(result).transposed {
            true => [rhs, lhs, result].map(flipped),
            false => [lhs, rhs, result].map(View::clone),
        };
        let gemm = Gemm { kind, batch: kind.sizes[0], matrices: views.each_ref().map(matrix) };
        let index = self.gemms.iter().position(|other| *other == gemm).unwrap_or_else(|| {
            self.gemms.push(gemm);
            self.gemms.len() - 1
        });
        self.work.push(Work::Gemm(index, views.each_ref().map(View::first_place)));
    }
}
