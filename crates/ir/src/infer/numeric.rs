//! Products, transforms and factorisations.

use smallvec::smallvec;

use super::checks::{Shapes, all_agree, all_same, check_axes, exactly, replace_dim};
use super::reduction::window_counts;
use crate::error::{Result, err};
use crate::tensor::{Dims, ElementType, Shape};
use crate::{ConvolutionSpec, DotAxes, FftKind, Linalg, other_axes, pick};

fn check_product(operands: [&Shape; 2], result: ElementType) -> Result<()> {
    let element = all_agree(&operands, Shape::element_type)?.element_type();
    let family = |element: ElementType| (element.is_float(), element.is_complex());
    require!(family(element) == family(result), "a product of {element} cannot give {result}");
    Ok(())
}

pub(super) fn dot([lhs, rhs]: [&Shape; 2], axes: &DotAxes, result: ElementType) -> Result<Shape> {
    check_product([lhs, rhs], result)?;
    let free_dims = |shape: &Shape, batch: &[usize], contracting: &[usize]| -> Result<Dims> {
        let used: Dims = batch.iter().chain(contracting).copied().collect();
        check_axes("batching and contracting dimensions", &used, shape.rank())?;
        Ok(pick(shape.dims(), &other_axes(shape.rank(), &[&used])))
    };
    let rows = free_dims(lhs, &axes.lhs_batch, &axes.lhs_contracting)?;
    let columns = free_dims(rhs, &axes.rhs_batch, &axes.rhs_contracting)?;
    for (what, left, right) in [
        ("batching", &axes.lhs_batch, &axes.rhs_batch),
        ("contracting", &axes.lhs_contracting, &axes.rhs_contracting),
    ] {
        require!(
            pick(lhs.dims(), left) == pick(rhs.dims(), right),
            "{what} dimensions differ: {left:?} of {lhs} and {right:?} of {rhs}"
        );
    }
    let mut dims = pick(lhs.dims(), &axes.lhs_batch);
    dims.extend(rows.into_iter().chain(columns));
    Ok(Shape::new(result, dims))
}

pub(super) fn convolution([input, kernel]: [&Shape; 2], spec: &ConvolutionSpec) -> Result<Shape> {
    check_product([input, kernel], spec.result)?;
    let spatial = spec.window.len();
    let groups = spec.feature_groups;
    require!(
        input.rank() == spatial + 2 && kernel.rank() == spatial + 2,
        "expected operands of rank {}, found {input} and {kernel}",
        spatial + 2
    );
    require!(
        spec.window.iter().zip(kernel.dims()).all(|(window, &size)| window.size == size),
        "the window's size is not that of the kernel {kernel}"
    );
    let features = input.dims()[spatial + 1];
    let inputs = kernel.dims()[spatial];
    let outputs = kernel.dims()[spatial + 1];
    require!(
        groups > 0 && inputs.checked_mul(groups) == Some(features) && outputs % groups == 0,
        "a kernel from {inputs} to {outputs} features does not fit {features} features in \
         {groups} groups"
    );
    let mut dims = window_counts(&input.dims()[1..], &spec.window)?;
    dims.insert(0, input.dims()[0]);
    dims.push(outputs);
    Ok(Shape::new(spec.result, dims))
}

pub(super) fn fft(operand: &Shape, kind: FftKind, lengths: &[usize]) -> Result<Shape> {
    let element = operand.element_type();
    let defined = match kind {
        FftKind::RealForward => matches!(element, ElementType::F32 | ElementType::F64),
        _ => element.is_complex(),
    };
    require!(defined, "{} is not defined for {operand}", kind.name());
    let length = *lengths.last().ok_or_else(|| err!(InvalidProgram, "expected a length"))?;
    let half = if length == 0 { 0 } else { length / 2 + 1 };
    let (takes, gives, result) = match kind {
        FftKind::Forward | FftKind::Inverse => (length, length, element),
        FftKind::RealForward => (length, half, element.complex()),
        FftKind::RealInverse => (half, length, element.real()),
    };
    require!(
        operand.dims().ends_with(&[&lengths[..lengths.len() - 1], &[takes]].concat()),
        "lengths {lengths:?} do not match {operand}"
    );
    Ok(replace_dim(operand, operand.rank() - 1, gives).with_element(result))
}

/// The batch dimensions, rows and columns.
fn matrices(shape: &Shape) -> Result<(&[usize], usize, usize)> {
    let has_algebra = matches!(shape.element_type().real(), ElementType::F32 | ElementType::F64);
    match shape.dims() {
        [batch @ .., m, n] if has_algebra => Ok((batch, *m, *n)),
        _ => Err(err!(InvalidProgram, "expected floating-point matrices, found {shape}")),
    }
}

pub(super) fn linalg(op: Linalg, operands: &[&Shape]) -> Result<Shapes> {
    let a = match op {
        Linalg::TriangularSolve { .. } | Linalg::HouseholderProduct | Linalg::PivotedQr => {
            exactly::<2>(operands)?[0]
        }
        Linalg::HouseholderMultiply { .. } => exactly::<3>(operands)?[0],
        Linalg::TridiagonalSolve { .. } => exactly::<4>(operands)?[3],
        _ => exactly::<1>(operands)?[0],
    };
    if op != Linalg::PivotedQr {
        all_agree(operands, Shape::element_type)?;
    }
    let element = a.element_type();
    let (batch, m, n) = matrices(a)?;
    let k = m.min(n);
    let each = |element, dims: &[usize]| Shape::new(element, [batch, dims].concat());

    let square = matches!(
        op,
        Linalg::Cholesky { .. }
            | Linalg::TriangularSolve { .. }
            | Linalg::Eigh { .. }
            | Linalg::Eig { .. }
            | Linalg::Hessenberg
            | Linalg::Tridiagonal { .. }
            | Linalg::Schur
    );
    require!(m == n || !square, "expected square matrices, found {a}");

    let check_scales = |scales: &Shape| -> Result<()> {
        let fits = |(&count, outer): (&usize, &[usize])| outer == batch && count <= k;
        require!(scales.dims().split_last().is_some_and(fits), "{scales} does not fit {a}");
        Ok(())
    };
    let check_system = |b: &Shape, left: bool| -> Result<()> {
        let (b_batch, rows, columns) = matrices(b)?;
        let shared = if left { rows } else { columns };
        require!(b_batch == batch && shared == m, "{a} and {b} do not form a system");
        Ok(())
    };

    let off_diagonal = [n.saturating_sub(1)];
    Ok(match op {
        Linalg::Cholesky { .. } => smallvec![a.clone()],
        Linalg::TriangularSolve { left, .. } => {
            check_system(operands[1], left)?;
            smallvec![operands[1].clone()]
        }
        Linalg::Lu => smallvec![a.clone(), each(ElementType::I32, &[k])],
        Linalg::Qr => smallvec![a.clone(), each(element, &[k])],
        Linalg::PivotedQr => {
            let order = each(ElementType::I32, &[n]);
            require!(
                *operands[1] == order,
                "expected {order} to mark columns, found {}",
                operands[1]
            );
            smallvec![a.clone(), order, each(element, &[k])]
        }
        Linalg::HouseholderProduct => {
            check_scales(operands[1])?;
            smallvec![a.clone()]
        }
        Linalg::HouseholderMultiply { left, .. } => {
            check_scales(operands[1])?;
            check_system(operands[2], left)?;
            smallvec![operands[2].clone()]
        }
        Linalg::Hessenberg => smallvec![a.clone(), each(element, &off_diagonal)],
        Linalg::Tridiagonal { .. } => smallvec![
            a.clone(),
            each(element.real(), &[n]),
            each(element.real(), &off_diagonal),
            each(element, &off_diagonal)
        ],
        Linalg::Schur => smallvec![a.clone(), a.clone(), each(element.complex(), &[n])],
        Linalg::Eigh { .. } => smallvec![a.clone(), each(element.real(), &[n])],
        Linalg::Eig { .. } => {
            let vectors = a.with_element(element.complex());
            smallvec![each(element.complex(), &[n]), vectors.clone(), vectors]
        }
        Linalg::Svd { vectors: false, .. } => smallvec![each(element.real(), &[k])],
        Linalg::Svd { full, .. } => {
            let (u, v) = if full { ([m, m], [n, n]) } else { ([m, k], [k, n]) };
            smallvec![each(element.real(), &[k]), each(element, &u), each(element, &v)]
        }
        Linalg::TridiagonalSolve { .. } => {
            let diagonal = all_same(&operands[..3])?;
            require!(*diagonal == each(element, &[m]), "{diagonal} and {a} do not form a system");
            smallvec![a.clone()]
        }
    })
}
