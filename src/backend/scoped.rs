//! The safe way to allocate [`ScopedMemory`], which needs a back end to clear it.

use std::ptr;
use std::sync::Arc;

use super::cuda;
use crate::config::Platform;
use crate::error::Result;
use crate::memory::{DeviceAllocator, ScopedMemory};
use crate::tensor::Element;

impl<T: Element> ScopedMemory<T> {
    /// Allocates `count` elements, all zero, on the device `ordinal`. It blocks while it clears
    /// them.
    ///
    /// If memory is short it blocks while the allocator makes room, and fails if that is in vain.
    pub fn allocate(
        allocator: &Arc<dyn DeviceAllocator>,
        ordinal: usize,
        count: usize,
    ) -> Result<Self> {
        let scoped = Self::request(allocator, ordinal, count, true)?;
        // It may hold another execution's data, which `Device::adopt` would let safe code read.
        let block = scoped.memory();
        // SAFETY: the allocator has just given this block, which is its platform's memory.
        unsafe {
            match allocator.platform() {
                _ if block.is_null() => {}
                Platform::Cpu => ptr::with_exposed_provenance_mut::<u8>(block.address())
                    .write_bytes(0, block.size_bytes()),
                Platform::Cuda => cuda::clear(allocator.stream(ordinal)?, block)?,
            }
        }
        Ok(scoped)
    }
}
