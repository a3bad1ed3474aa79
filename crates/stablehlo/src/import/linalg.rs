//! Transforms and factorisations, as StableHLO's ops and as the custom calls of `jnp.linalg`.
//!
//! A custom call's layouts only say how LAPACK wants its memory, so they are ignored.

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::{FftKind, Linalg, Op, Transposition, UnaryOp, ValueId, ValueIds};

use super::Importer;
use super::folding::call_signature;
use crate::syntax::Operation;

pub(super) fn fft(Operation { attributes, .. }: &Operation) -> Result<Op> {
    Ok(Op::Fft {
        kind: attributes.case("fft_type", FftKind::from_name)?,
        lengths: attributes.dims("fft_length")?,
    })
}

pub(super) fn cholesky(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    push(cx, Linalg::Cholesky { lower: op.attributes.flag("lower")? }, operands)
}

pub(super) fn triangular_solve(
    cx: &mut Importer,
    Operation { attributes, .. }: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    let solve = Linalg::TriangularSolve {
        left: attributes.flag("left_side")?,
        lower: attributes.flag("lower")?,
        unit_diagonal: attributes.flag("unit_diagonal")?,
        transposition: attributes.case("transpose_a", Transposition::from_name)?,
    };
    push(cx, solve, operands)
}

fn push(cx: &mut Importer, op: Linalg, operands: &[ValueId]) -> Result<ValueIds> {
    cx.at_least_f32(operands, |cx, operands| cx.push(Op::Linalg(op), operands, Vec::new()))
}

/// LAPACK's name for a custom call's routine, without the type's letter.
#[derive(Clone, Copy)]
pub(super) enum LapackRoutine {
    Potrf,
    Trsm,
    Getrf,
    Geqrf,
    Geqp3,
    Orgqr,
    Ormqr,
    Gehrd,
    Sytrd,
    Gees,
    Syevd,
    Geev,
    Gesdd,
    Gtsv,
    PerturbedGtsv,
}

impl LapackRoutine {
    pub(super) fn of(target: &str) -> Option<Self> {
        let name = match target {
            "tridiagonal_solve_perturbed_ffi" => return Some(Self::PerturbedGtsv),
            "Qr" => "geqrf",
            "ProductOfElementaryHouseholderReflectors" => "orgqr",
            _ => target
                .strip_prefix("lapack_")?
                .strip_prefix(['s', 'd', 'c', 'z'])?
                .strip_suffix("_ffi")?,
        };
        Some(match name {
            "potrf" => Self::Potrf,
            "trsm" => Self::Trsm,
            "getrf" => Self::Getrf,
            "geqrf" => Self::Geqrf,
            "orgqr" | "ungqr" => Self::Orgqr,
            "geqp3" => Self::Geqp3,
            "ormqr" | "unmqr" => Self::Ormqr,
            "gehrd" => Self::Gehrd,
            "sytrd" | "hetrd" => Self::Sytrd,
            "gees" => Self::Gees,
            "syevd" | "heevd" => Self::Syevd,
            "geev" => Self::Geev,
            "gesdd" | "gesvd" => Self::Gesdd,
            "gtsv" => Self::Gtsv,
            _ => return None,
        })
    }

    /// Options are LAPACK's letters, as numbers.
    fn core(self, op: &Operation) -> Result<Linalg> {
        let is =
            |name, letter: u8| op.attributes.integer(name).map(|found| found == i64::from(letter));
        Ok(match self {
            Self::Potrf => Linalg::Cholesky { lower: is("uplo", b'L')? },
            Self::Trsm => Linalg::TriangularSolve {
                left: is("side", b'L')?,
                lower: is("uplo", b'L')?,
                unit_diagonal: is("diag", b'U')?,
                transposition: match (is("trans_x", b'T')?, is("trans_x", b'C')?) {
                    (true, _) => Transposition::Transpose,
                    (_, true) => Transposition::Adjoint,
                    _ => Transposition::None,
                },
            },
            Self::Getrf => Linalg::Lu,
            Self::Geqrf => Linalg::Qr,
            Self::Orgqr => Linalg::HouseholderProduct,
            Self::Syevd => Linalg::Eigh { lower: is("uplo", b'L')? },
            Self::Geqp3 => Linalg::PivotedQr,
            Self::Ormqr => Linalg::HouseholderMultiply {
                left: op.attributes.flag("left")?,
                adjoint: op.attributes.flag("transpose")?,
            },
            Self::Gehrd => Linalg::Hessenberg,
            Self::Sytrd => Linalg::Tridiagonal { lower: is("uplo", b'L')? },
            Self::Gees => {
                ensure!(is("sort", b'N')?, Unsupported, "sorting the eigenvalues is not supported");
                Linalg::Schur
            }
            Self::Geev => {
                let wanted =
                    |name| op.attributes.integer_or(name, 0).map(|mode| mode != i64::from(b'N'));
                Linalg::Eig { left: wanted("compute_left")?, right: wanted("compute_right")? }
            }
            Self::Gesdd => Linalg::Svd { vectors: !is("mode", b'N')?, full: is("mode", b'A')? },
            Self::Gtsv => Linalg::TridiagonalSolve { perturb: false },
            Self::PerturbedGtsv => Linalg::TridiagonalSolve { perturb: true },
        })
    }
}

pub(super) fn routine(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    let routine = LapackRoutine::of(&op.name[1..]).expect("the rule matched");
    let (mut operands, shapes) = call_signature(cx, op, operands)?;
    // Older versions of JAX pass a scale for the right-hand side.
    if let (LapackRoutine::Trsm, &[_, b, scale]) = (routine, &operands[..]) {
        operands[1] = cx.formula([b, scale], |[b, scale]| [b * scale])?[0];
        operands.pop();
    }

    let mut results = push(cx, routine.core(op)?, &operands)?;
    match routine {
        LapackRoutine::Gesdd => results.insert(0, operands[0]),
        LapackRoutine::Gtsv => results.insert_many(0, operands[..3].iter().copied()),
        LapackRoutine::Geev | LapackRoutine::Gees if !cx.element(operands[0]).is_complex() => {
            let at = if matches!(routine, LapackRoutine::Gees) { 2 } else { 0 };
            let [re, im] =
                cx.formula([results[at]], |[w]| [w.unary(UnaryOp::Real), w.unary(UnaryOp::Imag)])?;
            results[at] = im;
            results.insert(at, re);
        }
        LapackRoutine::Gehrd => {
            let rows = [op.attributes.integer("low")?, op.attributes.integer("high")?];
            let size = cx.shape(operands[0]).dims().last().map_or(0, |&size| size as i64);
            ensure!(rows == [1, size], Unsupported, "only a whole matrix can be reduced");
        }
        _ => {}
    }

    // What is left are vectors that were not asked for, and the status. A failure already gave
    // NaNs, which is all that JAX makes of the status.
    for shape in shapes.iter().skip(results.len()) {
        results.push(cx.zeros(shape)?);
    }
    Ok(results)
}
