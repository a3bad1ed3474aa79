//! Matrix products: by cuBLASLt where it can and the product is worth a library call, and otherwise
//! as a fold of elementwise products.

use smallvec::smallvec;

use super::copy::{push_load, reordered};
use super::{ALIGNMENT, Command, Generator, first_place};
use crate::compile::kernel::{Expr, ExprKind, Fold, Product};
use crate::compile::view::{Axis, Layout, View};
use crate::ir::{BinaryOp, Op};
use crate::tensor::ElementType;

/// Up to this many multiplications, a fold is over before the library has started.
const MOST_FOLDED: usize = 1 << 15;
/// With so few rows or columns, a product takes no longer than a copy of its operand would.
const THIN: usize = 4;
/// The longest batch that every cuBLASLt algorithm takes.
const MOST_BATCHED: usize = 65535;

/// `d = a × b` for each of a batch, where `d` is `m × n` and column-major.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::backend::cuda) struct Gemm {
    pub batch: usize,
    /// `a`, `b` and `d`.
    pub matrices: [Matrix; 3],
}

/// A column-major matrix as it is stored. Strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::backend::cuda) struct Matrix {
    pub element: ElementType,
    pub rows: usize,
    pub columns: usize,
    pub column_stride: usize,
    pub batch_stride: usize,
    /// Whether the product uses its transpose.
    pub transposed: bool,
    pub alignment_bytes: usize,
}

impl Matrix {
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
            let offsets = first_place(view).offset_bytes | strides[0] | strides[1] | ALIGNMENT;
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
        stored(down, across, false).or_else(|| stored(across, down, true))
    }
}

/// The view with its last two axes exchanged.
fn flipped(view: &View) -> View {
    let rank = view.layout.axes.len();
    reordered(view, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
}

impl Generator {
    pub(super) fn product(&mut self, product: &Product) {
        let Product { lhs, rhs, result } = product;
        let [batch, m, k, n] = product.sizes();
        let element = if lhs.element == rhs.element { lhs.element } else { result.element };
        let is_readable = |view: &View| view.element == element && Matrix::of(view).is_some();
        if !self.options.library
            || result.element.is_integer()
            || (batch * m * n).saturating_mul(k) <= MOST_FOLDED
            || batch > MOST_BATCHED
            || m.max(k).max(n) > i32::MAX as usize
            || (m.min(n) <= THIN && !(is_readable(lhs) && is_readable(rhs)))
        {
            return self.folded_product(product);
        }
        let [lhs, rhs] = [lhs, rhs].map(|view| match is_readable(view) {
            true => view.clone(),
            false => self.packed(view, element),
        });
        let unpacked = Matrix::of(result).is_none();
        let target = unpacked.then(|| self.scratch(result.element, &result.layout.dims()));
        self.gemm([&lhs, &rhs, target.as_ref().unwrap_or(result)]);
        if let Some(target) = target {
            self.copy(&target, result);
        }
    }

    /// A dense copy of a view in scratch memory.
    pub(super) fn packed(&mut self, view: &View, element: ElementType) -> View {
        let copy = self.scratch(element, &view.layout.dims());
        self.convert(view, &copy);
        copy
    }

    fn gemm(&mut self, [lhs, rhs, result]: [&View; 3]) {
        let matrix = |view: &View| Matrix::of(view).expect("the view was checked, or is dense");
        // A row-major result is the column-major product of the transposes, in the other order.
        let views = match matrix(result).transposed {
            true => [rhs, lhs, result].map(flipped),
            false => [lhs, rhs, result].map(View::clone),
        };
        let matrices = views.each_ref().map(matrix);
        let batch = result.layout.count() / (matrices[2].rows * matrices[2].columns);
        let gemm = Gemm { batch, matrices };
        let index = self.gemms.iter().position(|other| *other == gemm).unwrap_or_else(|| {
            self.gemms.push(gemm);
            self.gemms.len() - 1
        });
        self.commands.push(Command::Gemm(index, views.each_ref().map(first_place)));
    }

    fn folded_product(&mut self, product: &Product) {
        let Product { lhs, rhs, result } = product;
        let [batch, m, k, n] = product.sizes();
        let rank = lhs.layout.axes.len();
        let element = result.element;
        let larger = if m > n { &lhs.layout.axes[rank - 1] } else { &rhs.layout.axes[rank - 2] };
        // Threads run along whichever axis is adjacent in the larger operand.
        let (outer, inner, k_at) = match larger.stride {
            1 => (batch * m * n, 1, rank),
            _ if m > n => (batch, m * n, rank - 2),
            _ => (batch * m, n, rank - 1),
        };
        let mut exprs = Vec::new();
        let operands = [(lhs, rank - 1, n), (rhs, rank - 2, m)];
        let [a, b] = operands.map(|(view, depth_at, missing)| {
            let mut view = view.clone();
            let depth = view.layout.axes.remove(depth_at);
            view.layout.axes.insert(depth_at, Axis { size: missing, stride: 0 });
            view.layout.axes.insert(k_at, depth);
            push_load(&mut exprs, view, element)
        });
        let kind = ExprKind::Apply(Op::Binary(BinaryOp::Multiply), smallvec![a, b]);
        exprs.push(Expr { element, per_row: false, kind });
        let in_place = result.layout.is_contiguous() && result.shifts.is_empty();
        let target = (!in_place).then(|| self.scratch(element, &result.layout.dims()));
        let expr = exprs.len() - 1;
        let place = first_place(target.as_ref().unwrap_or(result));
        self.fold_of(
            exprs,
            Fold { op: BinaryOp::Add, expr, outer, reduced: k, inner, result: place },
        );
        if let Some(target) = target {
            self.copy(&target, result);
        }
    }
}
