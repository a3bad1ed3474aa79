//! Keeps our threads out of NVIDIA's libraries while those take themselves apart at exit.
//!
//! Clients and programs are dropped in the background, so without this a process that drops its
//! client and exits would race with the libraries' exit handlers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use hlostream_ir::error::{Result, ensure};

/// How long an exit waits for calls that have begun.
const PATIENCE: Duration = Duration::from_secs(2);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static VISITS: AtomicUsize = AtomicUsize::new(0);

/// Holds up the exit while this thread calls a library.
pub(crate) struct Visit(());

impl Visit {
    pub(crate) fn begin() -> Result<Self> {
        VISITS.fetch_add(1, SeqCst);
        let visit = Self(());
        ensure!(!IS_EXITING.load(SeqCst), Closed, "the process is exiting");
        Ok(visit)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        VISITS.fetch_sub(1, SeqCst);
    }
}

/// Call this after a library has started: exit handlers run last to first.
pub(crate) fn precede_libraries() {
    extern "C" fn wait_for_visits() {
        let is_repeat = IS_EXITING.swap(true, SeqCst);
        let began = Instant::now();
        while !is_repeat && VISITS.load(SeqCst) > 0 && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    // SAFETY: the handler uses only statics, and does not unwind.
    unsafe { libc::atexit(wait_for_visits) };
}
