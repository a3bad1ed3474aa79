//! From a verified module to a plan that any back end can run.
//!
//! [`optimise`] rewrites the graph. [`plan`] then fuses its ops into kernels over draft buffers,
//! legalises their nests, removes the copies that in-place updates make needless, gives each
//! buffer its memory, and verifies the outcome.

pub mod bodies;
mod buffers;
mod copier;
mod dequantise;
mod describe;
pub mod kernel;
mod lower;
pub mod nest;
mod passes;
pub mod patterns;
mod place;
pub mod plan;
mod rounding;
mod routers;
mod shards;
mod sink;
pub mod split;
mod stored;
mod target;
pub mod verify;
pub mod view;
mod weights;

use hlostream_ir::error::Result;
use hlostream_ir::tensor::{Blocks, ElementType, Shape};
use hlostream_ir::{Limits, Module};
use plan::Plan;
pub use rounding::{Reading, readings, with_bf16_products};
pub use shards::{ProgramShards, keep_shards};
pub use sink::LoopSink;
pub use stored::with_stored_types;
pub use target::Target;
pub use weights::choose_blocks;

/// Runs the portable passes. The result is still a module that prints as StableHLO.
pub fn optimise(module: &Module, limits: &Limits) -> Result<Module> {
    let simplified = passes::simplify(&module.graph, limits)?;
    Ok(module.with_graph(passes::remove_dead_code(&simplified)?))
}

/// Rewrites for the sake of particular kernels, after which a module no longer prints as StableHLO.
/// `None` if they change nothing.
fn for_kernels(
    module: &Module,
    target: &Target,
    limits: &Limits,
    blocks: &[Option<Blocks>],
) -> Result<Option<Module>> {
    let held = weights::Weights::of(module, |index| blocks.get(index).is_some_and(Option::is_some));
    let is_held = |value| held.forms.contains_key(&value);
    let fused = passes::fuse_attention(&module.graph, limits, is_held, target.fuses_attention)?;
    let narrow = dequantise::dequantise_at_use(fused.as_ref().unwrap_or(&module.graph))?;
    Ok(narrow.or(fused).map(|graph| module.with_graph(graph)))
}

/// Fuses an optimised module's ops into the kernels that suit a target, and plans their memory.
/// `blocks` says how the first arguments are held, if any is quantised.
pub fn plan(
    module: &Module,
    target: &Target,
    limits: &Limits,
    blocks: &[Option<Blocks>],
) -> Result<Plan> {
    let rewritten = for_kernels(module, target, limits, blocks)?;
    let module = rewritten.as_ref().unwrap_or(module);
    let mut draft = lower::lower(module, target, blocks)?;
    let is_aliased = |result| module.aliases.iter().any(|alias| alias.1 == result);
    // The check needs the pieces of a buffer written in a row, and forks may put loops between them.
    buffers::check_written(&mut draft, is_aliased)?;
    if target.joins_epilogues {
        buffers::bring_epilogues_close(&mut draft);
    }
    if target.runs_forks {
        buffers::add_forks(&mut draft);
    }
    let buffers::Arena { arena_bytes, last_uses } = buffers::assign(&mut draft)?;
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
        last_uses,
    };
    verify::verify(&plan, target)?;
    Ok(plan)
}
