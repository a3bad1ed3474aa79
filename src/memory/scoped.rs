//! Typed device memory that is freed when dropped.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, ptr};

use hlostream_backend::Platform;
use hlostream_backend::memory::{DeviceAllocator, DeviceMemory, OwnedBlock};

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
    pub(crate) block: OwnedBlock,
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
        OwnedBlock::request(allocator, ordinal, size_bytes, retry_on_failure).map(Self::of_block)
    }

    pub(crate) fn of_block(block: OwnedBlock) -> Self {
        Self { block, element: PhantomData }
    }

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
                Platform::Cuda => hlostream_cuda::clear(allocator.stream(ordinal)?, block)?,
                _ => ptr::with_exposed_provenance_mut::<u8>(block.address())
                    .write_bytes(0, block.size_bytes()),
            }
        }
        Ok(scoped)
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
        // SAFETY: the caller's promise is the one that this needs.
        Self::of_block(unsafe { OwnedBlock::from_raw(allocator, ordinal, memory) })
    }

    /// How many elements fit.
    pub fn element_count(&self) -> usize {
        self.memory().size_bytes() / size_of::<T>()
    }
}

impl<T> ScopedMemory<T> {
    /// The block, which stays owned by this handle.
    pub fn memory(&self) -> DeviceMemory {
        self.block.memory()
    }

    /// Whether this holds no memory: it is empty, or was released or freed.
    pub fn is_null(&self) -> bool {
        self.memory().is_null()
    }

    /// The device that it is on.
    pub fn ordinal(&self) -> usize {
        self.block.ordinal()
    }

    /// The allocator that it returns to.
    pub fn allocator(&self) -> &Arc<dyn DeviceAllocator> {
        self.block.allocator()
    }

    /// Gives up the block without freeing it, and leaves this null.
    #[must_use = "the memory leaks unless it is deallocated or adopted"]
    pub fn release(&mut self) -> DeviceMemory {
        self.block.release()
    }

    /// Frees the block now and leaves this null. Unlike dropping, it reports the allocator's error.
    pub fn free(&mut self) -> Result<()> {
        self.block.free()
    }
}

impl<T> fmt::Debug for ScopedMemory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on device {}", self.memory(), self.ordinal())
    }
}
