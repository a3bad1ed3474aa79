//! The plain reference evaluator: what every op means.
//!
//! It also runs whatever a back end has no kernel for, so it allocates per op and never per
//! element, and reports lack of memory as an error. Elements are widened to a [`Scalar`], computed
//! on, and rounded once to their type.

mod arithmetic;
mod complex;
mod computation;
mod fft;
mod indexing;
mod layout;
mod product;
mod reduction;
mod scalar;
mod sort;
mod special;
mod storage;
mod window;

pub use arithmetic::compute as compute_scalar;
pub use scalar::Scalar;
use storage::{Elements, LiteralStore, OutputBytes};

use super::{Block, Graph, Linalg, Node, Op, ValueId, failure};
use crate::error::{Result, err};
use crate::interrupt;
use crate::tensor::{ElementType, Literal, Shape};

/// Gives the results, of these shapes, of a factorisation or a solve.
pub type Solve = fn(Linalg, &[Literal], &[Shape]) -> Result<Vec<Literal>>;

/// Runs a graph that has neither effects nor linear algebra.
pub fn evaluate(graph: &Graph, arguments: &[Literal]) -> Result<Vec<Literal>> {
    let refuse: Solve = |op, _, _| Err(err!(Unsupported, "{} needs a solver", op.name()));
    evaluate_with(graph, arguments, refuse)
}

/// Runs a graph that has no effects.
pub fn evaluate_with(graph: &Graph, arguments: &[Literal], solve: Solve) -> Result<Vec<Literal>> {
    let values = vec![None; graph.value_count()];
    Interpreter { graph, solve, values }.block(graph.main(), arguments)
}

struct Interpreter<'a> {
    graph: &'a Graph,
    solve: Solve,
    values: Vec<Option<Literal>>,
}

impl Interpreter<'_> {
    fn block(&mut self, block: &Block, arguments: &[Literal]) -> Result<Vec<Literal>> {
        // A loop may never end.
        interrupt::checkpoint()?;
        self.write(&block.parameters, arguments);
        for &id in &block.nodes {
            let node = self.graph.node(id);
            let results = self.node(node)?;
            self.write(&node.results, &results);
        }
        Ok(self.read(&block.results))
    }

    fn node(&mut self, node: &Node) -> Result<Vec<Literal>> {
        let mut operands = self.read(&node.operands);
        match node.op {
            Op::While => {
                while self.block(&node.blocks[0], &operands)?[0].as_bytes()[0] != 0 {
                    operands = self.block(&node.blocks[1], &operands)?;
                }
                Ok(operands)
            }
            Op::Case => {
                let index = operands[0].scalar::<i32>()?.cast_unsigned() as usize;
                self.block(&node.blocks[index.min(node.blocks.len() - 1)], &[])
            }
            Op::Linalg(op) => (self.solve)(op, &operands, &self.graph.shapes(&node.results)),
            Op::Fail { ref message } => Err(failure(message, &operands)),
            // The oracle gives the same answer every time.
            Op::Seed => Ok(vec![0u64.into()]),
            _ => apply(&node.op, &operands, &self.graph.shapes(&node.results)),
        }
    }

    fn read(&self, values: &[ValueId]) -> Vec<Literal> {
        values.iter().map(|v| self.values[v.index()].clone().expect("defined before use")).collect()
    }

    fn write(&mut self, values: &[ValueId], literals: &[Literal]) {
        for (value, literal) in values.iter().zip(literals) {
            self.values[value.index()] = Some(literal.clone());
        }
    }
}

/// Applies an op that has no blocks and no effects. `results` are its inferred shapes.
pub fn apply(op: &Op, operands: &[Literal], results: &[Shape]) -> Result<Vec<Literal>> {
    match op {
        Op::Constant(literal) => return Ok(vec![literal.clone()]),
        Op::Reshape { dims } => return Ok(vec![operands[0].reshape(dims)?]),
        _ => {}
    }
    let mut stores = results.iter().map(LiteralStore::zeros).collect::<Result<Vec<_>>>()?;
    let operands = Vec::from_iter(operands.iter().map(Elements::of));
    fill(op, &operands, &mut Vec::from_iter(stores.iter_mut().map(LiteralStore::output)))?;
    stores.into_iter().map(LiteralStore::finish).collect()
}

/// Like [`apply`], on the caller's memory, for an op that is neither a constant nor a reshape. Each
/// tensor's bytes are aligned for its type.
pub fn apply_into(
    op: &Op,
    operands: &[(&Shape, &[u8])],
    results: &mut [(&Shape, &mut [u8])],
) -> Result<()> {
    const BYTES_PER_CHECKPOINT: usize = 4 << 20;

    let operands = Vec::from_iter(operands.iter().map(|&(shape, bytes)| Elements { shape, bytes }));
    let mut outputs = Vec::new();
    for (shape, bytes) in results {
        for piece in bytes.chunks_mut(BYTES_PER_CHECKPOINT) {
            interrupt::checkpoint()?;
            piece.fill(0);
        }
        outputs.push(OutputBytes::new(shape, bytes));
    }
    fill(op, &operands, &mut outputs)
}

/// Sets `outputs`, which start as zeros.
fn fill(op: &Op, operands: &[Elements], outputs: &mut [OutputBytes]) -> Result<()> {
    if outputs.iter().all(|output| output.shape.element_count() == 0) {
        return Ok(());
    }
    let output = &mut outputs[0];
    match op {
        _ if op.is_elementwise() || matches!(op, Op::Special(_)) => {
            let runs: Vec<_> = operands.iter().map(|x| (x.element(), x.bytes)).collect();
            elementwise(op, &runs, output.bytes_mut());
        }
        Op::Iota { axis, .. } => layout::iota(*axis, output),
        Op::Broadcast { axes, .. } => layout::broadcast(operands[0], axes, output),
        Op::Transpose { permutation } => layout::transpose(operands[0], permutation, output),
        Op::Slice { starts, strides, .. } => layout::slice(operands[0], starts, strides, output),
        Op::Reverse { axes } => layout::reverse(operands[0], axes, output),
        Op::Concatenate { axis } => layout::concatenate(operands, *axis, output),
        Op::Pad(padding) => layout::pad(operands[0], operands[1], padding, output),
        Op::DynamicSlice { .. } => indexing::dynamic_slice(operands, output),
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(operands, output),
        Op::Gather { indexing, .. } => indexing::gather(operands[0], operands[1], indexing, output),
        Op::Scatter { indexing, combine } => {
            indexing::scatter(operands, indexing, combine, outputs)?
        }
        Op::Dot { axes, .. } => product::dot(operands[0], operands[1], axes, output)?,
        Op::Convolution(spec) => product::convolution(operands[0], operands[1], spec, output)?,
        Op::Reduce { axes, body } => reduction::reduce(operands, axes, body, outputs)?,
        Op::ReduceWindow { window, body } => {
            reduction::reduce_window(operands, window, body, outputs)?;
        }
        Op::SelectAndScatter { window, select, scatter } => {
            reduction::select_and_scatter(operands, window, select, scatter, output)?;
        }
        Op::Sort { axis, less } => sort::sort(operands, *axis, less, outputs)?,
        Op::TopK { k } => sort::top_k(operands[0], *k, outputs)?,
        Op::Fft { kind, lengths } => fft::fft(operands[0], *kind, lengths, output)?,
        _ => return Err(err!(Unsupported, "{} cannot be evaluated on its own", op.name())),
    }
    Ok(())
}

/// Applies a well-typed elementwise op to runs of elements, without allocating. The runs have
/// equally many elements, and each is aligned for its type.
pub fn elementwise(op: &Op, operands: &[(ElementType, &[u8])], result: &mut [u8]) {
    let (element, last) = operands[operands.len() - 1];
    let result_element = op.result_element(element);
    let slots = result.chunks_exact_mut(result_element.size_bytes()).enumerate();
    match op {
        // These two keep every bit, where widening would quieten a signalling NaN.
        Op::Bitcast(_) if element.bits() >= 8 => result.copy_from_slice(last),
        Op::Select => {
            for (i, slot) in slots {
                let chosen = if operands[0].1[i] != 0 { operands[1].1 } else { last };
                slot.copy_from_slice(&chosen[i * slot.len()..][..slot.len()]);
            }
        }
        _ => {
            let mut arguments = [Scalar::Int(0); 3];
            for (i, slot) in slots {
                for (argument, &(element, bytes)) in arguments.iter_mut().zip(operands) {
                    *argument = Scalar::load(element, bytes, i);
                }
                arithmetic::compute(op, element, &arguments).store(result_element, slot, 0);
            }
        }
    }
}
