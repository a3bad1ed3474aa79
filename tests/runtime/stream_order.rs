//! An allocator that hands out memory in the order of a stream of its own.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys;
use hlostream::*;

use crate::support::*;

/// Gives out blocks that its stream is still writing, as if for their last owner.
struct StreamOrdered {
    pool: Arc<dyn DeviceAllocator>,
    stream: usize,
}

/// Calls the driver with the context of device 0 current.
fn in_context(call: impl FnOnce() -> sys::CUresult) {
    let mut context = ptr::null_mut();
    // SAFETY: a client has started the driver, which writes one handle in each of these calls.
    unsafe {
        sys::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
        sys::cuCtxPushCurrent_v2(context).result().unwrap();
        call().result().unwrap();
        sys::cuCtxPopCurrent_v2(&mut context).result().unwrap();
    }
}

impl StreamOrdered {
    fn new(pool: Arc<dyn DeviceAllocator>) -> Self {
        let mut stream = ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one handle.
        in_context(|| unsafe { sys::cuStreamCreate(&mut stream, flags) });
        Self { pool, stream: stream.expose_provenance() }
    }
}

// SAFETY: every block is the pool's, and the stream is never destroyed.
unsafe impl DeviceAllocator for StreamOrdered {
    fn platform(&self) -> Platform {
        Platform::Cuda
    }

    fn allocate(
        &self,
        at: usize,
        bytes: usize,
        retry: bool,
        space: MemorySpace,
    ) -> Result<DeviceMemory> {
        let block = self.pool.allocate(at, bytes, retry, space)?;
        let stream = ptr::with_exposed_provenance_mut(self.stream);
        for _ in 0..200 {
            // SAFETY: the block has this size, and is of the stream's device.
            in_context(|| unsafe {
                sys::cuMemsetD8Async(block.address() as u64, 9, bytes, stream)
            });
        }
        Ok(block)
    }

    unsafe fn deallocate(&self, at: usize, memory: DeviceMemory) -> Result<()> {
        // SAFETY: the pool gave this block.
        unsafe { self.pool.deallocate(at, memory) }
    }

    fn allows_asynchronous_deallocation(&self) -> bool {
        true
    }

    fn stream(&self, at: usize) -> Result<DeviceStream> {
        Ok(DeviceStream::new(at, self.stream))
    }
}

#[test]
#[ignore = "needs a GPU, or scripts/with-cuda-stand-in"]
fn a_block_is_not_used_before_its_allocators_stream_is_done_with_it() {
    watched(|| {
        let mut config = config("");
        config.backend = Platform::Cuda;
        let builder = Client::builder(config).allocator(|pool| Arc::new(StreamOrdered::new(pool)));
        let client = builder.build()?;

        let ones = client.block_on(client.default_device().upload(vec![1i32; 1 << 20]))?;
        let stream = ptr::with_exposed_provenance_mut(client.allocator().stream(0)?.handle());
        // SAFETY: the stream is alive.
        in_context(|| unsafe { sys::cuStreamSynchronize(stream) });
        assert!(client.block_on(ints(&ones))?.iter().all(|&element| element == 1));
        Ok(())
    });
}
