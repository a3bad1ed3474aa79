//! Host memory that shows its misuse. Each block lies against a page that faults when it is touched,
//! and starts out full of poison, so that reading it too early changes a result.
#![cfg(unix)]

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use hlostream_backend::Platform;
use hlostream_backend::memory::{DeviceAllocator, DeviceMemory, DeviceStream, MemorySpace};
use hlostream_ir::error::Result;
use hlostream_ir::tensor::Literal;

/// A NaN in every float type, and far out of range as an index.
pub const POISON: u8 = 0xff;

/// A block between two guard pages.
struct Guarded {
    mapping: usize,
    /// With the guards.
    mapped_bytes: usize,
    address: usize,
    size_bytes: usize,
    poison: u8,
}

fn page_bytes() -> usize {
    // SAFETY: it only asks.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Guarded {
    /// Blocks take turns to lie against the guard before them and the one after.
    fn new(size_bytes: usize, alignment: usize, poison: u8) -> Self {
        static IS_AT_END: AtomicBool = AtomicBool::new(false);
        let page = page_bytes();
        let usable = size_bytes.next_multiple_of(page);
        let mapped_bytes = usable + 2 * page;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: the mapping is new, and only its own middle pages are opened and filled.
        let mapping = unsafe {
            let mapping = libc::mmap(ptr::null_mut(), mapped_bytes, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED, "no room for {size_bytes} bytes");
            let inside = mapping.byte_add(page);
            // An emulator may refuse an empty range.
            if usable > 0 {
                assert_eq!(libc::mprotect(inside, usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            }
            inside.cast::<u8>().write_bytes(poison, usable);
            mapping.expose_provenance()
        };
        let spare = usable - size_bytes.next_multiple_of(alignment);
        let skipped = if IS_AT_END.fetch_not(Ordering::Relaxed) { spare } else { 0 };
        Self { mapping, mapped_bytes, address: mapping + page + skipped, size_bytes, poison }
    }

    /// # Safety
    /// The addresses must lie between the guards, and nothing may write there meanwhile.
    unsafe fn bytes(&self, start: usize, end: usize) -> &[u8] {
        // SAFETY: that is mapped and set for as long as `self` lives.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), end - start) }
    }
}

impl AsRef<[u8]> for Guarded {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: only a literal's block is read so, and that is never written again.
        unsafe { self.bytes(self.address, self.address + self.size_bytes) }
    }
}

impl Drop for Guarded {
    /// Aborts if something was written between the block and its guards.
    fn drop(&mut self) {
        let first = self.mapping + page_bytes();
        let end = self.mapping + self.mapped_bytes - page_bytes();
        for (start, end) in [(first, self.address), (self.address + self.size_bytes, end)] {
            // SAFETY: the block is no longer in use.
            if unsafe { self.bytes(start, end) }.iter().any(|&byte| byte != self.poison) {
                // The runtime would catch a panic, and the test would pass.
                eprintln!("a write went outside a block of {} bytes", self.size_bytes);
                std::process::abort();
            }
        }
        // SAFETY: this is the mapping that `new` made.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.mapping), self.mapped_bytes) };
    }
}

/// A copy of a tensor that lies against a guard. The CPU reads an argument where it is.
pub fn guarded(tensor: &Literal) -> Literal {
    let bytes = tensor.as_bytes();
    let block = Guarded::new(bytes.len(), 1, POISON);
    let start = ptr::with_exposed_provenance_mut::<u8>(block.address);
    // SAFETY: the block is new, and has this size.
    unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Literal::from_owner(tensor.shape().clone(), Arc::new(block)).expect("the sizes are equal")
}

/// Gives the CPU a new guarded block for each request.
pub struct GuardedAllocator {
    poison: u8,
    live: Mutex<HashMap<usize, Guarded>>,
}

impl GuardedAllocator {
    pub fn new(poison: u8) -> Self {
        Self { poison, live: Mutex::default() }
    }
}

// SAFETY: each block is host memory of its own, of the size asked for and aligned to 64 bytes.
unsafe impl DeviceAllocator for GuardedAllocator {
    fn platform(&self) -> Platform {
        Platform::Cpu
    }

    fn allocate(
        &self,
        _: usize,
        bytes: usize,
        _: bool,
        space: MemorySpace,
    ) -> Result<DeviceMemory> {
        if bytes == 0 {
            return Ok(DeviceMemory::NULL);
        }
        let block = Guarded::new(bytes, 64, self.poison);
        let memory = DeviceMemory::new(block.address, bytes, space);
        self.live.lock().unwrap().insert(block.address, block);
        Ok(memory)
    }

    unsafe fn deallocate(&self, _: usize, memory: DeviceMemory) -> Result<()> {
        self.live.lock().unwrap().remove(&memory.address());
        Ok(())
    }

    fn stream(&self, ordinal: usize) -> Result<DeviceStream> {
        Ok(DeviceStream::new(ordinal, 0))
    }
}
