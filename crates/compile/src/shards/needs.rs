//! Works out the values of which each device needs only its shard.

use hlostream_ir::tensor::ShardLayout;
use hlostream_ir::{Block, Collective, Graph, Module, Node, Op, ValueId};
use rustc_hash::FxHashMap;

use super::cuts::{CutFinder, joined_from};
use super::inherit::InheritedLayouts;
use super::moves::Move;

/// How many times layouts are carried forward at most. Results that they have not reached stay whole.
const MOST_ROUNDS: usize = 16;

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
            carried: FxHashMap::default(),
            grown: Vec::new(),
        };
        this.survey(main, &mut CutFinder::new(module), module.partitions);
        this.pass_on();

        let (passed_on, computed): (Vec<ValueId>, Vec<_>) =
            main.results.iter().partition(|value| main.parameters.contains(value));
        let chosen = this.choose_layouts(&computed);

        // An argument that is returned as it is stays as its other users would have it, and a
        // loop keeps all of its state.
        for value in Vec::from_iter(this.carried.keys().copied().chain(passed_on)) {
            if !this.is_needed(value) {
                this.require(value, Need::Whole);
            }
        }
        this.pass_on();

        let layout = |value: &ValueId| chosen.get(value).or(this.held(*value)).cloned();
        this.results = main.results.iter().map(layout).collect();
        this
    }

    /// Leaves each of `results` as the joined shards or split arguments that it is computed from,
    /// and otherwise whole. That may split more arguments, from which other results follow.
    fn choose_layouts(&mut self, results: &[ValueId]) -> FxHashMap<ValueId, ShardLayout> {
        let main = self.graph.main();
        let mut inherited = InheritedLayouts::default();
        for (&whole, (_, layout)) in &self.joins {
            inherited.offer(whole, Some(layout.clone()));
        }

        let mut chosen = FxHashMap::default();
        for _ in 0..MOST_ROUNDS {
            let known = inherited.count() + chosen.len();
            for &argument in &main.parameters {
                inherited.offer(argument, self.held(argument).cloned());
            }
            inherited.spread(self.graph, main);
            for &result in results {
                if let Some(layout) = inherited.get(result) {
                    chosen.insert(result, layout.clone());
                    self.require(result, Need::Shard(layout.clone()));
                }
            }
            self.pass_on();
            if inherited.count() + chosen.len() == known {
                break;
            }
        }

        for &result in results.iter().filter(|result| !chosen.contains_key(result)) {
            self.require(result, Need::Whole);
        }
        self.pass_on();
        chosen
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
            _ if let Some(moved) = self.as_move(node) => moved.operand_layouts(layout).is_some(),
            op => {
                op.is_elementwise() || self.joins.get(&value).is_some_and(|(_, own)| own == layout)
            }
        });
        can_be_shard.then_some(layout)
    }

    /// If `node` is a move that is done on shards: the layout of each operand that is split.
    fn layouts_to_move(&self, node: &Node) -> Option<Vec<Option<ShardLayout>>> {
        self.as_move(node)?.operand_layouts(self.held(node.results[0])?)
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
                let result = node.results[0];
                if let Some(join) = joined_from(self.graph, result, partitions) {
                    self.joins.insert(result, join);
                }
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
