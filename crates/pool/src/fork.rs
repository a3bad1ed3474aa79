//! Refusing to work in the child of a `fork`.
//!
//! The child has none of its parent's threads, but it has the locks that they held and the queues
//! that they slept in. So once a process has started hlostream's threads, its children get errors.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hlostream_ir::error::{Result, ensure};

static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Call this before starting any thread.
pub(crate) fn watch() {
    #[cfg(unix)]
    {
        extern "C" fn note_child() {
            IS_CHILD.store(true, Relaxed);
        }

        static WATCHING: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only stores to an atomic, which is safe in the child of a `fork`.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(note_child)) });
    }
}

pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

pub fn check() -> Result<()> {
    ensure!(
        !is_child(),
        Closed,
        "this process was forked from one that had used hlostream, and has none of its threads: \
         make the first client after forking, or start the process anew"
    );
    Ok(())
}
