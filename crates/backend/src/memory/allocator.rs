//! The trait through which all device memory is allocated.

use hlostream_ir::error::Result;

use crate::platform::Platform;

/// Which of a device's memories to allocate from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemorySpace {
    /// The device's own memory.
    Device,
    /// Host memory that the device can reach directly. On the CPU it is ordinary memory.
    PinnedHost,
}

/// An untyped block of device memory that nothing owns. See `ScopedMemory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceMemory {
    address: usize,
    size_bytes: usize,
    space: MemorySpace,
}

impl DeviceMemory {
    /// No memory: what a request for zero bytes gives.
    pub const NULL: Self = Self::new(0, 0, MemorySpace::Device);

    /// Describes a block. On the CPU, `address` is a pointer whose provenance has been exposed.
    pub const fn new(address: usize, size_bytes: usize, space: MemorySpace) -> Self {
        Self { address, size_bytes, space }
    }

    /// The device's address of the first byte.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The size that was asked for.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The memory that it lies in.
    pub fn space(&self) -> MemorySpace {
        self.space
    }

    /// Whether this is no memory at all.
    pub fn is_null(&self) -> bool {
        self.address == 0
    }
}

/// The queue of a device in whose order an allocator hands out and takes back memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceStream {
    ordinal: usize,
    handle: usize,
}

impl DeviceStream {
    /// Describes a stream by the driver's handle for it, which is 0 on the CPU.
    pub const fn new(ordinal: usize, handle: usize) -> Self {
        Self { ordinal, handle }
    }

    /// The device that it belongs to.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The driver's handle.
    pub fn handle(&self) -> usize {
        self.handle
    }
}

/// An allocator's figures for one device. Sizes are those of whole blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStatistics {
    /// The most that live and cached blocks may take together.
    pub limit_bytes: usize,
    /// Allocated and not yet freed.
    pub live_bytes: usize,
    /// The most that was ever live.
    pub peak_bytes: usize,
    /// Freed and kept for reuse.
    pub cached_bytes: usize,
    /// Requests that succeeded.
    pub allocations: u64,
    /// Of those, the ones served from the cache.
    pub reuses: u64,
}

/// Where device memory comes from. `ClientBuilder::allocator`
/// replaces or wraps the default caching pool.
///
/// Unless `retry_on_failure` is set, its methods may be called on a tokio worker, and must be
/// quick.
///
/// # Safety
///
/// A block must be of the size asked for, aligned to 64 bytes (256 on a GPU), valid for reads and
/// writes by its device, and used by nothing else until it is deallocated. The platform must be that
/// of the blocks, and a GPU's stream must be a live one of that device.
pub unsafe trait DeviceAllocator: Send + Sync + 'static {
    /// The kind of device whose memory this allocates.
    fn platform(&self) -> Platform;

    /// Allocates on the device `ordinal`. Zero bytes gives [`DeviceMemory::NULL`].
    ///
    /// With `retry_on_failure` it may block to make room. It fails with `OutOfMemory` if there is
    /// none, and with `InvalidArgument` for an unknown ordinal.
    fn allocate(
        &self,
        ordinal: usize,
        size_bytes: usize,
        retry_on_failure: bool,
        space: MemorySpace,
    ) -> Result<DeviceMemory>;

    /// Takes a block back. Null memory is ignored; an unknown ordinal is an error.
    ///
    /// # Safety
    ///
    /// This allocator gave `memory` for `ordinal`, and nothing uses or frees it afterwards.
    unsafe fn deallocate(&self, ordinal: usize, memory: DeviceMemory) -> Result<()>;

    /// Whether a block may be deallocated while work queued on [`stream`](Self::stream) uses it.
    ///
    /// If so, a block that it gives out may still be in use on that stream, and the client waits
    /// for the stream before it touches the block.
    fn allows_asynchronous_deallocation(&self) -> bool {
        false
    }

    /// The stream of the device `ordinal`: the same one each time.
    fn stream(&self, ordinal: usize) -> Result<DeviceStream>;

    /// The figures for the device `ordinal`, if this allocator keeps any. With them, a request
    /// that can never fit fails at once, and does not wait for other work to finish.
    fn statistics(&self, _ordinal: usize) -> Option<MemoryStatistics> {
        None
    }
}
