//! From a verified module to a plan that any back end can run.
//!
//! [`optimise`] rewrites the graph. [`plan`] then fuses its ops into kernels over draft buffers,
//! removes the copies that in-place updates make needless, gives each buffer its memory, and
//! verifies the outcome.

mod buffers;
mod copier;
mod dequantise;
mod describe;
pub(crate) mod kernel;
mod lower;
pub(crate) mod nest;
mod passes;
pub(crate) mod patterns;
mod place;
pub(crate) mod plan;
mod shards;
mod sink;
mod stored;
pub(crate) mod verify;
pub(crate) mod view;
mod weights;

use crate::config::{Config, Limits, Platform};
use crate::error::Result;
use crate::ir::{Attention, Module};
use crate::tensor::{Blocks, ElementType, Shape};
use plan::Plan;
pub(crate) use shards::{ProgramShards, keep_shards};
pub use sink::LoopSink;
pub(crate) use stored::with_stored_types;
pub(crate) use weights::choose_blocks;

/// Runs the portable passes. The result is still a module that prints as StableHLO.
pub(crate) fn optimise(module: &Module, limits: &Limits) -> Result<Module> {
    let simplified = passes::simplify(&module.graph, limits)?;
    Ok(module.with_graph(passes::remove_dead_code(&simplified)?))
}

/// A GPU's kernel reads the keys and values again for each query, and holds a query in the
/// registers of one warp. Beyond these sizes the library's products do better.
fn suits_a_gpu(attention: &Attention) -> bool {
    const MOST_QUERIES: usize = 64;
    const MOST_FEATURES: usize = 512;
    let is_narrow = |view: usize| attention.views[view].dims.last() <= Some(&MOST_FEATURES);
    attention.queries_for_each_key() <= MOST_QUERIES
        && is_narrow(Attention::KEY)
        && is_narrow(Attention::VALUE)
}

/// Rewrites for the sake of particular kernels, after which a module no longer prints as StableHLO.
/// `None` if they change nothing.
fn for_kernels(
    module: &Module,
    config: &Config,
    blocks: &[Option<Blocks>],
) -> Result<Option<Module>> {
    let held = weights::Weights::of(module, |index| blocks.get(index).is_some_and(Option::is_some));
    let is_held = |value| held.forms.contains_key(&value);
    let suits = match config.backend {
        Platform::Cpu => |_: &Attention| true,
        Platform::Cuda => suits_a_gpu,
    };
    let fused = passes::fuse_attention(&module.graph, &config.limits, is_held, suits)?;
    let narrow = dequantise::dequantise_at_use(fused.as_ref().unwrap_or(&module.graph))?;
    Ok(narrow.or(fused).map(|graph| module.with_graph(graph)))
}

/// Fuses an optimised module's ops into the kernels that suit a platform, and plans their memory.
/// `blocks` says how the first arguments are held, if any is quantised.
pub(crate) fn plan(module: &Module, config: &Config, blocks: &[Option<Blocks>]) -> Result<Plan> {
    let rewritten = for_kernels(module, config, blocks)?;
    let module = rewritten.as_ref().unwrap_or(module);
    let mut draft = lower::lower(module, config.backend, blocks)?;
    let arena_bytes = buffers::assign(&mut draft)?;
    let graph = &module.graph;
    let main = module.graph.main();
    let mut arguments = graph.shapes(&main.parameters);
    for (shape, blocks) in arguments.iter_mut().zip(blocks) {
        if let Some(blocks) = blocks {
            *shape = Shape::new(ElementType::U8, [blocks.size_bytes()]);
        }
    }
    let plan = Plan {
        cost_ns: plan::cost_ns(&draft.steps),
        steps: draft.steps,
        origins: draft.origins,
        arguments,
        results: graph.shapes(&main.results),
        aliases: module.aliases.clone(),
        constants: draft.constants,
        arena_bytes,
    };
    verify::verify(&plan)?;
    Ok(plan)
}
