//! Spells some ops in terms of others that fuse, so that back ends need no kernels for them.

use hlostream_ir::error::Result;
use hlostream_ir::tensor::{Dims, ElementType};
use hlostream_ir::{
    BinaryOp, Computation, ConvolutionSpec, Direction, Op, Padding, ValueId, ValueIds, Window,
    lower,
};
use smallvec::smallvec;

use super::emitter::Emitter;
use crate::patterns::{arg_extreme, identity};

/// Each position in an expanded window becomes an op.
const MOST_TAPS: usize = 64;

impl Emitter {
    pub(super) fn expand(&mut self, op: &Op, operands: &[ValueId]) -> Result<Option<ValueIds>> {
        let one = |value: Option<ValueId>| value.map(|value| smallvec![value]);
        match (op, operands) {
            (_, [first, ..]) if self.shape(*first).element_count() == 0 => Ok(None),
            (Op::Reduce { axes, body }, &[values, indices, first_value, first_index]) => {
                self.arg_extreme(axes, body, [values, indices], [first_value, first_index])
            }
            (Op::Gather { indexing, slice_sizes }, &[operand, indices]) => {
                self.as_lookup(indexing, slice_sizes, [operand, indices]).map(one)
            }
            (Op::Scatter { indexing, combine }, &[table, indices, updates]) => {
                self.in_tallies(indexing, combine, [table, indices, updates]).map(one)
            }
            (Op::Convolution(spec), &[x, weights]) => match self.by_phases(spec, x, weights)? {
                None => self.depthwise(spec, x, weights).map(one),
                found => Ok(one(found)),
            },
            _ => Ok(None),
        }
    }

    /// Argmax or argmin as two plain reductions: the best value, then the first index that has it.
    fn arg_extreme(
        &mut self,
        axes: &Dims,
        body: &Computation,
        [values, indices]: [ValueId; 2],
        [first_value, first_index]: [ValueId; 2],
    ) -> Result<Option<ValueIds>> {
        let [element, index_type] = [values, indices].map(|x| self.shape(x).element_type());
        let counts = matches!(self.producer(indices), Some((Op::Iota { axis, .. }, _)) if axes[..] == [*axis]);
        let Some(op) = arg_extreme(body).filter(|&op| {
            counts
                && index_type.bits() >= 32
                && index_type.is_integer()
                && !element.is_complex()
                && self.integer(first_index) == Some(0)
                && self.uniform(first_value) == Some(&identity(op, element))
        }) else {
            return Ok(None);
        };
        let dims = self.dims(values);
        let kept: Dims = (0..dims.len()).filter(|axis| !axes.contains(axis)).collect();
        let compare = |direction| Op::Compare { direction, total_order: false };
        let best = self.reduce(op, values, axes)?;
        let spread = self.broadcast(best, &dims, &kept)?;
        let is_best = self.value(compare(Direction::Eq), &[values, spread])?;
        let is_nan = self.value(compare(Direction::Ne), &[values, values])?;
        let wins = self.binary(BinaryOp::Or, is_best, is_nan)?;
        let never = self.splat(identity(BinaryOp::Minimum, index_type), &dims)?;
        let candidates = self.value(Op::Select, &[wins, indices, never])?;
        Ok(Some(smallvec![best, self.reduce(BinaryOp::Minimum, candidates, axes)?]))
    }

    pub(super) fn reduce(&mut self, op: BinaryOp, x: ValueId, axes: &Dims) -> Result<ValueId> {
        let element = self.shape(x).element_type();
        let initial = self.splat(identity(op, element), &[])?;
        let body = lower::combiner(op, element)?;
        self.value(Op::Reduce { axes: axes.clone(), body }, &[x, initial])
    }

    /// For each position in the window, in row-major order, the elements that pass under it.
    /// `None` if the window never fits, or padding would be most of the work.
    fn taps(
        &mut self,
        window: &[Window],
        x: ValueId,
        fill: ValueId,
    ) -> Result<Option<Vec<ValueId>>> {
        let pad = |w: &Window| Padding {
            low: w.pad_low,
            high: w.pad_high,
            interior: w.base_dilation - 1,
        };
        let reach = |w: &Window| (w.size - 1) * w.dilation;
        let mut growth = 1.0;
        for (w, size) in window.iter().zip(self.dims(x)) {
            let padded = ((size - 1) as f64).mul_add(w.base_dilation as f64, 1.0)
                + (w.pad_low as f64 + w.pad_high as f64);
            growth *= padded / size as f64;
            if padded <= reach(w) as f64 || growth > MOST_TAPS as f64 {
                return Ok(None);
            }
        }
        let padded = self.value(Op::Pad(window.iter().map(pad).collect()), &[x, fill])?;
        let dims = self.dims(padded);
        let strides: Dims = window.iter().map(|w| w.stride).collect();
        let mut taps = Vec::new();
        for tap in 0..window.iter().map(|w| w.size).product() {
            let starts = tap_offsets(window, tap);
            let limit = |axis: usize| dims[axis] - reach(&window[axis]) + starts[axis];
            let limits = (0..dims.len()).map(limit).collect();
            taps.push(
                self.value(Op::Slice { starts, limits, strides: strides.clone() }, &[padded])?,
            );
        }
        Ok(Some(taps))
    }

    /// A convolution of each channel alone, as a weighted sum of shifted copies of the input.
    fn depthwise(
        &mut self,
        spec: &ConvolutionSpec,
        x: ValueId,
        weights: ValueId,
    ) -> Result<Option<ValueId>> {
        let last = spec.window.len() + 1;
        let channels = self.dims(x)[last];
        let applies = spec.feature_groups == channels
            && self.dims(weights)[last] == channels
            && self.shape(x).element_type().is_float()
            && matches!(spec.result, ElementType::F32 | ElementType::Bf16 | ElementType::F16);
        if !applies || !is_small(&spec.window) {
            return Ok(None);
        }
        let still = Window::of_size(1);
        let window = [&[still], &spec.window[..], &[still]].concat();
        let x = self.value(Op::Convert(ElementType::F32), &[x])?;
        let zero = self.splat(0f32.into(), &[])?;
        let Some(taps) = self.taps(&window, x, zero)? else { return Ok(None) };
        let weights = self.value(Op::Convert(ElementType::F32), &[weights])?;
        let weights =
            self.value(Op::Reshape { dims: smallvec![taps.len() * channels] }, &[weights])?;
        let dims = self.dims(taps[0]);
        let mut sum = self.broadcast(zero, &dims, &[])?;
        for (index, tap) in taps.into_iter().enumerate() {
            let row = self.slice_along(weights, 0, index * channels..(index + 1) * channels, 1)?;
            let factor = self.broadcast(row, &dims, &[last])?;
            let term = self.binary(BinaryOp::Multiply, tap, factor)?;
            sum = self.binary(BinaryOp::Add, sum, term)?;
        }
        let result = self.value(Op::Convert(spec.result), &[sum])?;
        self.channels_last.insert(result);
        Ok(Some(result))
    }
}

fn is_small(window: &[Window]) -> bool {
    (1..=MOST_TAPS).contains(&window.iter().map(|w| w.size).fold(1, usize::saturating_mul))
}

/// How far along each axis one position of a window is from its first.
fn tap_offsets(window: &[Window], mut tap: usize) -> Dims {
    let mut offsets = Dims::from_elem(0, window.len());
    for (offset, w) in offsets.iter_mut().zip(window).rev() {
        *offset = tap % w.size * w.dilation;
        tap /= w.size;
    }
    offsets
}
