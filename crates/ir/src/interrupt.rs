//! Lets long work find out that nobody waits for it any more.
//!
//! Whoever runs such work on behalf of tasks says how to ask. Until then it is never interrupted.

use std::sync::OnceLock;

use crate::error::Result;

/// Both fail if the task that the calling thread works for should stop.
pub struct Interrupts {
    pub check: fn() -> Result<()>,
    /// It may first run more urgent work on this thread.
    pub checkpoint: fn() -> Result<()>,
}

static INSTALLED: OnceLock<Interrupts> = OnceLock::new();

/// Only the first call in a process counts.
pub fn install(interrupts: Interrupts) {
    INSTALLED.get_or_init(|| interrupts);
}

/// Fails if this thread's task should stop.
#[inline]
pub fn check() -> Result<()> {
    INSTALLED.get().map_or(Ok(()), |interrupts| (interrupts.check)())
}

/// Like [`check`], but first gives way to more urgent work, so the caller must hold no lock.
#[inline]
pub fn checkpoint() -> Result<()> {
    INSTALLED.get().map_or(Ok(()), |interrupts| (interrupts.checkpoint)())
}
