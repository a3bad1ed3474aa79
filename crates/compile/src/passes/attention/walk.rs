//! Follows a tensor's elements through ops that only rearrange them.

use hlostream_ir::tensor::ElementType;
use hlostream_ir::{Graph, Op, ValueId};
use smallvec::smallvec;

use crate::view::{Axis, Layout, LayoutAxes};

/// Like a [`Layout`], but each axis may be several nested runs, outermost first. That can spell
/// heads that are repeated and then merged.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Walk {
    pub start: isize,
    pub axes: Vec<LayoutAxes>,
}

impl Walk {
    pub(super) fn dense(dims: &[usize]) -> Self {
        Self {
            start: 0,
            axes: Layout::dense(dims).axes.iter().map(|&axis| smallvec![axis]).collect(),
        }
    }

    /// Over `dims`, moving along the axes that `source` gives for each, and standing still along
    /// the others.
    pub(super) fn spread(&self, dims: &[usize], source: impl Fn(usize) -> Option<usize>) -> Self {
        let axis = |(at, &size): (usize, &usize)| match source(at).map(|own| &self.axes[own]) {
            Some(runs) if runs.iter().map(|run| run.size).product::<usize>() == size => {
                runs.clone()
            }
            _ => smallvec![Axis { size, stride: 0 }],
        };
        Self { start: self.start, axes: dims.iter().enumerate().map(axis).collect() }
    }

    /// The runs of some axes, as few as possible.
    pub(super) fn over(&self, axes: impl IntoIterator<Item = usize>) -> Layout {
        let axes = axes.into_iter().flat_map(|axis| self.axes[axis].iter().copied()).collect();
        Layout { start: self.start, axes }.merged()
    }

    /// One axis, if it is a single run.
    pub(super) fn run(&self, axis: usize) -> Option<Axis> {
        let runs = self.over([axis]).axes;
        (runs.len() == 1).then(|| runs[0])
    }

    /// The walk of an op's result, which has `dims`, if the op only rearranges its operand.
    pub(super) fn after(&self, op: &Op, dims: &[usize]) -> Option<Self> {
        match op {
            Op::Transpose { permutation } => Some(self.spread(dims, |at| Some(permutation[at]))),
            Op::Broadcast { axes, .. } => {
                Some(self.spread(dims, |at| axes.iter().position(|&axis| axis == at)))
            }
            Op::Reshape { .. } => self.reshaped(dims),
            Op::Slice { starts, strides, .. } => {
                let mut sliced = self.clone();
                for (at, &size) in dims.iter().enumerate() {
                    if self.over([at]).count() != size {
                        let stride = self.run(at)?.stride;
                        sliced.start += starts[at] as isize * stride;
                        sliced.axes[at] =
                            smallvec![Axis { size, stride: stride * strides[at] as isize }];
                    }
                }
                Some(sliced)
            }
            _ => None,
        }
    }

    fn reshaped(&self, dims: &[usize]) -> Option<Self> {
        let mut left = self.over(0..self.axes.len()).axes;
        let mut axes = vec![LayoutAxes::new(); dims.len()];
        for (runs, &size) in axes.iter_mut().zip(dims).rev() {
            let mut wanted = size;
            while wanted > 1 {
                let run = left.pop()?;
                let taken = run.size.min(wanted);
                if !run.size.is_multiple_of(taken) || !wanted.is_multiple_of(taken) {
                    return None;
                }
                runs.insert(0, Axis { size: taken, stride: run.stride });
                if taken < run.size {
                    left.push(Axis { size: run.size / taken, stride: run.stride * taken as isize });
                }
                wanted /= taken;
            }
        }
        Some(Self { start: self.start, axes })
    }
}

/// The earliest value that has the elements of `value`, and where they are in it.
pub(super) fn trace(graph: &Graph, value: ValueId) -> (ValueId, Walk) {
    /// The passes merge like ops, so real chains are short.
    const MOST_STEPS: usize = 12;
    trace_within(graph, value, MOST_STEPS)
}

fn trace_within(graph: &Graph, value: ValueId, steps: usize) -> (ValueId, Walk) {
    let dims = graph.shape(value).dims();
    let earlier = graph.producer(value).filter(|_| steps > 0).and_then(|node| {
        let &[operand] = &node.operands[..] else { return None };
        let element = graph.shape(operand).element_type();
        let is_half = element.is_half();
        match node.op {
            Op::Convert(ElementType::F32) if is_half => {
                Some(trace_within(graph, operand, steps - 1))
            }
            Op::Transpose { .. } | Op::Broadcast { .. } | Op::Reshape { .. } | Op::Slice { .. } => {
                let (source, walk) = trace_within(graph, operand, steps - 1);
                Some((source, walk.after(&node.op, dims)?))
            }
            _ => None,
        }
    });
    earlier.unwrap_or_else(|| (value, Walk::dense(dims)))
}
