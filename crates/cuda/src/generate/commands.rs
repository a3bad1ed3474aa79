//! What the host tells a device to do.

use super::limits::{BLOCK, ALIGNMENT};
use super::limits::{WARP, VECTOR_BYTES, MOST_SLOTS};
use hlostream_compile::kernel::Kernel;
use hlostream_compile::nest::Nest;
use hlostream_compile::plan::{Base, Place, Plan, PlanSlot, Step};
use hlostream_compile::view::{Layout, View};
use hlostream_ir::Op;
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
use super::loops::{DeviceLoop, GATE_SOURCE, LogHeader, LoggedMessage};
use super::source::INSTALLED_AT_ONCE;
use super::source::{KernelPhase, ModuleSource};
use super::writer::PhaseWriter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KernelArgument {
    Place(Place),
    Number(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct KernelLaunch {
    /// The kernel `k{kernel}` of the source.
    pub kernel: usize,
    pub blocks: usize,
    pub arguments: Vec<KernelArgument>,
}

#[derive(Debug)]
pub(crate) enum DeviceCommand {
    Launch(KernelLaunch),
    /// The product with this index, on the places of its three matrices.
    Gemm(usize, [Place; 3]),
}

