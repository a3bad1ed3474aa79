//! The host lock, and blocking waits that give it up.

use std::fmt::Display;
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};
use tokio::task::coop;

use crate::error::{Result, ensure, err};

/// The lock under which a host's objects may be touched and destroyed, such as Python's GIL.
///
/// hlostream never takes it on a tokio worker, a compute thread or a driver's thread.
///
/// ```
/// use hlostream::{HostLock, Result};
///
/// /// For a host whose objects may be touched from any thread.
/// struct NoLock;
///
/// impl HostLock for NoLock {
///     fn with_lock(&self, work: &mut dyn FnMut()) -> Result<()> {
///         work();
///         Ok(())
///     }
///
///     fn without_lock(&self, wait: &mut (dyn FnMut() + Send)) {
///         wait();
///     }
/// }
/// ```
pub trait HostLock: Send + Sync + 'static {
    /// Calls `work` once with the lock held, blocking until it is free. The thread may hold it
    /// already.
    ///
    /// Fails without calling `work` if the host is going away. Its objects are then leaked.
    fn with_lock(&self, work: &mut dyn FnMut()) -> Result<()>;

    /// Calls `wait` once, on this thread, without the lock: if the thread holds it, it gives it
    /// up first and takes it again afterwards.
    fn without_lock(&self, wait: &mut (dyn FnMut() + Send));

    /// The frames of the host's own stack on this thread, innermost first. It must not wait for
    /// the lock. The frames are displayed without the lock, and destroyed under it.
    fn traceback(&self) -> Vec<Box<dyn Display + Send + Sync>> {
        Vec::new()
    }
}

/// The default [`HostLock`]: a re-entrant mutex.
///
/// ```
/// use hlostream::{HostLock, MutexLock};
///
/// let lock = MutexLock::default();
/// lock.with_lock(&mut || assert!(lock.is_held()))?;
/// # Ok::<(), hlostream::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct MutexLock {
    holder: Mutex<Option<ThreadId>>,
    released: Condvar,
}

impl MutexLock {
    /// Whether the calling thread holds the lock.
    pub fn is_held(&self) -> bool {
        *self.holder.lock() == Some(thread::current().id())
    }

    fn acquire(&self) {
        let mut holder = self.holder.lock();
        self.released.wait_while(&mut holder, |holder| holder.is_some());
        *holder = Some(thread::current().id());
    }

    fn release(&self) {
        *self.holder.lock() = None;
        self.released.notify_one();
    }
}

/// Puts the lock back as it was, even on a panic.
struct RestoreLock<'a>(&'a MutexLock, fn(&MutexLock));

impl Drop for RestoreLock<'_> {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

impl HostLock for MutexLock {
    fn with_lock(&self, work: &mut dyn FnMut()) -> Result<()> {
        let _restore = (!self.is_held()).then(|| {
            self.acquire();
            RestoreLock(self, Self::release)
        });
        work();
        Ok(())
    }

    fn without_lock(&self, wait: &mut (dyn FnMut() + Send)) {
        let _restore = self.is_held().then(|| {
            self.release();
            RestoreLock(self, Self::acquire)
        });
        wait();
    }
}

/// Blocks on `future` without holding `lock`. Fails in async code.
pub(crate) fn block_on<T: Send>(
    lock: Option<&dyn HostLock>,
    future: impl Future<Output = Result<T>> + Send,
) -> Result<T> {
    super::fork::check()?;
    ensure!(
        !in_async_code(),
        InvalidArgument,
        "a blocking wait would hold up the executor: use `.await` in async code"
    );
    let mut future = std::pin::pin!(future);
    let mut output = None;
    let mut wait = || output = Some(futures::executor::block_on(&mut future));
    match lock {
        Some(lock) => lock.without_lock(&mut wait),
        None => wait(),
    }
    output.ok_or_else(|| err!(Internal, "`HostLock::without_lock` did not call its argument"))?
}

/// Tokio has no direct way to ask, and its handle is also set on threads that may block. But it
/// meters exactly the code that must not block, so this sees whether the budget can run out.
fn in_async_code() -> bool {
    const MORE_THAN_ANY_BUDGET: usize = 1024;
    if futures::executor::enter().is_err() {
        return true;
    }
    if tokio::runtime::Handle::try_current().is_err() {
        return false;
    }
    let mut cx = Context::from_waker(Waker::noop());
    // Dropping the first unit unspent gives back everything that was taken after it.
    let Poll::Ready(_first) = coop::poll_proceed(&mut cx) else { return true };
    (0..MORE_THAN_ANY_BUDGET)
        .any(|_| coop::poll_proceed(&mut cx).map(|unit| unit.made_progress()).is_pending())
}
