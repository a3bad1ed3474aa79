//! Functions as machine code, and the call that enters them.

use hlostream_ir::error::Result;

use super::function::{EntryPoint, Image, Label, MachineFunction};
use super::mapping::Mapping;
use crate::isa::Level;

/// Takes the address to begin at, the table of bases and the workspace.
///
/// On x86-64 it has the System V convention on every system. So on Windows the compiler saves
/// `rsi`, `rdi` and `xmm6` to `xmm15` around the call, and no call needs shadow space. The code
/// takes far less than a page of stack, so it needs no probe either.
#[cfg(target_arch = "x86_64")]
type Trampoline = unsafe extern "sysv64" fn(*const u8, *const usize, *mut u8) -> usize;
#[cfg(not(target_arch = "x86_64"))]
type Trampoline = unsafe extern "C" fn(*const u8, *const usize, *mut u8) -> usize;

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

fn emit(level: Level, functions: &mut [(MachineFunction, Vec<Label>)]) -> Option<Result<Image>> {
    vector_bytes(level)?;
    #[cfg(target_arch = "x86_64")]
    return Some(super::assemble::assemble::<super::x86::X86Writer>(functions));
    #[cfg(all(target_arch = "aarch64", unix))]
    return Some(super::assemble::assemble::<super::neon::NeonWriter>(functions));
    #[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", unix))))]
    return functions.first().and(None);
}

pub(super) struct Native {
    memory: Mapping,
    trampoline: usize,
    entries: Vec<Vec<usize>>,
    pub workspace_bytes: usize,
}

impl Native {
    /// `None` if the level has no emitter, or the system gives no executable memory.
    pub(super) fn new(
        level: Level,
        functions: &mut [(MachineFunction, Vec<Label>)],
    ) -> Result<Option<Self>> {
        let Some(image) = emit(level, functions).transpose()? else { return Ok(None) };
        let Image { bytes, trampoline, entries, workspace_bytes } = image;
        match Mapping::new(&bytes) {
            Ok(memory) => Ok(Some(Self { memory, trampoline, entries, workspace_bytes })),
            Err(error) => {
                tracing::warn!("no executable memory, so kernels are interpreted: {error}");
                Ok(None)
            }
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.memory.bytes().len()
    }

    /// # Safety
    /// As for [`super::LinkedCode::run`].
    #[inline]
    pub(super) unsafe fn run(
        &self,
        entry: EntryPoint,
        bases: &[usize],
        workspace: *mut u8,
    ) -> usize {
        let at = |offset: usize| self.memory.bytes()[offset..].as_ptr();
        // Another thread wrote the code, so Arm needs this one to drop what it has fetched ahead.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the barrier changes no register and no memory.
        unsafe {
            std::arch::asm!("isb", options(nostack, preserves_flags));
        }
        // SAFETY: the emitter put a function of this signature there, for a level that was detected.
        unsafe {
            let trampoline = std::mem::transmute::<*const u8, Trampoline>(at(self.trampoline));
            trampoline(at(self.entries[entry.function][entry.index]), bases.as_ptr(), workspace)
        }
    }
}
