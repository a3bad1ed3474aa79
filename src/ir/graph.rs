//! The arena SSA graph.
//!
//! Every value is defined once, before its uses. A loop's or a branch's block may use any value of
//! the blocks around it. A graph can only be made through [`GraphBuilder`], which infers every
//! shape, so a graph that exists is well typed and a broken pass is caught at once.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Op;
use super::infer::infer;
use crate::error::Result;
use crate::pool;
use crate::tensor::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(u32);

pub(crate) type Values = SmallVec<[ValueId; 4]>;

impl ValueId {
    /// The value's place in a side table of [`Graph::value_count`] entries.
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    /// The node's place in a side table of [`Graph::node_count`] entries.
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where an op was written: in program text, or in the Rust code that built it. It takes no part
/// in comparing or hashing graphs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    /// Empty but for `While` and `Case`.
    pub blocks: Vec<Block>,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Block {
    pub parameters: Vec<ValueId>,
    /// In program order.
    pub nodes: Vec<NodeId>,
    pub results: Vec<ValueId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Graph {
    /// Each value's shape, and its node unless it is a parameter.
    values: Vec<(Shape, Option<NodeId>)>,
    nodes: Vec<Node>,
    main: Block,
}

impl Graph {
    pub(crate) fn main(&self) -> &Block {
        &self.main
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// The nodes of all blocks.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter()
    }

    pub(crate) fn shape(&self, value: ValueId) -> &Shape {
        &self.values[value.index()].0
    }

    pub(crate) fn shapes(&self, values: &[ValueId]) -> Vec<Shape> {
        values.iter().map(|&value| self.shape(value).clone()).collect()
    }

    /// The node that defines `value`, unless it is a block's parameter.
    pub(crate) fn producer_id(&self, value: ValueId) -> Option<NodeId> {
        self.values[value.index()].1
    }

    pub(crate) fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producer_id(value).map(|id| self.node(id))
    }

    pub(crate) fn value_count(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    fn define(&mut self, shape: Shape, node: Option<NodeId>) -> ValueId {
        self.values.push((shape, node));
        ValueId(self.values.len() as u32 - 1)
    }
}

/// A whole program for one choice of argument shapes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub name: String,
    /// What each device runs. In a partitioned program every device is given the whole arguments
    /// and computes the whole results.
    pub graph: Graph,
    /// The name that the program records for each parameter.
    pub parameter_names: Vec<Option<String>>,
    /// Pairs of a parameter and the result, of the same size, that may take over its memory.
    pub aliases: Vec<(usize, usize)>,
    pub replicas: usize,
    pub partitions: usize,
}

impl Module {
    /// The same program, as another graph with the same parameters and results.
    pub(crate) fn with_graph(&self, graph: Graph) -> Self {
        Self {
            name: self.name.clone(),
            graph,
            parameter_names: self.parameter_names.clone(),
            aliases: self.aliases.clone(),
            replicas: self.replicas,
            partitions: self.partitions,
        }
    }
}

/// Appends ops to the innermost of a stack of open blocks.
#[derive(Debug)]
pub(crate) struct GraphBuilder {
    graph: Graph,
    open: Vec<Block>,
    /// Recorded in the nodes that are pushed next.
    pub origin: Origin,
}

impl GraphBuilder {
    pub(crate) fn new() -> Self {
        Self { graph: Graph::default(), open: vec![Block::default()], origin: Origin::default() }
    }

    /// The graph so far, whose main block is still empty.
    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn shape(&self, value: ValueId) -> &Shape {
        self.graph.shape(value)
    }

    /// How many blocks lie around the innermost one.
    pub(crate) fn depth(&self) -> usize {
        self.open.len() - 1
    }

    /// Adds a parameter to the innermost block.
    pub(crate) fn parameter(&mut self, shape: Shape) -> ValueId {
        let value = self.graph.define(shape, None);
        let depth = self.depth();
        self.open[depth].parameters.push(value);
        value
    }

    /// Appends an op that has one result and no blocks.
    pub(crate) fn value(&mut self, op: Op, operands: &[ValueId]) -> Result<ValueId> {
        Ok(self.push(op, operands, Vec::new())?[0])
    }

    pub(crate) fn push(
        &mut self,
        op: Op,
        operands: &[ValueId],
        blocks: Vec<Block>,
    ) -> Result<Values> {
        self.push_at(self.depth(), op, operands, blocks)
    }

    /// Appends an op to the open block at `depth`, in which its operands must be visible.
    pub(crate) fn push_at(
        &mut self,
        depth: usize,
        op: Op,
        operands: &[ValueId],
        blocks: Vec<Block>,
    ) -> Result<Values> {
        // Every stage that builds a graph passes here, so a compile that is given up stops soon.
        pool::check()?;
        let shapes = infer(&self.graph, &op, operands, &blocks)?;
        let id = NodeId(self.graph.nodes.len() as u32);
        let results: Values =
            shapes.into_iter().map(|shape| self.graph.define(shape, Some(id))).collect();
        self.graph.nodes.push(Node {
            op,
            operands: Values::from_slice(operands),
            results: results.clone(),
            blocks,
            origin: self.origin.clone(),
        });
        self.open[depth].nodes.push(id);
        Ok(results)
    }

    pub(crate) fn open_block(&mut self) {
        self.open.push(Block::default());
    }

    /// Ends the innermost block, to be given to the `While` or `Case` that owns it.
    pub(crate) fn close_block(&mut self, results: Vec<ValueId>) -> Block {
        Block { results, ..self.open.pop().expect("a block is open") }
    }

    pub(crate) fn finish(mut self, results: Vec<ValueId>) -> Graph {
        debug_assert_eq!(self.depth(), 0, "inner blocks are closed");
        self.graph.main = self.close_block(results);
        self.graph
    }
}
