//! Random numbers.
//!
//! `rng` has hidden state, which a pure graph cannot have. In its place, each execution draws a
//! seed, and every loop carries one more value, so that each use and iteration draws differently.

use hlostream_ir::UnaryOp::{Cos, Log, Sqrt};
use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::lower::FormulaTerm;
use hlostream_ir::lower::random::{self, Algorithm};
use hlostream_ir::tensor::{ElementType, Shape};
use hlostream_ir::{Direction, Op, ValueId, ValueIds};

use super::{Importer, declared, exactly, result_shape};
use crate::syntax::Operation;

pub(super) fn bit_generator(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    let algorithm = op.attributes.case("rng_algorithm", |name| match name {
        "THREE_FRY" => Some(Algorithm::ThreeFry),
        "DEFAULT" | "PHILOX" => Some(Algorithm::Philox),
        _ => None,
    })?;
    Ok(cx.random_bits(algorithm, exactly::<1>(operands)?[0], &result_shape(op)?)?[..].into())
}

/// JAX's own generator, as it is written for GPUs.
pub(super) fn threefry(cx: &mut Importer, _: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    let operands = exactly(operands.get(..4).unwrap_or(operands))?;
    Ok(cx.formula(operands, |[k0, k1, x0, x1]| random::threefry([k0, k1], [x0, x1]))?[..].into())
}

pub(super) fn seed(cx: &mut Importer) -> Result<()> {
    cx.scope.entropy = Some(cx.host_effect(Op::Seed, &[])?[0]);
    Ok(())
}

/// Entropy that is this place's own, if the program needs any. The mixing is SplitMix64's.
pub(super) fn fork(cx: &mut Importer) -> Result<Option<ValueId>> {
    let Some(entropy) = cx.scope.entropy else { return Ok(None) };
    let step = (cx.graph().node_count() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let [mixed] = cx.formula([entropy], |[x]| {
        let x = x + step;
        let x = (x ^ (x >> 30)) * 0xbf58_476d_1ce4_e5b9;
        let x = (x ^ (x >> 27)) * 0x94d0_49bb_1331_11eb;
        [x ^ (x >> 31)]
    })?;
    Ok(Some(mixed))
}

/// Random bits as an `f64` in `[0, 1)`.
fn fraction(bits: FormulaTerm) -> FormulaTerm {
    (bits >> 11).convert(ElementType::F64) * 0.5f64.powi(53)
}

pub(super) fn rng(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let [a, b, dims] = exactly(operands)?;
    let element = declared(op)?.element_type();
    let normal = op.attributes.text("rng_distribution")? == "NORMAL";
    ensure!(
        element.is_float() || !(normal || element.is_complex()),
        InvalidProgram,
        "not defined for {element}"
    );

    let shape = Shape::new(ElementType::U64, cx.sizes("shape", dims)?);
    let key = fork(cx)?.ok_or_else(|| err!(Unsupported, "cannot be used in a computation"))?;
    let counter = cx.constant(0u64)?;
    let state = cx.stack(&[key, counter], 0)?;
    let [state, first] = cx.random_bits(Algorithm::ThreeFry, state, &shape)?;
    let second =
        if normal { cx.random_bits(Algorithm::ThreeFry, state, &shape)?[1] } else { first };

    let [drawn] = cx.formula([a, b, first, second], |[a, b, first, second]| {
        let wide = if element.is_float() { ElementType::F64 } else { ElementType::U64 };
        let wide_a = a.convert(wide);
        let wide_b = b.convert(wide);
        if normal {
            let radius = ((-fraction(first) + 1.0).unary(Log) * -2.0).unary(Sqrt);
            let angle = fraction(second) * std::f64::consts::TAU;
            return [(wide_a + wide_b * radius * angle.unary(Cos)).convert(element)];
        }
        let span = wide_b - wide_a;
        let offset = if element.is_float() { fraction(first) * span } else { first % span };
        // Rounding can reach the upper bound, which is excluded.
        let drawn = (wide_a + offset).convert(element);
        [drawn.is(Direction::Lt, b).select(drawn, a)]
    })?;
    Ok(drawn)
}
