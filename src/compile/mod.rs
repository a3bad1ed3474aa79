//! From a verified module to a plan that any back end can run.
//!
//! [`optimise`] rewrites the graph. [`plan`] then fuses its ops into kernels over draft buffers,
//! removes the copies that in-place updates make needless, gives each buffer its memory, and
//! verifies the outcome.

mod buffers;
mod copier;
mod describe;
pub(crate) mod kernel;
mod lower;
pub(crate) mod nest;
mod passes;
pub(crate) mod patterns;
pub(crate) mod plan;
mod sink;
mod stored;
pub(crate) mod verify;
pub(crate) mod view;
pub(crate) mod windows;

use crate::config::{Limits, Platform};
use crate::error::Result;
use crate::ir::Module;
use plan::Plan;
pub use sink::LoopSink;
pub(crate) use stored::with_stored_types;

/// Runs the portable passes. The result is still a module that prints as StableHLO.
pub(crate) fn optimise(module: &Module, limits: &Limits) -> Result<Module> {
    let simplified = passes::simplify(&module.graph, limits)?;
    Ok(Module {
        name: module.name.clone(),
        graph: passes::remove_dead_code(&simplified)?,
        parameter_names: module.parameter_names.clone(),
        aliases: module.aliases.clone(),
        replicas: module.replicas,
        partitions: module.partitions,
    })
}

/// Fuses an optimised module's ops into the kernels that suit a platform, and plans their memory.
pub(crate) fn plan(module: &Module, platform: Platform) -> Result<Plan> {
    let mut draft = lower::lower(module, platform)?;
    let arena_bytes = buffers::assign(&mut draft)?;
    let (graph, main) = (&module.graph, module.graph.main());
    let plan = Plan {
        cost_ns: plan::cost_ns(&draft.steps),
        steps: draft.steps,
        origins: draft.origins,
        arguments: graph.shapes(&main.parameters),
        results: graph.shapes(&main.results),
        aliases: module.aliases.clone(),
        constants: draft.constants,
        arena_bytes,
    };
    verify::verify(&plan)?;
    Ok(plan)
}
