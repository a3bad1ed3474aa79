//! The factorisations that StableHLO has no op for, as the custom calls that JAX writes.

use std::fmt;

use super::text::join;
use super::{Printer, Typed};
use crate::tensor::{ElementType, Shape};
use crate::{Linalg, Node};

/// The custom call's target, and its options.
fn routine(op: Linalg, element: ElementType, n: usize) -> (String, String) {
    let letters = |options: &[(&str, u8)]| {
        join(options.iter().map(|(name, letter)| format!("{name} = {letter} : ui8")))
    };
    let triangle = |lower| ("uplo", if lower { b'L' } else { b'U' });
    let vectors = |name, wanted| (name, if wanted { b'V' } else { b'N' });

    let (real, complex, options) = match op {
        Linalg::Lu => ("getrf", "getrf", String::new()),
        Linalg::Qr => ("geqrf", "geqrf", String::new()),
        Linalg::PivotedQr => ("geqp3", "geqp3", String::new()),
        Linalg::HouseholderProduct => ("orgqr", "ungqr", String::new()),
        Linalg::HouseholderMultiply { left, adjoint } => {
            ("ormqr", "unmqr", format!("left = {left}, transpose = {adjoint}"))
        }
        Linalg::Hessenberg => ("gehrd", "gehrd", format!("low = 1 : i32, high = {n} : i32")),
        Linalg::Tridiagonal { lower } => ("sytrd", "hetrd", letters(&[triangle(lower)])),
        Linalg::Schur => ("gees", "gees", letters(&[("mode", b'V'), ("sort", b'N')])),
        Linalg::Eigh { lower } => ("syevd", "heevd", letters(&[("mode", b'V'), triangle(lower)])),
        Linalg::Eig { left, right } => (
            "geev",
            "geev",
            letters(&[vectors("compute_left", left), vectors("compute_right", right)]),
        ),
        Linalg::Svd { vectors: false, .. } => ("gesdd", "gesdd", letters(&[("mode", b'N')])),
        Linalg::Svd { full, .. } => {
            ("gesdd", "gesdd", letters(&[("mode", if full { b'A' } else { b'S' })]))
        }
        Linalg::TridiagonalSolve { perturb: false } => ("gtsv", "gtsv", String::new()),
        Linalg::TridiagonalSolve { perturb: true } => {
            return ("tridiagonal_solve_perturbed_ffi".into(), String::new());
        }
        Linalg::Cholesky { .. } | Linalg::TriangularSolve { .. } => {
            unreachable!("StableHLO has {op:?}")
        }
    };

    let name = match element {
        ElementType::C64 => format!("c{complex}"),
        ElementType::C128 => format!("z{complex}"),
        ElementType::F64 => format!("d{real}"),
        _ => format!("s{real}"),
    };
    (format!("lapack_{name}_ffi"), options)
}

fn has_status(op: Linalg) -> bool {
    !matches!(
        op,
        Linalg::Qr
            | Linalg::PivotedQr
            | Linalg::HouseholderProduct
            | Linalg::HouseholderMultiply { .. }
            | Linalg::TridiagonalSolve { perturb: true }
    )
}

/// Matrices are column-major; all else is row-major.
fn layouts(values: &[(Typed, usize)], matrix_rank: usize) -> String {
    join(values.iter().map(|&(_, rank)| {
        let mut order = Vec::from_iter((0..rank).rev());
        if rank == matrix_rank {
            order.swap(0, 1);
        }
        let contents = if rank == 0 { String::new() } else { format!("{order:?}") };
        format!("dense<{contents}> : tensor<{rank}xindex>")
    }))
}

impl Printer<'_> {
    pub(super) fn lapack(&mut self, op: Linalg, node: &Node) -> fmt::Result {
        let graph = self.graph;
        let [operands, mut results] = [&node.operands, &node.results].map(|values| {
            Vec::from_iter(
                values.iter().map(|&value| (self.value(value), graph.shape(value).rank())),
            )
        });

        let matrix_position = if matches!(op, Linalg::TridiagonalSolve { .. }) { 3 } else { 0 };
        let matrix = graph.shape(node.operands[matrix_position]);
        let (batch, &[m, n]) = matrix.dims().split_last_chunk().expect("verified to be matrices");
        let element = matrix.element_type();
        let mut extra = |element, dims: &[usize]| {
            (self.temporary(Shape::new(element, [batch, dims].concat())), batch.len() + dims.len())
        };

        // LAPACK has more results than the core op, and gives real matrices' eigenvalues in parts.
        let mut eigenvalues = None;
        match op {
            Linalg::Svd { vectors, .. } => {
                results.insert(0, extra(element, &[m, n]));
                if !vectors {
                    results
                        .extend([extra(element, &[m, m.min(n)]), extra(element, &[m.min(n), n])]);
                }
            }
            Linalg::TridiagonalSolve { perturb: false } => {
                drop(results.splice(..0, [(); 3].map(|()| extra(element, &[m]))))
            }
            Linalg::Eig { .. } | Linalg::Schur if !element.is_complex() => {
                let at = if op == Linalg::Schur { 2 } else { 0 };
                let parts = [(); 2].map(|()| extra(element, &[n]));
                eigenvalues = results.splice(at..=at, parts).next().map(|(whole, _)| (whole, at));
            }
            _ => {}
        }
        if op == Linalg::Schur {
            // How many eigenvalues were sorted to the front.
            results.push(extra(ElementType::I32, &[]));
        }
        if has_status(op) {
            results.push(extra(ElementType::I32, &[]));
        }

        let (name, options) = routine(op, element, n);
        let attributes = format!(
            "call_target_name = \"{name}\", mhlo.backend_config = {{{options}}}, \
             operand_layouts = [{}], result_layouts = [{}]",
            layouts(&operands, matrix.rank()),
            layouts(&results, matrix.rank())
        );
        let [operands, results] =
            [operands, results].map(|all| Vec::from_iter(all.into_iter().map(|(value, _)| value)));
        self.line("stablehlo.custom_call", &operands, &attributes, &results)?;
        eigenvalues.map_or(Ok(()), |(whole, at)| {
            self.line("stablehlo.complex", &results[at..at + 2], "", &[whole])
        })
    }
}
