//! Virtual CPU devices: host memory, plain copies, and the one compute pool.

use std::sync::Arc;
use std::{ptr, slice};

use crate::backend::exchange::{Linkage, Partners, boards};
use crate::backend::{Backend, Code};
use crate::compile::plan::Plan;
use crate::config::{Config, CpuConfig, MemoryConfig, Platform};
use crate::error::Result;
use crate::host::ReferenceManager;
use crate::memory::{self, Allocation, DeviceAllocator, MemoryPool, SystemMemory};
use crate::pool::{self, Pool};
use crate::tensor::Literal;

pub(crate) struct CpuBackend {
    devices: usize,
    config: CpuConfig,
    instruction_set: &'static str,
    pool: Pool,
}

impl CpuBackend {
    pub(crate) fn new(config: &Config, pool: &Pool) -> Result<Self> {
        Ok(Self {
            devices: config.devices.unwrap_or(1),
            config: config.cpu.clone(),
            instruction_set: super::instruction_set(&config.cpu)?,
            pool: pool.clone(),
        })
    }
}

/// Copies bytes. On a compute thread a long copy gives way and can be cancelled, like a kernel.
#[inline]
pub(super) fn copy_bytes(from: &[u8], into: &mut [u8]) -> Result<()> {
    /// About a millisecond's worth, if the pages are new.
    const PIECE_BYTES: usize = 4 << 20;

    if from.len() <= PIECE_BYTES || !pool::on_compute_thread() {
        into.copy_from_slice(from);
        return Ok(());
    }
    for (from, into) in from.chunks(PIECE_BYTES).zip(into.chunks_mut(PIECE_BYTES)) {
        pool::checkpoint()?;
        into.copy_from_slice(from);
    }
    Ok(())
}

fn bytes(memory: &Allocation) -> &[u8] {
    let start = ptr::with_exposed_provenance(memory.address());
    // SAFETY: the allocation is host memory of this size, and the runtime copies only from memory
    // that no run is writing.
    unsafe { slice::from_raw_parts(start, memory.size_bytes()) }
}

fn bytes_mut(memory: &mut Allocation) -> &mut [u8] {
    assert!(!memory.is_shared(), "shared host memory is never written");
    let start = ptr::with_exposed_provenance_mut(memory.address());
    // SAFETY: the allocation owns host memory of this size, and is borrowed exclusively.
    unsafe { slice::from_raw_parts_mut(start, memory.size_bytes()) }
}

impl Backend for CpuBackend {
    fn platform(&self) -> Platform {
        Platform::Cpu
    }

    fn device_count(&self) -> usize {
        self.devices
    }

    fn describe(&self, _ordinal: usize) -> String {
        let architecture = std::env::consts::ARCH;
        let threads = self.pool.threads();
        format!("{architecture} with {}, {threads} threads", self.instruction_set)
    }

    fn is_quick(&self, copied_bytes: usize) -> bool {
        // Copying this much takes about a microsecond.
        copied_bytes <= 32 << 10
    }

    fn share(
        &self,
        allocator: &Arc<dyn DeviceAllocator>,
        ordinal: usize,
        tensor: &Literal,
    ) -> Option<Result<Allocation>> {
        Some(Allocation::share(allocator, ordinal, tensor.clone()))
    }

    fn connect(&self, linkage: Linkage, devices: usize) -> Vec<Box<dyn Partners>> {
        boards::connect(linkage, devices)
    }

    fn default_allocator(
        &self,
        config: &MemoryConfig,
        references: &ReferenceManager,
    ) -> Result<Arc<dyn DeviceAllocator>> {
        let limit = config.limit_bytes.unwrap_or_else(|| memory::usable_bytes() / self.devices);
        let limits = std::iter::repeat_n(limit, self.devices);
        let references = Some(references.clone());
        Ok(Arc::new(MemoryPool::new(
            Arc::new(SystemMemory),
            limits,
            config.cache_bytes,
            references,
        )))
    }

    fn write(
        &self,
        to: &mut Allocation,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        fill(bytes_mut(to))
    }

    fn upload(&self, tensor: &Literal, to: &mut Allocation) -> Result<()> {
        copy_bytes(tensor.as_bytes(), bytes_mut(to))
    }

    fn read(&self, from: &Allocation, into: &mut [u8]) -> Result<()> {
        copy_bytes(bytes(from), into)
    }

    fn copy(&self, from: &Allocation, to: &mut Allocation) -> Result<()> {
        self.read(from, bytes_mut(to))
    }

    fn compile(&self, plan: &Arc<Plan>) -> Result<Arc<dyn Code>> {
        super::compile(plan, &self.config, &self.pool)
    }
}
