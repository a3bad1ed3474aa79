//! A plan's kernels and products, prepared for every GPU of a back end.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use hlostream_compile::plan::{Plan, Step};
use hlostream_ir::error::Result;
use parking_lot::Mutex;

use super::blas::Matmul;
use super::config::CudaConfig;
use super::generate::{ALIGNMENT, DeviceCommands, GATE_SOURCE, GenerateOptions, generate};
use super::gpu::Gpu;
use super::loader::Loader;
use super::module::KernelModule;
use super::replay::Replays;

/// A graph is launched in about the time of this many kernels.
const FEWEST_REPLAYED: usize = 3;

pub(crate) struct CudaCode {
    pub plan: Arc<Plan>,
    pub commands: DeviceCommands,
    /// By ordinal.
    pub devices: Vec<LoadedCode>,
    /// Where cuBLASLt's workspace begins in the arena, and where the arena ends.
    pub workspace_offset: usize,
    pub arena_bytes: usize,
    /// For each loop on the device, how many turns took about one time slice when it last ran.
    pub turns: Vec<AtomicU32>,
    pub time_slice: Duration,
    uses_graphs: bool,
}

/// The code on one device. The graphs come first, so that they are destroyed before their kernels.
pub(crate) struct LoadedCode {
    pub replays: Replays,
    pub module: Option<KernelModule>,
    /// What the module's table of allocations will hold after all that is queued.
    pub installed: Mutex<Vec<usize>>,
    pub matmuls: Vec<Matmul>,
    pub gpu: Arc<Gpu>,
}

/// A plan's source and commands, and its library products for each GPU. A product for which the
/// library has no algorithm is generated instead.
fn generate_for(
    plan: &Plan,
    config: &CudaConfig,
    gpus: &[Arc<Gpu>],
    driver_major: i32,
) -> Result<(String, DeviceCommands, Vec<Vec<Matmul>>)> {
    let mut options = GenerateOptions { refused: Vec::new(), device_loops: config.device_loops };
    loop {
        let (source, commands) = generate(plan, &options)?;
        let known_refusals = options.refused.len();
        let mut matmuls: Vec<_> = gpus.iter().map(|_| Vec::new()).collect();
        for gemm in &commands.gemms {
            for (gpu, own) in gpus.iter().zip(&mut matmuls) {
                let Some(matmul) = Matmul::new(gpu, driver_major, gemm, config.tf32)? else {
                    tracing::warn!("cuBLASLt has no algorithm for {:?}", gemm.kind);
                    options.refused.push(gemm.kind);
                    break;
                };
                own.push(matmul);
            }
        }
        if options.refused.len() == known_refusals {
            return Ok((source, commands, matmuls));
        }
    }
}

impl CudaCode {
    pub(crate) fn new(
        plan: &Arc<Plan>,
        config: &CudaConfig,
        gpus: &[Arc<Gpu>],
        loader: &Loader,
        driver_major: i32,
        time_slice: Duration,
    ) -> Result<Self> {
        let (source, commands, matmuls) = generate_for(plan, config, gpus, driver_major)?;
        let mut modules = match commands.kernel_count {
            0 => Vec::new(),
            count => loader.load(&source, count, gpus)?,
        }
        .into_iter();
        for gpu in gpus.iter().filter(|_| !commands.loops.is_empty()) {
            gpu.gate.get_or_init(|| {
                let gate = loader.load(GATE_SOURCE, 1, std::slice::from_ref(gpu));
                let note = |error: &_| tracing::warn!("the host will drive every loop: {error}");
                gate.inspect_err(note).ok()?.pop()
            });
        }
        let workspace_offset = commands.arena_bytes.next_multiple_of(ALIGNMENT);
        let arena_bytes = match matmuls.iter().flatten().map(|m| m.workspace_bytes).max() {
            Some(bytes @ 1..) => workspace_offset + bytes,
            _ => commands.arena_bytes,
        };
        let loaded = |(gpu, matmuls): (&Arc<Gpu>, _)| LoadedCode {
            replays: Replays::default(),
            module: modules.next(),
            installed: Mutex::default(),
            matmuls,
            gpu: gpu.clone(),
        };
        Ok(Self {
            devices: gpus.iter().zip(matmuls).map(loaded).collect(),
            turns: commands.loops.iter().map(|_| AtomicU32::new(1)).collect(),
            time_slice,
            uses_graphs: config.graphs,
            plan: plan.clone(),
            workspace_offset,
            arena_bytes,
            commands,
        })
    }

    /// The steps from `first`, which is on the device, up to a jump, a jump's target or the host.
    pub(crate) fn stretch(&self, first: usize) -> Range<usize> {
        first..self.commands.ends[first]
    }

    pub(crate) fn is_worth_a_graph(&self, steps: Range<usize>) -> bool {
        let mut commands = self.commands.steps[steps].iter().flatten().flatten();
        self.uses_graphs && commands.nth(FEWEST_REPLAYED - 1).is_some()
    }

    /// The index of the loop on the device whose test is at `step`.
    pub(crate) fn loop_at(&self, step: usize) -> Option<usize> {
        self.commands.loops.binary_search_by_key(&step, |found| found.test).ok()
    }

    pub(crate) fn module_bytes(&self) -> usize {
        let modules = self.devices.iter().filter_map(|loaded| loaded.module.as_ref());
        modules.map(|module| module.size_bytes).sum()
    }

    pub(crate) fn is_on_host(&self, step: usize) -> bool {
        matches!(self.plan.steps[step], Step::Kernel(_)) && self.commands.steps[step].is_none()
    }
}
