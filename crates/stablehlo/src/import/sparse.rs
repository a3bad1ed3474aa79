//! JAX's product of a sparse matrix with a dense one, as a gather and a scatter.

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::eval::Scalar;
use hlostream_ir::lower::combiner;
use hlostream_ir::tensor::{ElementType, Shape};
use hlostream_ir::{BinaryOp, Indexing, Op, ValueId, Window};

use super::folding::call_signature;
use super::{Importer, exactly};
use crate::syntax::Operation;

/// The matrix is in compressed rows: its entries, where each row starts among them, and their columns.
pub(super) fn csr_product(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueId> {
    let [entries, row_starts, columns, dense] = exactly(&call_signature(cx, op, operands)?.0)?;
    let dense_shape = cx.shape(dense).clone();
    ensure!(
        [entries, row_starts, columns].iter().all(|&vector| cx.shape(vector).rank() == 1)
            && cx.dim(row_starts, 0)? > 0
            && matches!(dense_shape.rank(), 1 | 2),
        InvalidProgram,
        "expected the three vectors of a matrix in compressed rows, and a vector or a matrix"
    );
    let mut dims = cx.dims(dense);
    dims[0] = cx.dim(row_starts, 0)? - 1;
    let zeros = cx.zeros(&dense_shape.with_dims(&dims))?;
    let count = cx.dim(entries, 0)?;
    if count == 0 || dense_shape.element_count() == 0 {
        return Ok(zeros);
    }

    let whole_rows =
        Box::new(Indexing { window_axes: (1..dims.len()).collect(), ..Indexing::flat(1) });
    dims[0] = 1;
    let gather = Op::Gather { indexing: whole_rows.clone(), slice_sizes: dims };
    let factors = cx.value(gather, &[dense, columns])?;
    let dims = cx.dims(factors);
    let entries = cx.broadcast(entries, &dims, &[0])?;
    let terms = cx.value(Op::Binary(BinaryOp::Multiply), &[entries, factors])?;

    let rows = rows_of_entries(cx, row_starts, count)?;
    let combine = combiner(BinaryOp::Add, dense_shape.element_type())?;
    cx.value(Op::Scatter { indexing: whole_rows, combine }, &[zeros, rows, terms])
}

/// An entry's row is the last of those that start at or before it. Padding after the last row gets
/// a row outside the result, which the scatter skips.
fn rows_of_entries(cx: &mut Importer, row_starts: ValueId, count: usize) -> Result<ValueId> {
    let add = combiner(BinaryOp::Add, ElementType::I32)?;
    let zeros = cx.zeros(&Shape::new(ElementType::I32, [count]))?;
    let shape = cx.shape(row_starts).with_element(ElementType::I32);
    let ones = cx.splat(Scalar::Int(1), &shape)?;
    let mark = Op::Scatter { indexing: Box::new(Indexing::flat(1)), combine: add.clone() };
    let starts_here = cx.value(mark, &[zeros, row_starts, ones])?;

    let window = vec![Window { pad_low: count as i64 - 1, ..Window::of_size(count) }];
    let zero = cx.constant(0i32)?;
    let started = cx.value(Op::ReduceWindow { window, body: add }, &[starts_here, zero])?;
    Ok(cx.formula([started], |[started]| [started - 1])?[0])
}
