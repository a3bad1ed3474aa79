//! Ops that move elements and leave some axes as they are. If a tensor is split along only those,
//! each device can do such an op on its own shard. So stacked weights stay in shards while a loop
//! takes one layer after another.

use crate::ir::{Graph, Node, Op, ValueId};
use crate::tensor::ShardLayout;

/// How an op's result is made of one of its operands.
pub(super) struct Move<'a> {
    graph: &'a Graph,
    node: &'a Node,
    /// Which operand is moved. An update is moved into the operand before it, which has the
    /// result's layout. Those after it are indices.
    pub position: usize,
    /// The axes that stay as they are: each in the operand, and in the result.
    kept: Vec<(usize, usize)>,
}

impl<'a> Move<'a> {
    pub(super) fn of(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let position = usize::from(node.op == Op::DynamicUpdateSlice);
        let from = graph.shape(*node.operands.get(position)?).dims();
        let to = graph.shape(*node.results.first()?).dims();

        let kept = match &node.op {
            Op::Slice { .. } | Op::DynamicSlice { .. } | Op::DynamicUpdateSlice => {
                let entire = (0..to.len()).filter(|&axis| from[axis] == to[axis]);
                entire.map(|axis| (axis, axis)).collect()
            }
            Op::Transpose { permutation } => permutation.iter().copied().zip(0..).collect(),
            Op::Reshape { .. } => kept_by_reshape(from, to),
            _ => return None,
        };
        Some(Self { graph, node, position, kept })
    }

    pub(super) fn operand(&self) -> ValueId {
        self.node.operands[self.position]
    }

    /// The shards of the operand of which those of the result are made, if they are enough.
    pub(super) fn operand_layout(&self, result: &ShardLayout) -> Option<ShardLayout> {
        let axes = Vec::from_iter(self.kept.iter().map(|&(from, to)| (to, from)));
        result.moved(self.graph.shape(self.operand()).dims(), &axes)
    }

    /// The shards of the result that those of the operand make, if they are enough.
    pub(super) fn result_layout(&self, operand: &ShardLayout) -> Option<ShardLayout> {
        operand.moved(self.graph.shape(self.node.results[0]).dims(), &self.kept)
    }

    /// The op that makes a device's shard of the result.
    pub(super) fn on_shards(&self, result: &ShardLayout) -> Op {
        let shard_dims = result.shard_dims();
        match &self.node.op {
            Op::Reshape { .. } => Op::Reshape { dims: shard_dims.into() },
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
