//! The process's private timers, and its threads for blocking work.
//!
//! They make deadlines, compiles and garbage collection independent of the application's runtime,
//! which may have no timer, be busy, or be gone. All of them sleep or end when idle.

use std::any::Any;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use hlostream_ir::error::{Result, err};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::time::Sleep;

use super::fork;
use super::threads::{self, Threads, cannot_start};

/// That of a main thread, which is what interpreters expect.
const STACK_BYTES: usize = 8 << 20;

static CHORES: Threads = Threads::new(Some(512), STACK_BYTES, handle);

/// Callbacks may wait for each other and for any other work, so none may queue for a thread.
static CALLBACKS: Threads = Threads::new(None, STACK_BYTES, handle);

/// A few, so that short compiles pass a long one, and no more, since each may take much memory. The
/// compiler recurses as deep as programs nest, which the limits bound.
static COMPILERS: LazyLock<Threads> = LazyLock::new(|| {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    Threads::new(Some(cpus.clamp(4, 8)), 64 << 20, handle)
});

/// The private runtime, which this starts if it must.
pub fn handle() -> Result<&'static Handle> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());

    fork::check()?;
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle());
    }
    let _starting = STARTING.lock();
    let runtime = match RUNTIME.get() {
        Some(runtime) => runtime,
        None => start().map(|runtime| RUNTIME.get_or_init(|| runtime))?,
    };
    Ok(runtime.handle())
}

fn start() -> Result<Runtime> {
    fork::watch();
    // Tokio panics if its thread cannot start, so one like it is tried first.
    let trial = thread::Builder::new().stack_size(STACK_BYTES).spawn(|| ());
    let _ = trial.map_err(cannot_start)?.join();
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name(threads::NAME).thread_stack_size(STACK_BYTES);
    let built = catch_unwind(AssertUnwindSafe(|| builder.enable_time().build()));
    built.map_err(|panic| err!(Io, "{}", panic_message(&*panic)))?.map_err(cannot_start)
}

/// Runs `task` on the private runtime. Without one, it logs why and drops the task.
pub fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    match handle() {
        Ok(handle) => drop(handle.spawn(task)),
        Err(error) => tracing::error!("{error}"),
    }
}

/// Runs `work` on a thread that may block, or here if no thread can start.
pub fn detach(work: impl FnOnce() + Send + 'static) {
    struct RunOnDrop<F: FnOnce()>(Option<F>);

    impl<F: FnOnce()> Drop for RunOnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|work| work());
        }
    }

    if fork::is_child() {
        // It could wait for a thread of the parent's.
        return std::mem::forget(work);
    }
    let pending = RunOnDrop(Some(work));
    let _ = CHORES.run(move || drop(pending));
}

/// Starts `work` on a thread that may block. It runs to its end even if the future is dropped.
pub fn offload<T, F>(work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    start_on(&CHORES, work)
}

/// Like [`offload`], for the application's code.
pub fn offload_callback<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send {
    start_on(&CALLBACKS, work)
}

/// Queues `compile` for one of the few threads that compile.
pub fn queue_compile(compile: impl FnOnce() + Send + 'static) -> Result<()> {
    COMPILERS.run(compile)
}

fn start_on<T, F>(threads: &'static Threads, work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    let (sender, receiver) = oneshot::channel();
    let started = threads.run(move || {
        let panicked = |panic: Box<_>| Err(err!(Internal, "panicked: {}", panic_message(&*panic)));
        let _ = sender.send(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked));
    });
    async move {
        started?;
        receiver.await.map_err(|_| err!(Internal, "a background job was lost"))?
    }
}

/// A timer that any executor can await. A client must have been made.
pub fn sleep_until(deadline: Instant) -> Sleep {
    let _context = handle().map(Handle::enter);
    tokio::time::sleep_until(deadline.into())
}

/// A timer for a delay that a setting gives, and that may be longer than the clock can count.
pub fn sleep(delay: Duration) -> Sleep {
    let _context = handle().map(Handle::enter);
    tokio::time::sleep(delay)
}

/// What a caught panic said.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// A value that is dropped on a blocking thread, because that is slow or calls a driver.
pub struct DropElsewhere<T: Send + 'static>(Option<T>);

impl<T: Send> DropElsewhere<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for DropElsewhere<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value stays until the drop")
    }
}

impl<T: Send> Drop for DropElsewhere<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        detach(move || drop(value));
    }
}
