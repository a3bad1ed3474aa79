//! Makes each attention one op, which keeps no matrix of scores and skips what is masked.
//!
//! Whatever scales, biases and masks a program applies, a score comes out as
//! `(keep ? scale * shaping(q·k) : 0) + bias`. Ordinary ops compute `keep`, `bias` and the range of
//! positions that matter to each query, so layers with one mask share them.

mod find;
mod shaping;
mod walk;

use find::ScoreStep;
pub(super) use find::{Found, find_all};
use hlostream_ir::error::Result;
use hlostream_ir::tensor::{Dims, ElementType, Shape};
use hlostream_ir::{
    Attention, BinaryOp, Computation, Direction, DotAxes, Graph, Node, Op, Strided, ValueId,
    other_axes,
};
use smallvec::smallvec;
use walk::{Walk, trace};

use super::emitter::Emitter;
use crate::view::{Axis, Layout};

/// A position whose bias is this far below its row's greatest gets a weight of exactly zero, as
/// long as the scaled products are under 4e7 in magnitude.
const NEGLIGIBLE: f32 = 1e8;
/// With fewer, the products and the softmax do better as loop nests.
const LEAST_POSITIONS: usize = 32;
const LEAST_DEPTH: usize = 8;

/// A value, where its elements are for each score, and any axis that it has besides.
struct WalkedOperand {
    value: ValueId,
    walk: Walk,
    inner: Option<Axis>,
}

/// The operands, as the steps change the shape of the scores.
struct Scores {
    dims: Dims,
    /// The first product's two operands.
    factors: [WalkedOperand; 2],
    shaping: Option<Computation>,
    scale: f32,
    /// Both have the shape that the scores had after `masked_after` steps.
    bias: Option<ValueId>,
    keep: Option<ValueId>,
    masked_after: usize,
}

/// The axes of a product's operand: its batch, those summed along, and the rest.
fn roles(axes: &DotAxes, side: usize, rank: usize) -> (&Dims, &Dims, Dims) {
    let (batch, summed) = match side {
        0 => (&axes.lhs_batch, &axes.lhs_contracting),
        _ => (&axes.rhs_batch, &axes.rhs_contracting),
    };
    (batch, summed, other_axes(rank, &[batch, summed]))
}

fn dot_axes(node: &Node) -> Option<&DotAxes> {
    if let Op::Dot { axes, .. } = &node.op { Some(axes) } else { None }
}

/// A walk, after some steps have rearranged what it is a walk of.
fn rearranged(walk: &Walk, steps: &[ScoreStep]) -> Option<Walk> {
    steps.iter().try_fold(walk.clone(), |walk, step| match step {
        ScoreStep::Rearrange(op, dims) => walk.after(op, dims),
        _ => Some(walk),
    })
}

/// The axis of a tensor of `dims` that some steps turn into `axis`.
fn earlier_axis(dims: &[usize], steps: &[ScoreStep], axis: usize) -> Option<usize> {
    let run = rearranged(&Walk::dense(dims), steps)?.run(axis)?;
    Layout::dense(dims).axes.iter().position(|own| *own == run)
}

impl Emitter {
    /// The result of an attention of `graph`, whose values `rename` finds here, if one op can do it.
    pub(super) fn attention(
        &mut self,
        graph: &Graph,
        found: &Found,
        rename: impl Fn(ValueId) -> ValueId,
        suits: fn(&Attention) -> bool,
    ) -> Result<Option<ValueId>> {
        let Some(mut scores) = self.first_product(graph, found.scores, &rename) else {
            return Ok(None);
        };
        let mut masked_dims = scores.dims.clone();
        for (at, step) in found.steps.iter().enumerate() {
            if let ScoreStep::Add(_) | ScoreStep::Mask { .. } = step {
                let since = &found.steps[scores.masked_after..at];
                let is_masked = scores.bias.is_some();
                if is_masked && since.iter().any(|step| matches!(step, ScoreStep::Rearrange(..))) {
                    return Ok(None);
                }
                scores.masked_after = at;
                masked_dims = scores.dims.clone();
            }
            self.take_step(&mut scores, step, &rename)?;
        }
        let Some(axis) = summed_axis(graph, found) else { return Ok(None) };
        let masking = &found.steps[scores.masked_after..];
        let Some(masked_axis) = earlier_axis(&masked_dims, masking, axis) else { return Ok(None) };

        let bias = scores.bias.map_or_else(|| self.splat(0f32.into(), &masked_dims), Ok)?;
        let keep = scores.keep.map_or_else(|| self.splat(true.into(), &masked_dims), Ok)?;
        let [first, end] = self.positions_that_matter(bias, masked_axis)?;
        let masks = [bias, keep, first, end].map(|value| {
            let (value, walk) = trace(self.builder.graph(), value);
            Some(WalkedOperand { value, walk: rearranged(&walk, masking)?, inner: None })
        });
        let sinks = self.sinks(found, &scores.dims, &rename)?;
        let assembled = self.assemble(graph, found, scores, masks, sinks, &rename);
        let Some((attention, operands)) = assembled.filter(|(attention, _)| suits(attention))
        else {
            return Ok(None);
        };
        let result = self.value(Op::Attention(Box::new(attention)), &operands)?;
        let element = graph.shape(found.mixing.results[0]).element_type();
        self.value(Op::Convert(element), &[result]).map(Some)
    }

    /// The sink of each score's row. `dims` are those of the second product's operand.
    fn sinks(
        &mut self,
        found: &Found,
        dims: &[usize],
        rename: &impl Fn(ValueId) -> ValueId,
    ) -> Result<Option<WalkedOperand>> {
        let is_sink = |step: &ScoreStep| matches!(step, ScoreStep::Sink { .. });
        let at = found.steps.iter().position(is_sink).unwrap_or(0);
        let Some(&ScoreStep::Sink { scores, axis, positions }) = found.steps.get(at) else {
            let value = self.splat(f32::NEG_INFINITY.into(), &[])?;
            let walk = Walk::dense(&[]).spread(dims, |_| None);
            return Ok(Some(WalkedOperand { value, walk, inner: None }));
        };
        let value = self.value(Op::Convert(ElementType::F32), &[rename(scores)])?;
        let mut dims = self.dims(value);
        let one_each = Walk::dense(&dims);
        dims[axis] = positions;
        let spread = one_each.spread(&dims, |own| (own != axis).then_some(own));
        let walk = rearranged(&spread, &found.steps[at..]);
        Ok(walk.map(|walk| WalkedOperand { value, walk, inner: None }))
    }

    /// A float operand of a product, traced to its source.
    fn factor(&self, value: ValueId) -> Option<(ValueId, Walk)> {
        let (source, walk) = trace(self.builder.graph(), value);
        let shape = self.shape(source);
        let is_float = shape.element_type().is_short_float();
        (is_float && shape.element_count() > 0).then_some((source, walk))
    }

    fn first_product(
        &self,
        graph: &Graph,
        product: &Node,
        rename: &impl Fn(ValueId) -> ValueId,
    ) -> Option<Scores> {
        let axes = dot_axes(product)?;
        let dims: Dims = graph.shape(product.results[0]).dims().into();
        let factor = |side: usize| {
            let (value, walk) = self.factor(rename(product.operands[side]))?;
            let (batch, summed, free) = roles(axes, side, walk.axes.len());
            let first_free = if side == 0 { batch.len() } else { dims.len() - free.len() };
            let source =
                |at: usize| batch.get(at).or(free.get(at.wrapping_sub(first_free))).copied();
            let &[depth] = &summed[..] else { return None };
            Some(WalkedOperand {
                value,
                inner: Some(walk.run(depth)?),
                walk: walk.spread(&dims, source),
            })
        };
        let factors = [factor(0)?, factor(1)?];
        Some(Scores {
            dims,
            factors,
            shaping: None,
            scale: 1.0,
            bias: None,
            keep: None,
            masked_after: 0,
        })
    }

    fn take_step(
        &mut self,
        scores: &mut Scores,
        step: &ScoreStep,
        rename: &impl Fn(ValueId) -> ValueId,
    ) -> Result<()> {
        let to_float = Op::Convert(ElementType::F32);
        match *step {
            ScoreStep::Rearrange(_, ref dims) => scores.dims = dims.clone(),
            ScoreStep::Sink { .. } | ScoreStep::Softmax { .. } => {}
            ScoreStep::Shape(ref body) => scores.shaping = Some(body.clone()),
            ScoreStep::Scale(factor) => {
                scores.scale *= factor;
                if let Some(bias) = scores.bias {
                    let factor = self.splat(factor.into(), &self.dims(bias))?;
                    scores.bias = Some(self.binary(BinaryOp::Multiply, bias, factor)?);
                }
            }
            ScoreStep::Add(term) => {
                let term = self.value(to_float, &[rename(term)])?;
                let sum =
                    scores.bias.map_or(Ok(term), |bias| self.binary(BinaryOp::Add, bias, term));
                scores.bias = Some(sum?);
            }
            ScoreStep::Mask { mask, keeps, fill } => {
                let mut mask = rename(mask);
                if !keeps {
                    mask = self.value(Op::Unary(hlostream_ir::UnaryOp::Not), &[mask])?;
                }
                let fill = self.value(to_float, &[rename(fill)])?;
                let bias = scores.bias.map_or_else(|| self.splat(0f32.into(), &scores.dims), Ok)?;
                scores.bias = Some(self.value(Op::Select, &[mask, bias, fill])?);
                let both =
                    scores.keep.map_or(Ok(mask), |keep| self.binary(BinaryOp::And, keep, mask));
                scores.keep = Some(both?);
            }
        }
        Ok(())
    }

    /// For each score, the first position along `axis` whose bias is not negligible, and the one
    /// after the last.
    fn positions_that_matter(&mut self, bias: ValueId, axis: usize) -> Result<[ValueId; 2]> {
        let dims = self.dims(bias);
        let count = dims[axis] as i32;
        let (source, axes) =
            self.broadcast_source(bias).unwrap_or((bias, (0..dims.len()).collect()));
        let Some(own) = axes.iter().position(|&other| other == axis) else {
            return Ok([self.splat(0i32.into(), &dims)?, self.splat(count.into(), &dims)?]);
        };
        let compact = self.dims(source);
        let kept = other_axes(compact.len(), &[&[own]]);
        let greatest = self.reduce(BinaryOp::Maximum, source, &smallvec![own])?;
        let margin = self.splat(NEGLIGIBLE.into(), &self.dims(greatest))?;
        let least = self.binary(BinaryOp::Subtract, greatest, margin)?;
        let least = self.broadcast(least, &compact, &kept)?;
        let is_less = Op::Compare { direction: Direction::Lt, total_order: false };
        let is_negligible = self.value(is_less, &[source, least])?;

        let shape = Shape::new(ElementType::I32, &compact);
        let position = self.value(Op::Iota { shape, axis: own }, &[])?;
        let one = self.splat(1i32.into(), &compact)?;
        let next = self.binary(BinaryOp::Add, position, one)?;
        let rows: Dims = kept.iter().map(|&at| axes[at]).collect();
        let mut bound = |op, candidates, otherwise: i32| {
            let otherwise = self.splat(otherwise.into(), &compact)?;
            let candidates = self.value(Op::Select, &[is_negligible, otherwise, candidates])?;
            let bound = self.reduce(op, candidates, &smallvec![own])?;
            self.broadcast(bound, &dims, &rows)
        };
        Ok([bound(BinaryOp::Minimum, position, count)?, bound(BinaryOp::Maximum, next, 0)?])
    }

    /// The op and its operands. All walks are brought to the shape of the second product's operand.
    fn assemble(
        &self,
        graph: &Graph,
        found: &Found,
        scores: Scores,
        masks: [Option<WalkedOperand>; 4],
        sinks: Option<WalkedOperand>,
        rename: &impl Fn(ValueId) -> ValueId,
    ) -> Option<(Attention, Vec<ValueId>)> {
        let axis = summed_axis(graph, found)?;
        let [mut query, mut key] = scores.factors;
        query.walk = rearranged(&query.walk, &found.steps)?;
        key.walk = rearranged(&key.walk, &found.steps)?;
        if query.walk.run(axis)?.stride != 0 {
            std::mem::swap(&mut query, &mut key);
        }
        let is_large = scores.dims[axis] >= LEAST_POSITIONS && query.inner?.size >= LEAST_DEPTH;
        let is_countable = i32::try_from(scores.dims[axis]).is_ok();
        if query.walk.run(axis)?.stride != 0 || !is_large || !is_countable {
            return None;
        }
        let [value, result] = self.second_product(graph, found, &scores.dims, rename)?;
        let [bias, keep, first, end] = masks;
        let operands = [query, key, value, bias?, keep?, first?, end?, sinks?, result];
        if self.shape(operands[3].value).element_type() != ElementType::F32 {
            return None;
        }

        let row_axes = other_axes(scores.dims.len(), &[&[axis]]);
        let rows = operands.each_ref().map(|operand| operand.walk.over(row_axes.iter().copied()));
        let joint = joint_dims(&rows)?;
        let mut strided = Vec::new();
        for (at, (operand, rows)) in operands.iter().zip(&rows).enumerate() {
            let mut layout = rows.reshape(&joint)?;
            if Attention::HAS_POSITIONS[at] {
                layout.axes.push(operand.walk.run(axis)?);
            }
            layout.axes.extend(operand.inner);
            let strides = layout.axes.iter().map(|axis| axis.stride).collect();
            strided.push(Strided { start: layout.start, dims: layout.dims(), strides });
        }
        let last = found.afterwards.last().unwrap_or(&found.mixing);
        let attention = Attention {
            scale_bits: scores.scale.to_bits(),
            shaping: scores.shaping,
            has_sinks: found.steps.iter().any(|step| matches!(step, ScoreStep::Sink { .. })),
            is_in_bf16: found.factors().all(|x| graph.shape(x).element_type() == ElementType::Bf16),
            views: strided.try_into().ok()?,
            dims: graph.shape(last.results[0]).dims().into(),
        };
        let values = operands[..Attention::RESULT].iter().map(|operand| operand.value).collect();
        Some((attention, values))
    }

    /// The values and the result, for scores of `dims`.
    fn second_product(
        &self,
        graph: &Graph,
        found: &Found,
        dims: &[usize],
        rename: &impl Fn(ValueId) -> ValueId,
    ) -> Option<[WalkedOperand; 2]> {
        let axes = dot_axes(found.mixing)?;
        let (value, walk) = self.factor(rename(found.mixing.operands[1 - found.side]))?;
        let (batch, summed, free) = roles(axes, found.side, dims.len());
        let (own_batch, own_summed, own_free) = roles(axes, 1 - found.side, walk.axes.len());
        let &[width] = &own_free[..] else { return None };
        let paired = |at: usize| {
            let mut pairs = batch.iter().zip(own_batch).chain(summed.iter().zip(own_summed));
            pairs.find(|(axis, _)| **axis == at).map(|(_, own)| *own)
        };
        let values =
            WalkedOperand { value, inner: Some(walk.run(width)?), walk: walk.spread(dims, paired) };

        // Where each element of the product goes, from undoing what rearranges it.
        let last = found.afterwards.last().unwrap_or(&found.mixing);
        let mut placed = Walk::dense(graph.shape(last.results[0]).dims());
        for node in found.afterwards.iter().rev() {
            let undoing = match &node.op {
                Op::Transpose { permutation } => {
                    Op::Transpose { permutation: super::inverse(permutation) }
                }
                reshape => reshape.clone(),
            };
            placed = placed.after(&undoing, graph.shape(node.operands[0]).dims())?;
        }
        let first_free = batch.len() + found.side;
        let width = if found.side == 0 { placed.axes.len() - 1 } else { batch.len() };
        let source = |at: usize| {
            let among = |axes: &Dims| axes.iter().position(|&axis| axis == at);
            among(batch).or(among(&free).map(|index| first_free + index))
        };
        let result = WalkedOperand {
            value,
            inner: Some(placed.run(width)?),
            walk: placed.spread(dims, source),
        };
        Some([values, result])
    }
}

/// The axis of the scores that the second product sums along, if it is the softmax's.
fn summed_axis(graph: &Graph, found: &Found) -> Option<usize> {
    let dims = graph.shape(found.mixing.operands[found.side]).dims();
    let &[summed] = &roles(dot_axes(found.mixing)?, found.side, dims.len()).1[..] else {
        return None;
    };
    let mut softmax_dims = graph.shape(found.scores.results[0]).dims();
    for (at, step) in found.steps.iter().enumerate() {
        match step {
            ScoreStep::Rearrange(_, dims) => softmax_dims = dims,
            &ScoreStep::Softmax { axis } => {
                let is_same = earlier_axis(softmax_dims, &found.steps[at..], summed)? == axis;
                return is_same.then_some(summed);
            }
            _ => {}
        }
    }
    None
}

/// The coarsest dimensions into which each of some layouts of one size can be reshaped.
fn joint_dims(layouts: &[Layout]) -> Option<Dims> {
    let mut cuts = vec![1];
    for layout in layouts {
        let mut cut = 1;
        for axis in layout.axes.iter().rev() {
            cut *= axis.size;
            cuts.push(cut);
        }
    }
    cuts.sort_unstable();
    cuts.dedup();
    let size = |pair: &[usize]| pair[1].is_multiple_of(pair[0]).then(|| pair[1] / pair[0]);
    cuts.windows(2).rev().map(size).collect()
}
