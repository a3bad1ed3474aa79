//! From a plan to CUDA C++, and to the launches and library calls that make up each step.
//!
//! Sizes and strides are compiled in, and addresses are not, so steps that differ only in where
//! their tensors lie share one kernel. Nothing here needs a driver.

mod convolution;
mod copy;
mod fusion;
mod indexing;
mod looped;
mod loops;
mod product;
mod reduction;
mod scalar;
mod sort;
mod total;
mod writer;

use std::fmt::Write;

use rustc_hash::FxHashMap;

use crate::compile::kernel::Kernel;
use crate::compile::plan::{Base, Place, Plan, Slot, Step};
use crate::compile::view::{Layout, View};
use crate::ir::Op;
use crate::tensor::ElementType;
pub(super) use loops::{DeviceLoop, GATE_SOURCE, Header, Message};
pub(super) use product::{Gemm, Matrix};
use writer::Writer;

/// The threads in every block.
pub(super) const BLOCK: usize = 256;
/// What the driver aligns allocations to, and cuBLASLt likes best.
pub(super) const ALIGNMENT: usize = 256;

/// The most tensors that one kernel is given. Its arguments may take 32 KiB.
const MOST_SLOTS: usize = 2000;

const PRELUDE: &str = concat!(include_str!("prelude.cuh"), include_str!("complex.cuh"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Argument {
    Place(Place),
    Number(u64),
}

#[derive(Clone, Debug)]
pub(super) struct Launch {
    /// The kernel `k{kernel}` of the source.
    pub kernel: usize,
    pub blocks: usize,
    pub arguments: Vec<Argument>,
}

#[derive(Debug)]
pub(super) enum Command {
    Launch(Launch),
    /// The product with this index, on the places of its three matrices.
    Gemm(usize, [Place; 3]),
}

/// What the device does for a plan.
pub(super) struct Commands {
    pub kernel_count: usize,
    pub gemms: Vec<Gemm>,
    /// For each step. `None` unless it is a kernel that runs on the device.
    pub steps: Vec<Option<Vec<Command>>>,
    /// In order, and disjoint.
    pub loops: Vec<DeviceLoop>,
    /// The plan's arena, and the kernels' working memory after it.
    pub arena_bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    /// Whether products may go to cuBLASLt.
    pub library: bool,
    pub device_loops: bool,
}

/// The source of all the plan's kernels, and how to use them.
pub(super) fn generate(plan: &Plan, options: Options) -> (String, Commands) {
    let mut generator =
        Generator { options, scratch_end: plan.arena_bytes, ..Generator::default() };
    let step = |step: &Step| {
        let Step::Kernel(kernel) = step else { return None };
        generator.scratch_next = plan.arena_bytes.next_multiple_of(ALIGNMENT);
        let on_device = generator.kernel(kernel);
        on_device.and(Some(std::mem::take(&mut generator.commands)))
    };
    let steps: Vec<_> = plan.steps.iter().map(step).collect();
    // One loop runs at a time, so all have the same log, which lasts across their steps.
    let log = generator.scratch_end.next_multiple_of(ALIGNMENT);
    let ends = (0..steps.len()).filter(|_| options.device_loops);
    let loops = ends.filter_map(|end| generator.device_loop(plan, &steps, end, log)).collect();
    let commands = Commands {
        kernel_count: generator.kernels.len(),
        gemms: generator.gemms,
        steps,
        loops,
        arena_bytes: generator.scratch_end,
    };
    (format!("{PRELUDE}{}", generator.source), commands)
}

#[derive(Default)]
struct Generator {
    options: Options,
    source: String,
    /// The index of each kernel, by its text.
    kernels: FxHashMap<String, usize>,
    gemms: Vec<Gemm>,
    /// Those of the step in hand.
    commands: Vec<Command>,
    /// Offsets in the arena. Each step uses the scratch memory afresh.
    scratch_next: usize,
    scratch_end: usize,
}

impl Generator {
    /// Adds the commands for a kernel, or gives `None` if the host must do it.
    fn kernel(&mut self, kernel: &Kernel) -> Option<()> {
        match kernel {
            Kernel::Fusion(fusion) => self.fusion(fusion),
            Kernel::Copy { from, to } => self.copy(from, to),
            Kernel::Product(product) => self.product(product),
            Kernel::Convolution(convolution) => self.convolution(convolution),
            Kernel::Looped(looped) => self.looped(looped)?,
            Kernel::Attention(_) | Kernel::Quantised(_) => return None,
            Kernel::Op { op, operands, results } => self.op(op, operands, results)?,
        }
        Some(())
    }

    fn op(&mut self, op: &Op, operands: &[Slot], results: &[Slot]) -> Option<()> {
        let mut slots = operands.iter().chain(results);
        if operands.len() + results.len() > MOST_SLOTS
            || slots.any(|slot| slot.shape.element_count() == 0)
        {
            return None;
        }
        match op {
            Op::Gather { indexing, .. } => self.gather(indexing, operands, &results[0]),
            Op::Scatter { indexing, combine } => self.scatter(indexing, combine, operands)?,
            Op::Reduce { axes, body } => self.reduce(axes, body, operands, results)?,
            Op::ReduceWindow { window, body } => {
                self.reduce_window(window, body, operands, results)?;
            }
            Op::SelectAndScatter { window, select, scatter } => {
                self.select_and_scatter(window, [select, scatter], operands, &results[0])?;
            }
            Op::Sort { axis, less } => self.sort(*axis, less, operands, results)?,
            Op::TopK { .. } => self.top_k(&operands[0], results)?,
            _ => return None,
        }
        Some(())
    }

    /// A dense tensor in memory that lasts for the step in hand.
    fn scratch(&mut self, element: ElementType, dims: &[usize]) -> View {
        // No device has this much, so a run of such a program fails for lack of memory.
        const MOST_BYTES: usize = 1 << 56;
        let place = Place { base: Base::Arena, offset_bytes: self.scratch_next };
        let bytes = dims.iter().copied().fold(element.size_bytes(), usize::saturating_mul);
        self.scratch_next += bytes.min(MOST_BYTES).next_multiple_of(ALIGNMENT);
        self.scratch_end = self.scratch_end.max(self.scratch_next);
        View { place, element, layout: Layout::dense(dims), shifts: Vec::new() }
    }

    /// Adds a kernel to the source, unless it is there already.
    fn define(&mut self, writer: Writer) -> Launch {
        let (text, blocks, arguments) = writer.finish();
        let next = self.kernels.len();
        let kernel = *self.kernels.entry(text).or_insert_with_key(|text| {
            let head = "extern \"C\" __global__ void __launch_bounds__(BLOCK)";
            let _ = write!(self.source, "\n{head} k{next}{text}");
            next
        });
        Launch { kernel, blocks, arguments }
    }

    fn launch(&mut self, writer: Writer) {
        let launch = self.define(writer);
        self.commands.push(Command::Launch(launch));
    }
}

/// The place of a view's first element, before any shift.
fn first_place(view: &View) -> Place {
    let skipped = view.layout.start as usize * view.element.size_bytes();
    Place { offset_bytes: view.place.offset_bytes + skipped, ..view.place }
}
