//! Loops, branches and collectives.

use super::checks::{Shapes, check_axes, check_scalar, dimension, replace_dim};
use super::reduction::check_combiner;
use crate::error::{Result, err};
use crate::tensor::{ElementType, Shape};
use crate::{Block, Collective, Graph, ValueId};

fn check_values(graph: &Graph, what: &str, found: &[ValueId], expected: &[&Shape]) -> Result<()> {
    let count = found.len();
    let wanted = expected.len();
    require!(count == wanted, "{what}: expected {wanted} values, found {count}");
    for (position, (&value, &expected)) in found.iter().zip(expected).enumerate() {
        let found = graph.shape(value);
        require!(found == expected, "{what}: expected {expected} at {position}, found {found}");
    }
    Ok(())
}

pub(super) fn while_loop(graph: &Graph, operands: &[&Shape], blocks: &[Block]) -> Result<Shapes> {
    let [condition, body] = blocks else {
        return Err(err!(InvalidProgram, "expected a condition and a body"));
    };
    let predicate = Shape::scalar(ElementType::Bool);
    check_values(graph, "the condition's parameters", &condition.parameters, operands)?;
    check_values(graph, "the condition's result", &condition.results, &[&predicate])?;
    check_values(graph, "the body's parameters", &body.parameters, operands)?;
    check_values(graph, "the body's results", &body.results, operands)?;
    Ok(operands.iter().map(|&shape| shape.clone()).collect())
}

pub(super) fn case(graph: &Graph, index: &Shape, blocks: &[Block]) -> Result<Shapes> {
    check_scalar("an index", index, ElementType::I32)?;
    let first = blocks.first().ok_or_else(|| err!(InvalidProgram, "expected a branch"))?;
    let results: Vec<_> = first.results.iter().map(|&value| graph.shape(value)).collect();
    for block in blocks {
        check_values(graph, "a branch's parameters", &block.parameters, &[])?;
        check_values(graph, "a branch's results", &block.results, &results)?;
    }
    Ok(results.into_iter().cloned().collect())
}

pub(super) fn collective(
    operand: &Shape,
    kind: &Collective,
    groups: &[Vec<usize>],
) -> Result<Shape> {
    let size = groups.first().map_or(0, Vec::len);
    let mut devices = groups.concat();
    devices.sort_unstable();
    require!(
        size > 0
            && groups.iter().all(|group| group.len() == size)
            && devices.iter().copied().eq(0..devices.len()),
        "groups {groups:?} do not share the devices out equally"
    );

    let split = |shape: &Shape, axis: usize| {
        check_axes("dimension", &[axis], shape.rank())?;
        let dim = shape.dims()[axis];
        require!(dim.is_multiple_of(size), "cannot split dimension {axis} of {shape} {size} ways");
        Ok(replace_dim(shape, axis, dim / size))
    };
    let join = |shape: &Shape, axis: usize| {
        check_axes("dimension", &[axis], shape.rank())?;
        Ok(replace_dim(shape, axis, dimension(shape.dims()[axis] as i128 * size as i128)?))
    };

    match kind {
        Collective::AllReduce { body } => {
            check_combiner(body, &[operand]).map(|()| operand.clone())
        }
        Collective::ReduceScatter { axis, body } => {
            check_combiner(body, &[operand])?;
            split(operand, *axis)
        }
        Collective::AllGather { axis } | Collective::JoinShards { axis } => join(operand, *axis),
        Collective::AllToAll { split_axis, concat_axis } => {
            join(&split(operand, *split_axis)?, *concat_axis)
        }
    }
}

pub(super) fn collective_permute(operand: &Shape, sources: &[Option<usize>]) -> Result<Shape> {
    for &source in sources.iter().flatten() {
        require!(source < sources.len(), "there is no device {source} among {}", sources.len());
    }
    Ok(operand.clone())
}
