//! Carries layouts forward from values that are in shards to what is computed from them, which says
//! how a program's results are best left.

use hlostream_ir::tensor::ShardLayout;
use hlostream_ir::{Block, Graph, Node, Op, ValueId};
use rustc_hash::FxHashMap;

use super::moves::Move;

/// For each value that has one: the layout of the shards that it is computed from.
#[derive(Default)]
pub(super) struct InheritedLayouts(FxHashMap<ValueId, ShardLayout>);

impl InheritedLayouts {
    pub(super) fn get(&self, value: ValueId) -> Option<&ShardLayout> {
        self.0.get(&value)
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// A value keeps the first layout that it is offered.
    pub(super) fn offer(&mut self, value: ValueId, layout: Option<ShardLayout>) {
        if let Some(layout) = layout {
            self.0.entry(value).or_insert(layout);
        }
    }

    /// Goes through a block once. What a loop's turn gives to the next takes another time.
    pub(super) fn spread(&mut self, graph: &Graph, block: &Block) {
        for node in block.nodes.iter().map(|&id| graph.node(id)) {
            if node.op == Op::While {
                self.spread_in_loop(graph, node);
            } else if node.op.is_elementwise() {
                let layout = node.operands.iter().find_map(|&operand| self.get(operand));
                self.offer(node.results[0], layout.cloned());
            } else if let Some(moved) = Move::of(graph, node) {
                self.offer(node.results[0], moved.result_layout(|operand| self.get(operand)));
            }
        }
    }

    fn spread_in_loop(&mut self, graph: &Graph, node: &Node) {
        let body = &node.blocks[1];
        for (at, &parameter) in body.parameters.iter().enumerate() {
            let layout = self.get(body.results[at]).or(self.get(node.operands[at]));
            self.offer(parameter, layout.cloned());
        }
        self.spread(graph, body);
        for (&result, &last) in node.results.iter().zip(&body.results) {
            self.offer(result, self.get(last).cloned());
        }
    }
}
