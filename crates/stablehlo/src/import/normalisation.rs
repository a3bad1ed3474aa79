//! Batch normalisation, as sums and formulas. Narrow floats are computed in `f32` and rounded once,
//! since their sums of squares overflow at ordinary sizes.

use hlostream_ir::UnaryOp::Rsqrt;
use hlostream_ir::error::Result;
use hlostream_ir::tensor::Dims;
use hlostream_ir::{BinaryOp, ValueId, ValueIds, other_axes, pick};
use smallvec::smallvec;

use super::{Importer, exactly};
use crate::syntax::Operation;

struct NormAxes {
    dims: Dims,
    feature_axis: usize,
    summed_axes: Dims,
    /// How many elements each feature has.
    count: f64,
    epsilon: f64,
}

impl NormAxes {
    fn of(cx: &Importer, op: &Operation, operand: ValueId) -> Result<Self> {
        let dims = cx.dims(operand);
        let feature_axis = op.attributes.index("feature_index")?;
        let summed_axes = other_axes(dims.len(), &[&[feature_axis]]);
        let count = pick(&dims, &summed_axes).iter().product::<usize>() as f64;
        Ok(Self {
            dims,
            feature_axis,
            summed_axes,
            count,
            epsilon: op.attributes.float("epsilon")?,
        })
    }

    fn spread(&self, cx: &mut Importer, per_feature: ValueId) -> Result<ValueId> {
        cx.broadcast(per_feature, &self.dims, &[self.feature_axis])
    }

    fn sum(&self, cx: &mut Importer, value: ValueId) -> Result<ValueId> {
        cx.reduce_from_zero(BinaryOp::Add, value, &self.summed_axes)
    }

    fn mean(&self, cx: &mut Importer, value: ValueId) -> Result<ValueId> {
        let sum = self.sum(cx, value)?;
        Ok(cx.formula([sum], |[sum]| [sum / self.count])?[0])
    }

    /// The standardised operand, and the reciprocal of its deviation, spread.
    fn standardise(
        &self,
        cx: &mut Importer,
        [x, mean, variance]: [ValueId; 3],
    ) -> Result<[ValueId; 2]> {
        let [gain] =
            cx.formula([variance], |[variance]| [(variance + self.epsilon).unary(Rsqrt)])?;
        let operands = [x, self.spread(cx, mean)?, self.spread(cx, gain)?];
        cx.formula(operands, |[x, mean, gain]| [(x - mean) * gain, gain])
    }
}

pub(super) fn inference(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    cx.at_least_f32(operands, |cx, operands| Ok(smallvec![normalise(cx, op, operands)?]))
}

pub(super) fn training(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    cx.at_least_f32(operands, |cx, operands| measure_and_normalise(cx, op, operands))
}

pub(super) fn gradient(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    cx.at_least_f32(operands, |cx, operands| differentiate(cx, op, operands))
}

fn normalise(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueId> {
    let [x, scale, offset, mean, variance] = exactly(operands)?;
    let batch = NormAxes::of(cx, op, x)?;
    let [standard, _] = batch.standardise(cx, [x, mean, variance])?;
    let operands = [standard, batch.spread(cx, scale)?, batch.spread(cx, offset)?];
    Ok(cx.formula(operands, |[standard, scale, offset]| [standard * scale + offset])?[0])
}

fn measure_and_normalise(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    let [x, scale, offset] = exactly(operands)?;
    let batch = NormAxes::of(cx, op, x)?;
    let mean = batch.mean(cx, x)?;
    let operands = [x, batch.spread(cx, mean)?];
    let [squares] = cx.formula(operands, |[x, mean]| [(x - mean) * (x - mean)])?;
    let variance = batch.mean(cx, squares)?;
    Ok([normalise(cx, op, &[x, scale, offset, mean, variance])?, mean, variance][..].into())
}

fn differentiate(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    let [x, scale, mean, variance, upstream] = exactly(operands)?;
    let batch = NormAxes::of(cx, op, x)?;
    let [standard, gain] = batch.standardise(cx, [x, mean, variance])?;
    let [weighted] =
        cx.formula([upstream, standard], |[upstream, standard]| [upstream * standard])?;
    let of_scale = batch.sum(cx, weighted)?;
    let of_offset = batch.sum(cx, upstream)?;
    let [scale, by_scale, by_offset] =
        [scale, of_scale, of_offset].map(|value| batch.spread(cx, value));
    let operands = [upstream, standard, gain, scale?, by_scale?, by_offset?];
    let [of_x] =
        cx.formula(operands, |[upstream, standard, gain, scale, by_scale, by_offset]| {
            [scale * gain * (upstream - (by_offset + standard * by_scale) / batch.count)]
        })?;
    Ok([of_x, of_scale, of_offset][..].into())
}
