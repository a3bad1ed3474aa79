//! Typed device memory that is freed when dropped.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{DeviceAllocator, DeviceMemory, MemorySpace};
use crate::error::{Result, err};
use crate::tensor::Element;

/// Device memory for elements of type `T`, which returns to its allocator when dropped.
///
/// ```
/// use hlostream::{Client, Config, ScopedMemory};
///
/// let client = Client::new(Config::default())?;
/// let mut memory = ScopedMemory::<f32>::allocate(client.allocator(), 0, 1024)?;
/// assert_eq!(memory.memory().size_bytes(), 4096);
/// memory.free()?;
/// assert!(memory.is_null());
/// # Ok::<(), hlostream::Error>(())
/// ```
pub struct ScopedMemory<T> {
    memory: DeviceMemory,
    ordinal: usize,
    allocator: Arc<dyn DeviceAllocator>,
    element: PhantomData<T>,
}

impl<T: Element> ScopedMemory<T> {
    /// The elements have unspecified values.
    pub(crate) fn request(
        allocator: &Arc<dyn DeviceAllocator>,
        ordinal: usize,
        count: usize,
        retry_on_failure: bool,
    ) -> Result<Self> {
        let size_bytes = count
            .checked_mul(size_of::<T>())
            .ok_or_else(|| err!(LimitExceeded, "the size of {count} x {} overflows", T::TYPE))?;
        let memory =
            allocator.allocate(ordinal, size_bytes, retry_on_failure, MemorySpace::Device)?;
        // SAFETY: the allocator has just given this block for this ordinal.
        Ok(unsafe { Self::from_raw(allocator.clone(), ordinal, memory) })
    }

    /// Adopts raw memory.
    ///
    /// # Safety
    ///
    /// `allocator` gave `memory` for `ordinal`, and nothing else uses or frees it afterwards. Its
    /// bytes are initialised before it is [adopted](crate::Device::adopt).
    pub unsafe fn from_raw(
        allocator: Arc<dyn DeviceAllocator>,
        ordinal: usize,
        memory: DeviceMemory,
    ) -> Self {
        Self { memory, ordinal, allocator, element: PhantomData }
    }

    /// How many elements fit.
    pub fn element_count(&self) -> usize {
        self.memory.size_bytes() / size_of::<T>()
    }

    /// The same block, for elements of another type.
    pub(crate) fn cast<U: Element>(mut self) -> ScopedMemory<U> {
        // SAFETY: `release` hands over the block, which this allocator gave for this ordinal.
        unsafe { ScopedMemory::from_raw(self.allocator.clone(), self.ordinal, self.release()) }
    }
}

impl<T> ScopedMemory<T> {
    /// The block, which stays owned by this handle.
    pub fn memory(&self) -> DeviceMemory {
        self.memory
    }

    /// Whether this holds no memory: it is empty, or was released or freed.
    pub fn is_null(&self) -> bool {
        self.memory.is_null()
    }

    /// The device that it is on.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The allocator that it returns to.
    pub fn allocator(&self) -> &Arc<dyn DeviceAllocator> {
        &self.allocator
    }

    /// Gives up the block without freeing it, and leaves this null.
    #[must_use = "the memory leaks unless it is deallocated or adopted"]
    pub fn release(&mut self) -> DeviceMemory {
        std::mem::replace(&mut self.memory, DeviceMemory::NULL)
    }

    /// Frees the block now and leaves this null. Unlike dropping, it reports the allocator's error.
    pub fn free(&mut self) -> Result<()> {
        let memory = self.release();
        if memory.is_null() {
            return Ok(());
        }
        // SAFETY: this handle owned the block, and has just forgotten it.
        unsafe { self.allocator.deallocate(self.ordinal, memory) }
    }
}

impl<T> Drop for ScopedMemory<T> {
    fn drop(&mut self) {
        if let Err(error) = self.free() {
            tracing::error!("could not free memory on device {}: {error}", self.ordinal);
        }
    }
}

impl<T> fmt::Debug for ScopedMemory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on device {}", self.memory, self.ordinal)
    }
}
