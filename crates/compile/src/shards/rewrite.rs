//! Copies a graph, with shards in place of the wholes that nothing needs.

use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::tensor::ShardLayout;
use hlostream_ir::{Block, Graph, GraphBuilder, Node, Op, ValueId, ValueIds};

use super::needs::ShardNeeds;

pub(super) fn with_shards(graph: &Graph, needs: &ShardNeeds, partitions: usize) -> Result<Graph> {
    let mut writer = ShardWriter {
        graph,
        needs,
        partitions,
        out: GraphBuilder::new(),
        renamed: vec![None; graph.value_count()],
    };
    let layouts = Vec::from_iter(needs.results.iter().map(Option::as_ref));
    let results = writer.block(graph.main(), &layouts)?;
    Ok(writer.out.finish(results))
}

struct ShardWriter<'a> {
    graph: &'a Graph,
    needs: &'a ShardNeeds<'a>,
    partitions: usize,
    out: GraphBuilder,
    /// Each value in the new graph: its shard if it is held so, and otherwise all of it.
    renamed: Vec<Option<ValueId>>,
}

impl ShardWriter<'_> {
    /// Appends a block's parameters and ops, and gives its results in these `layouts`.
    fn block(&mut self, block: &Block, layouts: &[Option<&ShardLayout>]) -> Result<Vec<ValueId>> {
        for &parameter in &block.parameters {
            let whole = self.graph.shape(parameter);
            let dims = self.needs.held(parameter).map_or(whole.dims(), ShardLayout::shard_dims);
            self.renamed[parameter.index()] = Some(self.out.parameter(whole.with_dims(dims)));
        }

        for node in block.nodes.iter().map(|&id| self.graph.node(id)) {
            if self.needs.follows_need(node) && !self.needs.is_needed(node.results[0]) {
                continue;
            }
            for (old, new) in node.results.iter().zip(self.node(node)?) {
                self.renamed[old.index()] = Some(new);
            }
        }
        self.values(&block.results, layouts)
    }

    fn node(&mut self, node: &Node) -> Result<ValueIds> {
        let needs = self.needs;
        self.out.origin = node.origin.clone();
        if !node.blocks.is_empty() {
            return self.control(node);
        }

        let result = node.results.first().copied();
        if let Some(layout) = result.and_then(|result| needs.cuts.get(&result))
            && needs.held(node.operands[0]).is_some()
        {
            return Ok([self.value(node.operands[0], Some(layout))?][..].into());
        }
        let Some(layout) = result.and_then(|result| needs.held(result)) else {
            let operands = self.values(&node.operands, &[])?;
            return self.out.push(node.op.clone(), &operands, Vec::new());
        };

        let shard = match &node.op {
            Op::Broadcast { axes, .. } if axes.is_empty() => {
                let scalar = self.value(node.operands[0], None)?;
                self.out.spread(scalar, layout.shard_dims())?
            }
            Op::Collective { .. } => self.value(needs.joins[&node.results[0]].0, None)?,
            _ if let Some(moved) = needs.as_move(node) => {
                let layouts = moved.operand_layouts(layout).unwrap_or_default();
                let layouts = Vec::from_iter(layouts.iter().map(Option::as_ref));
                let operands = self.values(&node.operands, &layouts)?;
                self.out.value(moved.on_shards(layout), &operands)?
            }
            elementwise => {
                let layouts = vec![Some(layout); node.operands.len()];
                let operands = self.values(&node.operands, &layouts)?;
                self.out.value(elementwise.clone(), &operands)?
            }
        };
        Ok([shard][..].into())
    }

    /// Appends a loop, whose state may be in shards, or a branch, whose results never are.
    fn control(&mut self, node: &Node) -> Result<ValueIds> {
        let needs = self.needs;
        let layouts = Vec::from_iter(node.results.iter().map(|&result| needs.held(result)));
        let operands = self.values(&node.operands, &layouts)?;

        let mut blocks = Vec::new();
        for (index, block) in node.blocks.iter().enumerate() {
            let is_condition = node.op == Op::While && index == 0;
            self.out.open_block();
            let results = self.block(block, if is_condition { &[] } else { &layouts })?;
            blocks.push(self.out.close_block(results));
        }
        self.out.origin = node.origin.clone();
        self.out.push(node.op.clone(), &operands, blocks)
    }

    /// Each of `old` in its layout. Those past the end of `layouts` are whole.
    fn values(
        &mut self,
        old: &[ValueId],
        layouts: &[Option<&ShardLayout>],
    ) -> Result<Vec<ValueId>> {
        let layouts = layouts.iter().copied().chain(std::iter::repeat(None));
        old.iter().zip(layouts).map(|(&value, layout)| self.value(value, layout)).collect()
    }

    fn value(&mut self, old: ValueId, wanted: Option<&ShardLayout>) -> Result<ValueId> {
        let new =
            self.renamed[old.index()].ok_or_else(|| err!(Internal, "a value was left out"))?;
        match (self.needs.held(old), wanted) {
            (None, Some(layout)) => self.cut(new, layout),
            (held, _) => {
                ensure!(held == wanted, Internal, "a value is needed in another layout");
                Ok(new)
            }
        }
    }

    /// This device's shard of `whole`.
    fn cut(&mut self, whole: ValueId, layout: &ShardLayout) -> Result<ValueId> {
        let partitions = self.partitions as u64;
        let device = self.out.value(Op::DeviceIndex, &[])?;
        let [partition] = self.out.formula([device], |[device]| [device % partitions])?;
        let ranges = Vec::from_iter((0..self.partitions).map(|each| layout.ranges(each)));

        let mut operands = vec![whole];
        for axis in 0..layout.dims().len() {
            let starts = Vec::from_iter(ranges.iter().map(|own| own[axis].start as i64));
            let starts = self.out.constant(starts)?;
            let one = Op::DynamicSlice { sizes: [1][..].into() };
            let start = self.out.value(one, &[starts, partition])?;
            operands.push(self.out.reshape(start, &[])?);
        }
        self.out.value(Op::DynamicSlice { sizes: layout.shard_dims().into() }, &operands)
    }
}
