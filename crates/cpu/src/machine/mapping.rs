//! Memory that holds machine code, on each system. No thread can both write it and run it, and it
//! is unmapped when it is dropped.

pub(super) use system::Mapping;

/// Written first, and made executable afterwards.
#[cfg(not(target_os = "macos"))]
mod system {
    use std::io;

    use memmap2::{Mmap, MmapMut};

    pub struct Mapping(Mmap);

    impl Mapping {
        pub fn new(code: &[u8]) -> io::Result<Self> {
            let mut memory = MmapMut::map_anon(code.len())?;
            memory.copy_from_slice(code);
            let memory = memory.make_exec()?;
            flush_instruction_cache(&memory);
            Ok(Self(memory))
        }

        pub fn bytes(&self) -> &[u8] {
            &self.0
        }
    }

    /// Windows asks for this on every processor.
    #[cfg(windows)]
    fn flush_instruction_cache(code: &[u8]) {
        use std::os::windows::raw::HANDLE;

        #[link(name = "kernel32")]
        unsafe extern "system" {
            safe fn GetCurrentProcess() -> HANDLE;
            fn FlushInstructionCache(process: HANDLE, start: *const u8, length: usize) -> i32;
        }
        // SAFETY: the range is mapped in this process, and the call changes nothing in it.
        unsafe { FlushInstructionCache(GetCurrentProcess(), code.as_ptr(), code.len()) };
    }

    /// Arm processors do not keep their instruction caches in step with their data caches.
    #[cfg(all(unix, target_arch = "aarch64"))]
    fn flush_instruction_cache(code: &[u8]) {
        unsafe extern "C" {
            #[cfg(target_vendor = "apple")]
            fn sys_icache_invalidate(start: *const u8, length: usize);
            #[cfg(not(target_vendor = "apple"))]
            fn __clear_cache(start: *const u8, end: *const u8);
        }
        // SAFETY: the range is mapped, and the call changes nothing in it.
        unsafe {
            #[cfg(target_vendor = "apple")]
            sys_icache_invalidate(code.as_ptr(), code.len());
            #[cfg(not(target_vendor = "apple"))]
            __clear_cache(code.as_ptr(), code.as_ptr_range().end);
        }
    }

    #[cfg(not(any(windows, all(unix, target_arch = "aarch64"))))]
    fn flush_instruction_cache(_code: &[u8]) {}
}

/// The hardened runtime lets any memory be made executable, and then kills the process that runs
/// it. A mapping with `MAP_JIT` either runs, or is refused at once for want of the entitlement.
#[cfg(target_os = "macos")]
mod system {
    use std::{io, ptr, slice};

    pub struct Mapping {
        address: usize,
        length: usize,
    }

    impl Mapping {
        pub fn new(code: &[u8]) -> io::Result<Self> {
            let length = code.len();
            let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_JIT;
            // SAFETY: a new anonymous mapping overlaps nothing.
            let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let mapping = Self { address: start.expose_provenance(), length };
            // SAFETY: the mapping is new, and as long as the code.
            unsafe { write_and_seal(code, start)? };
            Ok(mapping)
        }

        pub fn bytes(&self) -> &[u8] {
            let start = ptr::with_exposed_provenance(self.address);
            // SAFETY: the mapping is readable for this length, and is never written again.
            unsafe { slice::from_raw_parts(start, self.length) }
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            // SAFETY: the mapping is this value's own, and nothing borrows it any more.
            unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.length) };
        }
    }

    /// On Apple silicon each thread may either write such mappings or run them.
    ///
    /// # Safety
    /// `to` must be an unused mapping with `MAP_JIT`, as long as the code.
    #[cfg(target_arch = "aarch64")]
    unsafe fn write_and_seal(code: &[u8], to: *mut libc::c_void) -> io::Result<()> {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *mut libc::c_void, length: usize);
        }
        // SAFETY: the code fits, and this thread runs no generated code while it may write.
        unsafe {
            libc::pthread_jit_write_protect_np(0);
            code.as_ptr().copy_to_nonoverlapping(to.cast(), code.len());
            libc::pthread_jit_write_protect_np(1);
            sys_icache_invalidate(to, code.len());
        }
        Ok(())
    }

    /// # Safety
    /// `to` must be an unused mapping with `MAP_JIT`, as long as the code.
    #[cfg(not(target_arch = "aarch64"))]
    unsafe fn write_and_seal(code: &[u8], to: *mut libc::c_void) -> io::Result<()> {
        // SAFETY: the code fits, and nothing else has the mapping yet.
        let status = unsafe {
            code.as_ptr().copy_to_nonoverlapping(to.cast(), code.len());
            libc::mprotect(to, code.len(), libc::PROT_READ | libc::PROT_EXEC)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
