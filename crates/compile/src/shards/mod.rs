//! Leaves a partitioned program's arguments and results in shards.
//!
//! As it is imported, a manual computation cuts its device's shard out of each whole operand, and
//! joins its results into wholes again. This pass finds the values of which only a shard is ever
//! needed, and has each device compute just that. It sees through elementwise ops, the state of
//! loops, and [`moves`] along other axes. It adds no collective, so an argument that anything needs
//! whole stays whole.

mod cuts;
mod inherit;
mod moves;
mod needs;
mod rewrite;

use hlostream_ir::error::Result;
use hlostream_ir::tensor::ShardLayout;
use hlostream_ir::{Module, ValueId};

use super::passes;

/// What each device holds of a program's arguments and results.
pub struct ProgramShards {
    pub arguments: Vec<ShardLayout>,
    pub results: Vec<ShardLayout>,
}

/// The program that each device runs on its shards, from an optimised one that takes whole tensors.
pub fn keep_shards(module: &Module) -> Result<(Module, ProgramShards)> {
    let graph = &module.graph;
    let main = graph.main();
    let needs = needs::ShardNeeds::of(module);
    let sharded =
        passes::remove_dead_code(&rewrite::with_shards(graph, &needs, module.partitions)?)?;

    let or_whole = |layout: Option<&ShardLayout>, value: ValueId| {
        layout.cloned().unwrap_or_else(|| ShardLayout::whole(graph.shape(value).dims()))
    };
    let arguments = main.parameters.iter().map(|&value| or_whole(needs.held(value), value));
    let results = main.results.iter().zip(&needs.results);
    let results = results.map(|(&value, layout)| or_whole(layout.as_ref(), value));
    let shards = ProgramShards { arguments: arguments.collect(), results: results.collect() };

    let mut module = module.with_graph(sharded);
    let graph = &module.graph;
    let size = |values: &[ValueId], index: usize| graph.shape(values[index]).size_bytes();
    module.aliases.retain(|&(argument, result)| {
        size(&graph.main().parameters, argument) == size(&graph.main().results, result)
    });
    Ok((module, shards))
}
