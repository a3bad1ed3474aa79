//! The reference evaluator, with linear algebra.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use hlostream_ir::error::{Result, err};
use hlostream_ir::tensor::{Literal, Shape};
use hlostream_ir::{Graph, Linalg, eval};

use super::problem::BatchMember;
use super::solver::Solver;

/// Runs a graph that has no effects.
pub fn evaluate(graph: &Graph, arguments: &[Literal]) -> Result<Vec<Literal>> {
    eval::evaluate_with(graph, arguments, solve)
}

/// Does the members of a batch one after another.
pub fn solve(op: Linalg, operands: &[Literal], results: &[Shape]) -> Result<Vec<Literal>> {
    let solver = Solver::new(op, &Vec::from_iter(operands.iter().map(Literal::shape)));
    let bytes = solver.workspace_bytes();
    let mut workspace = MemBuffer::try_new(StackReq::new::<u8>(bytes))
        .map_err(|_| err!(OutOfMemory, "no host memory for {bytes} bytes to factorise a matrix"))?;
    // These words are aligned for every type.
    let words = |shape: &Shape| vec![0u64; shape.size_bytes().div_ceil(8)];
    let mut outputs = Vec::from_iter(results.iter().map(words));
    let has_results = outputs.iter().any(|output| !output.is_empty());

    for index in (0..solver.members()).take_while(|_| has_results) {
        let part = |shape: &Shape| {
            let each = shape.size_bytes() / solver.members();
            index * each..(index + 1) * each
        };
        let mut member = BatchMember::default();
        for (bytes, operand) in member.operands.iter_mut().zip(operands) {
            *bytes = &operand.as_bytes()[part(operand.shape())];
        }
        for ((bytes, output), shape) in member.results.iter_mut().zip(&mut outputs).zip(results) {
            *bytes = &mut bytemuck::cast_slice_mut(output)[part(shape)];
        }
        solver.run(&mut member, MemStack::new(&mut workspace));
    }

    let literal = |(shape, output): (&Shape, &Vec<u64>)| {
        Literal::from_bytes(shape.clone(), &bytemuck::cast_slice(output)[..shape.size_bytes()])
    };
    results.iter().zip(&outputs).map(literal).collect()
}
