//! Works out the values of which each device needs only its shard.

use rustc_hash::FxHashMap;

use super::cuts::{CutFinder, joined_from};
use super::moves::Move;
use crate::ir::{Block, Collective, Graph, Module, Node, Op, ValueId};
use crate::tensor::ShardLayout;

/// How much of a value its users need. It only ever grows.
#[derive(Clone, PartialEq)]
enum Need {
    Nothing,
    Shard(ShardLayout),
    Whole,
}

pub(super) struct ShardNeeds<'a> {
    graph: &'a Graph,
    needs: Vec<Need>,
    /// The layouts of the results that are left in shards.
    pub results: Vec<Option<ShardLayout>>,
    /// By the shard that is cut out of a whole: its layout.
    pub cuts: FxHashMap<ValueId, ShardLayout>,
    /// By the whole that is joined from shards: the shard, and its layout.
    pub joins: FxHashMap<ValueId, (ValueId, ShardLayout)>,
    /// The layout of the joined shards that a value is computed from.
    inherited: FxHashMap<ValueId, ShardLayout>,
    /// For a loop's parameter or result: the loop, and its position in the loop's state.
    carried: FxHashMap<ValueId, (&'a Node, usize)>,
    /// The values whose need has grown, and has not been passed on.
    grown: Vec<ValueId>,
}

impl<'a> ShardNeeds<'a> {
    pub(super) fn of(module: &'a Module) -> Self {
        let graph = &module.graph;
        let main = graph.main();
        let mut this = Self {
            graph,
            needs: vec![Need::Nothing; graph.value_count()],
            results: Vec::new(),
            cuts: FxHashMap::default(),
            joins: FxHashMap::default(),
            inherited: FxHashMap::default(),
            carried: FxHashMap::default(),
            grown: Vec::new(),
        };
        this.survey(main, &mut CutFinder::new(module), module.partitions);

        let (passed_on, computed): (Vec<ValueId>, Vec<_>) =
            main.results.iter().partition(|value| main.parameters.contains(value));
        for value in computed {
            this.require(
                value,
                this.inherited.get(&value).cloned().map_or(Need::Whole, Need::Shard),
            );
        }
        this.pass_on();

        // An argument that is returned as it is stays as its other users would have it, and a
        // loop keeps all of its state.
        for value in Vec::from_iter(this.carried.keys().copied().chain(passed_on)) {
            if !this.is_needed(value) {
                this.require(value, Need::Whole);
            }
        }
        this.pass_on();

        let layout = |value: &ValueId| this.inherited.get(value).or(this.held(*value)).cloned();
        this.results = main.results.iter().map(layout).collect();
        this
    }

    /// Whether a node is computed only as far as its result is needed.
    pub(super) fn follows_need(&self, node: &Node) -> bool {
        let is_join = matches!(node.op, Op::Collective { kind: Collective::JoinShards { .. }, .. });
        node.op.is_elementwise() || is_join || self.as_move(node).is_some()
    }

    /// What `node` moves, unless it is a cut or no move at all.
    pub(super) fn as_move<'n>(&'n self, node: &'n Node) -> Option<Move<'n>> {
        Move::of(self.graph, node).filter(|_| !self.cuts.contains_key(&node.results[0]))
    }

    pub(super) fn is_needed(&self, value: ValueId) -> bool {
        self.needs[value.index()] != Need::Nothing
    }

    /// The layout of `value`, if each device computes only its shard of it.
    pub(super) fn held(&self, value: ValueId) -> Option<&ShardLayout> {
        let Need::Shard(layout) = &self.needs[value.index()] else { return None };
        let can_be_shard = self.graph.producer(value).is_none_or(|node| match &node.op {
            Op::While => true,
            Op::Broadcast { axes, .. } if axes.is_empty() => true,
            _ if let Some(moved) = self.as_move(node) => moved.source_layouts(layout).is_some(),
            op => {
                op.is_elementwise() || self.joins.get(&value).is_some_and(|(_, own)| own == layout)
            }
        });
        can_be_shard.then_some(layout)
    }

    /// If `node` is a move that is done on shards: the layout of each operand, but for the scalars.
    pub(super) fn layouts_to_move(&self, node: &Node) -> Option<Vec<Option<ShardLayout>>> {
        let sources = self.as_move(node)?.source_layouts(self.held(node.results[0])?)?;
        let mut layouts = Vec::from_iter(sources.into_iter().map(Some));
        layouts.resize(node.operands.len(), None);
        Some(layouts)
    }

    /// Finds the cuts, joins and loops of a block, and what the ops that always run need.
    fn survey(&mut self, block: &Block, finder: &mut CutFinder, partitions: usize) {
        for node in block.nodes.iter().map(|&id| self.graph.node(id)) {
            node.blocks.iter().for_each(|inner| self.survey(inner, finder, partitions));

            if node.op == Op::While {
                self.survey_loop(node);
            } else if let Some(layout) = finder.layout_of_cut(node) {
                self.cuts.insert(node.results[0], layout.clone());
                self.require(node.operands[0], Need::Shard(layout));
                self.require_whole(&node.operands[1..]);
            } else if self.follows_need(node) {
                self.inherit(node, partitions);
            } else {
                self.require_whole(&node.operands);
                node.blocks.iter().for_each(|inner| self.require_whole(&inner.results));
            }
        }
    }

    fn survey_loop(&mut self, node: &'a Node) {
        self.require_whole(&node.blocks[0].results);
        for (at, &result) in node.results.iter().enumerate() {
            for value in [result, node.blocks[0].parameters[at], node.blocks[1].parameters[at]] {
                self.carried.insert(value, (node, at));
            }
            if let Some(layout) = self.inherited.get(&node.blocks[1].results[at]) {
                self.inherited.insert(result, layout.clone());
            }
        }
    }

    fn inherit(&mut self, node: &Node, partitions: usize) {
        let result = node.results[0];
        if let Some((shard, layout)) = joined_from(self.graph, result, partitions) {
            self.inherited.insert(result, layout.clone());
            self.joins.insert(result, (shard, layout));
        } else if node.op.is_elementwise()
            && let Some(layout) = node.operands.iter().find_map(|value| self.inherited.get(value))
        {
            self.inherited.insert(result, layout.clone());
        } else if let Some(moved) = self.as_move(node)
            && let Some(source) = moved.sources.iter().find_map(|value| self.inherited.get(value))
            && let Some(layout) = moved.result_layout(source)
        {
            self.inherited.insert(result, layout);
        }
    }

    fn require_whole(&mut self, values: &[ValueId]) {
        values.iter().for_each(|&value| self.require(value, Need::Whole));
    }

    fn require(&mut self, value: ValueId, need: Need) {
        let known = &mut self.needs[value.index()];
        if *known != need && *known != Need::Whole {
            *known = if *known == Need::Nothing { need } else { Need::Whole };
            self.grown.push(value);
        }
    }

    /// Passes needs back from values to those that they are made of, until none grows.
    fn pass_on(&mut self) {
        while let Some(value) = self.grown.pop() {
            let need = self.needs[value.index()].clone();
            if let Some(&(node, at)) = self.carried.get(&value) {
                let [condition, body] = [&node.blocks[0], &node.blocks[1]];
                let parameters = [condition.parameters[at], body.parameters[at]];
                let others = [node.operands[at], body.results[at], node.results[at]];
                parameters
                    .into_iter()
                    .chain(others)
                    .for_each(|own| self.require(own, need.clone()));
                continue;
            }

            let producer = self.graph.producer(value).filter(|node| self.follows_need(node));
            let Some(node) = producer else { continue };
            if node.op.is_elementwise() {
                node.operands.iter().for_each(|&operand| self.require(operand, need.clone()));
            } else if let Some(layouts) = self.layouts_to_move(node) {
                for (&operand, layout) in node.operands.iter().zip(layouts) {
                    self.require(operand, layout.map_or(Need::Whole, Need::Shard));
                }
            } else if self.held(value).is_some() {
                self.require(self.joins[&value].0, Need::Whole);
            } else {
                self.require_whole(&node.operands);
            }
        }
    }
}
