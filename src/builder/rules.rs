//! The derivative of each core op, as the builder uses it.
//!
//! Where a function has a corner, tied operands share the gradient equally.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::{Axes, Value, convolution};
use crate::compile::patterns;
use crate::error::Result;
use crate::ir::lower::combiner;
use crate::ir::{
    BinaryOp, Computation, DotAxes, Indexing, Op, Padding, UnaryOp, Window, other_axes,
};
use crate::tensor::{Dims, ElementType};

/// One op, and the gradient with respect to its result.
pub(super) struct Backward<'a> {
    pub operands: &'a [Value],
    pub result: &'a Value,
    pub gradient: &'a Value,
}

impl Backward<'_> {
    /// The gradient with respect to the operand at `position`, or `None` if there is no rule.
    pub(super) fn share(&self, op: &Op, position: usize) -> Result<Option<Value>> {
        let x = &self.operands[position];
        let g = self.gradient;
        let builder = self.result.builder();
        if x.element()?.is_complex() || self.result.element()?.is_complex() {
            return Ok(None);
        }
        let after = |first: &[Value], skipped: usize| [first, &self.operands[skipped..]].concat();
        Ok(Some(match op {
            Op::Unary(op) => return self.unary(*op),
            Op::Binary(op) => return Ok(self.binary(*op, position == 0)),
            Op::Select if position == 1 => self.operands[0].select(g, 0),
            Op::Select => self.operands[0].select(0, g),
            Op::Convert(_) => g.astype(x.element()?),

            Op::Broadcast { dims, axes } if axes.is_sorted() => {
                let kept = axes.iter().zip(x.dims()?).filter(|&(&axis, &size)| size == dims[axis]);
                let kept = Dims::from_iter(kept.map(|(&axis, _)| axis));
                g.sum(Axes::of(&other_axes(dims.len(), &[&kept]))).with_dims(x.dims()?)
            }
            Op::Reshape { .. } => g.with_dims(x.dims()?),
            Op::Transpose { permutation } => g.permuted(&inverse(permutation)),
            Op::Slice { starts, strides, .. } => g.embed(x.dims()?, starts, strides),
            Op::Reverse { .. } => g.op(op.clone()),
            &Op::Concatenate { axis } => {
                let size = |part: &Value| part.dims().map(|dims| dims[axis]);
                let start = self.operands[..position].iter().map(size).sum::<Result<usize>>()?;
                let end = start + size(x)?;
                g.lower(|graph, id| graph.slice_along(id, axis, start..end))
            }
            Op::Pad(padding) if position == 0 => unpad(g, padding)?,
            Op::Pad(_) => {
                let inside = builder.zeros(ElementType::Bool, self.operands[0].dims()?);
                builder.op(op.clone(), &[inside, builder.constant(true)]).select(g, 0).sum(..)
            }

            Op::DynamicSlice { .. } => {
                builder.op(Op::DynamicUpdateSlice, &after(&[x.zeros_like()?, g.clone()], 1))
            }
            Op::DynamicUpdateSlice if position == 0 => {
                builder.op(op.clone(), &after(&[g.clone(), self.operands[1].zeros_like()?], 2))
            }
            Op::DynamicUpdateSlice => {
                let slice = Op::DynamicSlice { sizes: x.dims()?.into() };
                builder.op(slice, &after(std::slice::from_ref(g), 2))
            }
            Op::Gather { indexing, .. } => {
                let combine = combiner(BinaryOp::Add, x.element()?)?;
                let scatter = Op::Scatter { indexing: indexing.clone(), combine };
                builder.op(scatter, &[x.zeros_like()?, self.operands[1].clone(), g.clone()])
            }
            Op::Scatter { indexing, combine } => return self.scatter(indexing, combine, position),

            Op::Dot { axes, .. } => self.dot(axes, position)?,
            Op::Convolution(spec) => convolution::share(spec, self.operands, position, g)?,
            Op::Reduce { axes, body } if position == 0 => {
                return patterns::combiner(body).map_or(Ok(None), |op| self.reduce(op, axes));
            }
            Op::ReduceWindow { window, body }
                if patterns::combiner(body) == Some(BinaryOp::Add) =>
            {
                let Some((axis, reversed)) = Window::cumulative(window, x.dims()?) else {
                    return Ok(None);
                };
                g.running(BinaryOp::Add, axis, !reversed)?
            }
            _ => return Ok(None),
        }))
    }

    fn unary(&self, op: UnaryOp) -> Result<Option<Value>> {
        use UnaryOp::*;
        let x = &self.operands[0];
        let y = self.result;
        let g = self.gradient;
        Ok(Some(match op {
            Sign | Floor | Ceil | RoundEven => x.zeros_like()?,
            Abs => g * x.sign(),
            Negate => -g,
            Sqrt => g * 0.5 / y,
            Rsqrt => g * -0.5 * (y / x),
            Cbrt => g / (3.0 * y.square()),
            Exp => g * y,
            Expm1 => g * x.exp(),
            Log => g / x,
            Log1p => g / (x + 1.0),
            Logistic => g * (y * (1.0 - y)),
            Sin => g * x.cos(),
            Cos => -g * x.sin(),
            Tan => g * (1.0 + y.square()),
            Tanh => g * ((1.0 - y) * (1.0 + y)),
            Erf => g * FRAC_2_SQRT_PI * (-x.square()).exp(),
            _ => return Ok(None),
        }))
    }

    fn binary(&self, op: BinaryOp, first: bool) -> Option<Value> {
        use BinaryOp::*;
        let a = &self.operands[0];
        let b = &self.operands[1];
        let y = self.result;
        let g = self.gradient;
        let (own, other) = if first { (a, b) } else { (b, a) };
        Some(match (op, first) {
            (Add, _) | (Subtract | Remainder, true) => g.clone(),
            (Subtract, false) => -g,
            (Multiply, _) => g * other,
            (Divide, true) => g / b,
            (Divide, false) => -g * (y / b),
            (Remainder, false) => g * ((y - a) / b).round(),
            (Maximum | Minimum, _) => own.eq(y).select(other.eq(y).select(g * 0.5, g), 0),
            // Both avoid multiplying 0 by infinity where the base is 0.
            (Power, true) => g * b * (a.eq(0) & b.eq(0)).select(1, a).pow(b - 1.0),
            (Power, false) => g * y * a.eq(0).select(1, a).log(),
            (Atan2, true) => g * b / (a.square() + b.square()),
            (Atan2, false) => -g * a / (a.square() + b.square()),
            _ => return None,
        })
    }

    fn dot(&self, axes: &DotAxes, position: usize) -> Result<Value> {
        let batches = [&axes.lhs_batch, &axes.rhs_batch];
        let contractings = [&axes.lhs_contracting, &axes.rhs_contracting];
        let free = |side: usize| -> Result<Dims> {
            let rank = self.operands[side].shape()?.rank();
            Ok(other_axes(rank, &[batches[side], contractings[side]]))
        };

        let own = position;
        let other = 1 - position;
        let own_free = free(own)?;
        let other_free = free(other)?;
        let batch = batches[own].len();
        let first = if other == 0 { batch } else { batch + own_free.len() };
        let in_gradient = ((0..batch).collect(), (first..first + other_free.len()).collect());
        let in_other = (batches[other].clone(), other_free);

        // The other operand's contracted axes come out ascending.
        let mut pairs = Vec::from_iter(contractings[other].iter().zip(contractings[own]));
        pairs.sort_unstable();
        let contracted = Dims::from_iter(pairs.into_iter().map(|(_, &axis)| axis));

        // The gradient takes this operand's side, so that a plain product needs no transpose.
        let mut sides =
            [(self.gradient, in_gradient, own_free), (&self.operands[other], in_other, contracted)];
        sides.swap(0, own);
        let [
            (lhs, (lhs_batch, lhs_contracting), rows),
            (rhs, (rhs_batch, rhs_contracting), columns),
        ] = sides;
        let product =
            lhs.dot(rhs, DotAxes { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting })?;
        Ok(product.permuted(&inverse(&[&batches[own][..], &rows, &columns].concat())))
    }

    fn reduce(&self, op: BinaryOp, axes: &[usize]) -> Result<Option<Value>> {
        let x = &self.operands[0];
        let mut kept = Dims::from_slice(x.dims()?);
        axes.iter().for_each(|&axis| kept[axis] = 1);
        let g = self.gradient.with_dims(&kept);
        Ok(Some(match op {
            BinaryOp::Add => g.broadcast_to(x.dims()?),
            BinaryOp::Maximum | BinaryOp::Minimum => {
                let tied = x.eq(self.result.with_dims(&kept)).astype(x.element()?);
                &tied * (g / tied.sum(Axes::keep(Axes::of(axes))))
            }
            // The product of the others, without a division that a zero would spoil.
            BinaryOp::Multiply => {
                let mut share = g;
                let mut factors = x.clone();
                for &axis in axes {
                    for (shift, reversed) in [((1, -1), false), ((-1, 1), true)] {
                        let mut widths = vec![(0, 0); kept.len()];
                        widths[axis] = shift;
                        share = share * factors.pad(widths, 1).running(op, axis, reversed)?;
                    }
                    factors = factors.prod(Axes::keep(Axes::of(&[axis])));
                }
                share
            }
            _ => return Ok(None),
        }))
    }

    fn scatter(
        &self,
        indexing: &Indexing,
        combine: &Computation,
        position: usize,
    ) -> Result<Option<Value>> {
        let [target, indices, updates] = self.operands else { return Ok(None) };
        let g = self.gradient;
        let builder = target.builder();
        let mut slice_sizes = Dims::from_slice(target.dims()?);
        indexing.collapsed_axes.iter().for_each(|&axis| slice_sizes[axis] = 1);
        let gather = Op::Gather { indexing: indexing.clone().into(), slice_sizes };
        let gather = |from: &Value| builder.op(gather.clone(), &[from.clone(), indices.clone()]);
        let overwrite = |old: Value, new: Value| -> Result<Value> {
            let combine = super::indexing::overwrite(old.element()?);
            let scatter = Op::Scatter { indexing: indexing.clone().into(), combine };
            Ok(builder.op(scatter, &[old, indices.clone(), new]))
        };
        Ok(Some(match (patterns::overwrites(combine), position) {
            (false, 0) => g.clone(),
            (false, _) => gather(g),
            (true, 0) => overwrite(g.clone(), updates.zeros_like()?)?,
            // Of the updates to one position, only that which stays has a gradient.
            (true, _) => {
                let serials = builder.arange(ElementType::I64, updates.shape()?.element_count());
                let serials = serials.with_dims(updates.dims()?);
                let stays =
                    overwrite(builder.zeros(ElementType::I64, target.dims()?), serials.clone())?;
                gather(&stays).eq(serials).select(gather(g), 0)
            }
        }))
    }
}

fn inverse(permutation: &[usize]) -> Dims {
    let mut inverse = Dims::from_slice(permutation);
    permutation.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

/// The part of `padded` where the operand was, with zeros for what a negative edge removed.
fn unpad(padded: &Value, padding: &[Padding]) -> Result<Value> {
    let edges = Vec::from_iter(padding.iter().map(|axis| (-axis.low, -axis.high)));
    let spread = padded.pad(edges, 0);
    let starts = Dims::from_elem(0, padding.len());
    let limits = spread.dims()?.into();
    let strides = padding.iter().map(|axis| axis.interior + 1).collect();
    Ok(spread.op(Op::Slice { starts, limits, strides }))
}
