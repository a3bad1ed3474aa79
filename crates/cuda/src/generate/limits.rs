//! Sizes that every kernel is written for.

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

/// The threads in every block.
pub(crate) const BLOCK: usize = 256;
pub(super) const WARP: usize = 32;
/// What the driver aligns allocations to, and cuBLASLt likes best.
pub(crate) const ALIGNMENT: usize = 256;
/// The most that one instruction loads or stores.
pub(super) const VECTOR_BYTES: usize = 16;

/// The most tensors that one kernel is given. Its arguments may take 32 KiB.
pub(super) const MOST_SLOTS: usize = 2000;

