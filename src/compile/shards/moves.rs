//! Ops that move elements and leave some axes as they are. If a tensor is split along only those,
//! each device can do such an op on its own shard. So stacked weights stay in shards while a loop
//! takes one layer after another.

use crate::ir::{Graph, Node, Op, Padding, ValueId};
use crate::tensor::ShardLayout;

/// How an op's result is made of its first operands.
pub(super) struct Move<'a> {
    graph: &'a Graph,
    node: &'a Node,
    /// The operands whose elements are moved. The others are scalars, such as indices.
    pub sources: &'a [ValueId],
    /// The axes that stay as they are: each in a source, and in the result.
    kept: Vec<(usize, usize)>,
}

impl<'a> Move<'a> {
    pub(super) fn of(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let sources = match node.op {
            Op::Concatenate { .. } => &node.operands[..],
            Op::DynamicUpdateSlice => &node.operands[..2],
            _ => node.operands.get(..1)?,
        };
        let from = graph.shape(*sources.last()?).dims();
        let to = graph.shape(*node.results.first()?).dims();
        let in_place = |is_kept: &dyn Fn(usize) -> bool| {
            (0..to.len()).filter(|&axis| is_kept(axis)).map(|axis| (axis, axis)).collect()
        };

        let kept = match &node.op {
            Op::Slice { .. } | Op::DynamicSlice { .. } | Op::DynamicUpdateSlice => {
                in_place(&|axis| from[axis] == to[axis])
            }
            Op::Concatenate { axis: joined } => in_place(&|axis| axis != *joined),
            Op::Reverse { axes } => in_place(&|axis| !axes.contains(&axis)),
            Op::Pad(padding) => in_place(&|axis| padding[axis] == Padding::default()),
            Op::Transpose { permutation } => permutation.iter().copied().zip(0..).collect(),
            Op::Reshape { .. } => kept_by_reshape(from, to),
            // A scalar has no axis to keep, and fills a shard of any layout.
            Op::Broadcast { axes, .. } if !axes.is_empty() => {
                let pairs = axes.iter().copied().enumerate();
                pairs.filter(|&(own, new)| from[own] == to[new]).collect()
            }
            _ => return None,
        };
        Some(Self { graph, node, sources, kept })
    }

    /// The shards of each source of which those of the result are made, if they are enough.
    pub(super) fn source_layouts(&self, result: &ShardLayout) -> Option<Vec<ShardLayout>> {
        let axes = Vec::from_iter(self.kept.iter().map(|&(from, to)| (to, from)));
        let layout = |&source: &ValueId| result.moved(self.graph.shape(source).dims(), &axes);
        self.sources.iter().map(layout).collect()
    }

    /// The shards of the result that those of a source make, if they are enough.
    pub(super) fn result_layout(&self, source: &ShardLayout) -> Option<ShardLayout> {
        source.moved(self.graph.shape(self.node.results[0]).dims(), &self.kept)
    }

    /// The op that makes a device's shard of the result.
    pub(super) fn on_shards(&self, result: &ShardLayout) -> Op {
        let shard_dims = result.shard_dims();
        match &self.node.op {
            Op::Reshape { .. } => Op::Reshape { dims: shard_dims.into() },
            Op::Broadcast { axes, .. } => {
                Op::Broadcast { dims: shard_dims.into(), axes: axes.clone() }
            }
            Op::DynamicSlice { .. } => Op::DynamicSlice { sizes: shard_dims.into() },
            Op::Slice { starts, limits, strides } => {
                let mut limits = limits.clone();
                for &(_, axis) in &self.kept {
                    limits[axis] = shard_dims[axis];
                }
                Op::Slice { starts: starts.clone(), limits, strides: strides.clone() }
            }
            other => other.clone(),
        }
    }
}

/// A reshape keeps an axis that has the same size, and as many elements before it, on both sides.
fn kept_by_reshape(from: &[usize], to: &[usize]) -> Vec<(usize, usize)> {
    let key = |dims: &[usize], axis: usize| {
        (dims[axis], dims[..axis].iter().copied().fold(1, usize::saturating_mul))
    };
    let partner = |axis: usize| (0..to.len()).find(|&other| key(to, other) == key(from, axis));
    (0..from.len()).filter_map(|axis| Some((axis, partner(axis)?))).collect()
}
