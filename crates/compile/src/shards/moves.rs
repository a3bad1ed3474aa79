//! Ops that move elements and leave some axes as they are. If a tensor is split along only those,
//! each device can do such an op on its own shard. So stacked weights stay in shards while a loop
//! takes one layer after another.

use hlostream_ir::tensor::ShardLayout;
use hlostream_ir::{Graph, Indexing, Node, Op, Padding, ValueId};

/// The axes that stay as they are: each in an operand, and in the result.
type KeptAxes = Vec<(usize, usize)>;

/// How an op's result is made of its operands.
pub(super) struct Move<'a> {
    graph: &'a Graph,
    node: &'a Node,
    /// For each operand whose elements are moved: its position, and the axes that it keeps. Every
    /// device needs all of the other operands, such as indices.
    sources: Vec<(usize, KeptAxes)>,
}

impl<'a> Move<'a> {
    pub(super) fn of(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let &[result] = &node.results[..] else { return None };
        let dims = |position: usize| graph.shape(node.operands[position]).dims();
        let to = graph.shape(result).dims();
        let in_place = |is_kept: &dyn Fn(usize) -> bool| -> KeptAxes {
            (0..to.len()).filter(|&axis| is_kept(axis)).map(|axis| (axis, axis)).collect()
        };
        let of_first = |kept: KeptAxes| vec![(0, kept)];

        let sources = match &node.op {
            Op::Slice { .. } | Op::DynamicSlice { .. } => {
                of_first(in_place(&|axis| dims(0)[axis] == to[axis]))
            }
            Op::DynamicUpdateSlice => {
                let kept = in_place(&|axis| dims(1)[axis] == to[axis]);
                vec![(0, kept.clone()), (1, kept)]
            }
            Op::Concatenate { axis: joined } => {
                let kept = in_place(&|axis| axis != *joined);
                (0..node.operands.len()).map(|position| (position, kept.clone())).collect()
            }
            Op::Reverse { axes } => of_first(in_place(&|axis| !axes.contains(&axis))),
            Op::Pad(padding) => of_first(in_place(&|axis| padding[axis] == Padding::default())),
            Op::Transpose { permutation } => {
                of_first(permutation.iter().copied().zip(0..).collect())
            }
            Op::Reshape { .. } => of_first(kept_by_reshape(dims(0), to)),
            // A scalar has no axis to keep, and fills a shard of any layout.
            Op::Broadcast { axes, .. } if !axes.is_empty() => {
                let pairs = axes.iter().copied().enumerate();
                of_first(pairs.filter(|&(own, new)| dims(0)[own] == to[new]).collect())
            }
            Op::Gather { indexing, .. } => of_first(kept_by_windows(indexing, dims(0), to)),
            Op::Scatter { indexing, .. } => {
                let kept = kept_by_windows(indexing, to, dims(2));
                let of_table = kept.iter().map(|&(table, _)| (table, table)).collect();
                let of_updates = kept.iter().map(|&(table, update)| (update, table)).collect();
                vec![(0, of_table), (2, of_updates)]
            }
            _ => return None,
        };
        Some(Self { graph, node, sources })
    }

    /// What a shard of the result is made of, if shards are enough: a layout for each operand that
    /// is split.
    pub(super) fn operand_layouts(&self, result: &ShardLayout) -> Option<Vec<Option<ShardLayout>>> {
        let mut layouts = vec![None; self.node.operands.len()];
        for (position, kept) in &self.sources {
            let dims = self.graph.shape(self.node.operands[*position]).dims();
            let axes = Vec::from_iter(kept.iter().map(|&(from, to)| (to, from)));
            layouts[*position] = Some(result.moved(dims, &axes)?);
        }
        Some(layouts)
    }

    /// The shards of the result that those of an operand make, given the operands that have any.
    pub(super) fn result_layout<'l>(
        &self,
        layout_of: impl Fn(ValueId) -> Option<&'l ShardLayout>,
    ) -> Option<ShardLayout> {
        let dims = self.graph.shape(self.node.results[0]).dims();
        let mut sources = self.sources.iter();
        sources.find_map(|(at, kept)| layout_of(self.node.operands[*at])?.moved(dims, kept))
    }

    /// The op that makes a device's shard of the result.
    pub(super) fn on_shards(&self, result: &ShardLayout) -> Op {
        let shard_dims = result.shard_dims();
        let mut op = self.node.op.clone();
        match &mut op {
            Op::Reshape { dims: sizes }
            | Op::Broadcast { dims: sizes, .. }
            | Op::DynamicSlice { sizes } => *sizes = shard_dims.into(),
            Op::Slice { limits: sizes, .. } | Op::Gather { slice_sizes: sizes, .. } => {
                let (_, kept) = &self.sources[0];
                kept.iter().for_each(|&(from, to)| sizes[from] = shard_dims[to]);
            }
            _ => {}
        }
        op
    }
}

/// A reshape keeps an axis that has the same size, and as many elements before it, on both sides.
fn kept_by_reshape(from: &[usize], to: &[usize]) -> KeptAxes {
    let key = |dims: &[usize], axis: usize| {
        (dims[axis], dims[..axis].iter().copied().fold(1, usize::saturating_mul))
    };
    let partner = |axis: usize| (0..to.len()).find(|&other| key(to, other) == key(from, axis));
    (0..from.len()).filter_map(|axis| Some((axis, partner(axis)?))).collect()
}

/// The axes of a table that every window spans and no index moves, each with its axis in `windows`.
fn kept_by_windows(indexing: &Indexing, table: &[usize], windows: &[usize]) -> KeptAxes {
    let spanned = indexing.spanned_axes(table.len());
    let pairs = spanned.into_iter().zip(indexing.window_axes.iter().copied());
    let is_kept = |&(axis, in_windows): &(usize, usize)| {
        table[axis] == windows[in_windows] && !indexing.indexed_axes.contains(&axis)
    };
    pairs.filter(is_kept).collect()
}
