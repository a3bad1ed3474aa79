//! Machine code in memory. It is written first and made executable afterwards, never both at once,
//! and is unmapped when it is dropped.

use memmap2::{Mmap, MmapMut};

use super::executable::Entry;
use super::function::{Function, Label};
use crate::backend::cpu::isa::Level;
use crate::error::Result;

/// Takes the address to begin at, the table of bases and the workspace.
#[cfg(target_arch = "x86_64")]
type Gate = unsafe extern "sysv64" fn(*const u8, *const usize, *mut u8) -> usize;
#[cfg(not(target_arch = "x86_64"))]
type Gate = unsafe extern "C" fn(*const u8, *const usize, *mut u8) -> usize;

/// What an emitter makes of some functions. It runs at any address that is a multiple of 64.
pub(super) struct Image {
    pub bytes: Vec<u8>,
    /// The offset of the [`Gate`], and for each function those of its entries.
    pub gate: usize,
    pub entries: Vec<Vec<usize>>,
    pub workspace_bytes: usize,
}

/// The size of the vectors in a level's machine code, if there is an emitter for it.
pub(super) fn vector_bytes(level: Level) -> Option<usize> {
    match level {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => Some(64),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) if is_x86_feature_detected!("f16c") => Some(32),
        #[cfg(all(target_arch = "aarch64", unix))]
        Level::Neon(_) => Some(16),
        _ => None,
    }
}

fn emit(level: Level, functions: &mut [(Function, Vec<Label>)]) -> Option<Result<Image>> {
    vector_bytes(level)?;
    #[cfg(target_arch = "x86_64")]
    return Some(super::x86::emit(functions));
    #[cfg(all(target_arch = "aarch64", unix))]
    return Some(super::neon::emit(functions));
    #[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", unix))))]
    return functions.first().and(None);
}

/// Arm processors do not keep their instruction caches in step with their data caches.
#[cfg(all(target_arch = "aarch64", unix))]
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

pub(super) struct Native {
    memory: Mmap,
    gate: usize,
    entries: Vec<Vec<usize>>,
    pub workspace_bytes: usize,
}

impl Native {
    /// `None` if the level has no emitter, or the system gives no executable memory.
    pub(super) fn new(
        level: Level,
        functions: &mut [(Function, Vec<Label>)],
    ) -> Result<Option<Self>> {
        let Some(image) = emit(level, functions).transpose()? else { return Ok(None) };
        let mapped = MmapMut::map_anon(image.bytes.len()).and_then(|mut memory| {
            memory.copy_from_slice(&image.bytes);
            #[cfg(all(target_arch = "aarch64", unix))]
            flush_instruction_cache(&memory);
            memory.make_exec()
        });
        let Image { gate, entries, workspace_bytes, .. } = image;
        match mapped {
            Ok(memory) => Ok(Some(Self { memory, gate, entries, workspace_bytes })),
            Err(error) => {
                tracing::warn!("no executable memory, so kernels are interpreted: {error}");
                Ok(None)
            }
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.memory.len()
    }

    /// # Safety
    /// As for [`super::Executable::run`].
    #[inline]
    pub(super) unsafe fn run(&self, entry: Entry, bases: &[usize], workspace: *mut u8) -> usize {
        let at = |offset: usize| self.memory[offset..].as_ptr();
        // SAFETY: the emitter put a function of this signature there, for a level that was detected.
        unsafe {
            let gate = std::mem::transmute::<*const u8, Gate>(at(self.gate));
            gate(at(self.entries[entry.function][entry.index]), bases.as_ptr(), workspace)
        }
    }
}
