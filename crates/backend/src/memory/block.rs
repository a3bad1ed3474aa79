//! A block of device memory that is freed when dropped.

use std::sync::Arc;

use hlostream_ir::error::Result;

use super::allocator::{DeviceAllocator, DeviceMemory, MemorySpace};

pub struct OwnedBlock {
    memory: DeviceMemory,
    ordinal: usize,
    allocator: Arc<dyn DeviceAllocator>,
}

impl OwnedBlock {
    /// The bytes have unspecified values.
    pub fn request(
        allocator: &Arc<dyn DeviceAllocator>,
        ordinal: usize,
        size_bytes: usize,
        retry_on_failure: bool,
    ) -> Result<Self> {
        let memory =
            allocator.allocate(ordinal, size_bytes, retry_on_failure, MemorySpace::Device)?;
        Ok(Self { memory, ordinal, allocator: allocator.clone() })
    }

    /// # Safety
    /// `allocator` gave `memory` for `ordinal`, and nothing else uses or frees it afterwards.
    pub unsafe fn from_raw(
        allocator: Arc<dyn DeviceAllocator>,
        ordinal: usize,
        memory: DeviceMemory,
    ) -> Self {
        Self { memory, ordinal, allocator }
    }

    pub fn memory(&self) -> DeviceMemory {
        self.memory
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    pub fn allocator(&self) -> &Arc<dyn DeviceAllocator> {
        &self.allocator
    }

    /// Gives up the block without freeing it, and leaves this null.
    pub fn release(&mut self) -> DeviceMemory {
        std::mem::replace(&mut self.memory, DeviceMemory::NULL)
    }

    /// Frees the block now and leaves this null.
    pub fn free(&mut self) -> Result<()> {
        let memory = self.release();
        if memory.is_null() {
            return Ok(());
        }
        // SAFETY: this handle owned the block, and has just forgotten it.
        unsafe { self.allocator.deallocate(self.ordinal, memory) }
    }
}

impl Drop for OwnedBlock {
    fn drop(&mut self) {
        if let Err(error) = self.free() {
            tracing::error!("could not free memory on device {}: {error}", self.ordinal);
        }
    }
}
