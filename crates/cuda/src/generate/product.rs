//! Matrix products: by cuBLASLt where it can and the product is worth a library call, and otherwise
//! as a nest, which takes in the elementwise step after it.

use hlostream_compile::kernel::{Kernel, Product};
use hlostream_compile::nest::Nest;
use hlostream_compile::plan::Step;
use hlostream_compile::verify::may_interleave;
use hlostream_compile::view::{Axis, Layout, View};
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;

use super::{ALIGNMENT, KernelGenerator, Work};

/// Up to this many multiplications, a nest is over before the library has started.
const MOST_SMALL: usize = 1 << 15;
/// The longest batch that every cuBLASLt algorithm takes.
const MOST_BATCHED: usize = 65535;

/// The sizes and types of a product, by which the library's refusal of it is remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProductKind {
    sizes: [usize; 4],
    elements: [ElementType; 3],
}

impl ProductKind {
    fn of(product: &Product) -> Self {
        let Product { lhs, rhs, result } = product;
        Self { sizes: product.sizes(), elements: [lhs, rhs, result].map(|view| view.element) }
    }
}

/// `d = a × b` for each of a batch, where `d` is `m × n` and column-major.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gemm {
    pub kind: ProductKind,
    pub batch: usize,
    /// `a`, `b` and `d`.
    pub matrices: [ColumnMatrix; 3],
}

/// A column-major matrix as it is stored. Strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ColumnMatrix {
    pub element: ElementType,
    pub rows: usize,
    pub columns: usize,
    pub column_stride: usize,
    pub batch_stride: usize,
    /// Whether the product uses its transpose.
    pub transposed: bool,
    pub alignment_bytes: usize,
}

impl ColumnMatrix {
    /// A view of `[batch.., rows, columns]`, if the library can read it where it lies.
    fn of(view: &View) -> Option<Self> {
        let (batch, &[down, across]) = view.layout.axes.split_last_chunk()?;
        let batch = Layout { start: 0, axes: batch.into() }.merged().axes;
        let (&[batch], true) = (&batch[..], view.shifts.is_empty()) else { return None };
        let batch_stride = if batch.size == 1 { 0 } else { usize::try_from(batch.stride).ok()? };
        let stored = |rows: Axis, columns: Axis, transposed| {
            let stride = if columns.size == 1 { rows.size as isize } else { columns.stride };
            let column_stride = usize::try_from(i32::try_from(stride).ok()?).ok()?;
            let strides = [column_stride, batch_stride].map(|s| s * view.element.size_bytes());
            let offsets = view.first_place().offset_bytes | strides[0] | strides[1] | ALIGNMENT;
            ((rows.stride == 1 || rows.size == 1) && column_stride >= rows.size).then_some(Self {
                element: view.element,
                rows: rows.size,
                columns: columns.size,
                column_stride,
                batch_stride,
                transposed,
                alignment_bytes: 1 << offsets.trailing_zeros(),
            })
        };
        // A vector can be taken either way. As one long column it keeps its alignment.
        let ways = [stored(across, down, true), stored(down, across, false)];
        ways.into_iter().flatten().max_by_key(|matrix| matrix.rows)
    }
}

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
