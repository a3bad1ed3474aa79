//! Futures that Python polls, and the socket through which they wake it.
//!
//! Waking only writes a byte, so none of the runtime's threads needs the GIL to report progress.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use hlostream::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::{invalid_argument, to_exception};

/// A socket that holds one byte exactly while `woken` is not empty.
struct Bell {
    woken: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl Bell {
    fn ring(&self, waiter: u64) {
        let mut woken = self.woken.lock();
        if woken.is_empty() {
            // The socket is empty and both its ends are open, so this neither waits nor fails.
            let _ = (&self.writer).write_all(&[0]);
        }
        woken.push(waiter);
    }
}

static ALL_BELLS: Mutex<Vec<Weak<Bell>>> = Mutex::new(Vec::new());

/// Wakes every thread and event loop that sleeps, and none of their waiters.
pub fn ring_all_doorbells() {
    const NOBODY: u64 = 0;
    ALL_BELLS.lock().iter().filter_map(Weak::upgrade).for_each(|bell| bell.ring(NOBODY));
}

/// A file that becomes readable when one of the waiters that use it should poll again.
#[pyclass(frozen, module = "hlostream._native")]
pub struct Doorbell(Arc<Bell>);

#[pymethods]
impl Doorbell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        let bell = Arc::new(Bell { woken: Mutex::default(), reader, writer });
        let mut all = ALL_BELLS.lock();
        all.retain(|bell| bell.strong_count() > 0);
        all.push(Arc::downgrade(&bell));
        Ok(Self(bell))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    /// Takes the numbers of the waiters that have been woken.
    fn answer(&self) -> PyResult<Vec<u64>> {
        let mut woken = self.0.woken.lock();
        if !woken.is_empty() {
            (&self.0.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut *woken))
    }
}

/// Everyone who waits for one future.
#[derive(Default)]
struct Waiters(Mutex<Vec<(Arc<Bell>, u64)>>);

impl Waiters {
    fn add(&self, bell: &Arc<Bell>, waiter: u64) {
        let mut waiters = self.0.lock();
        if !waiters.iter().any(|(other, number)| Arc::ptr_eq(other, bell) && *number == waiter) {
            waiters.push((bell.clone(), waiter));
        }
    }

    fn wake_all(&self) {
        let waiters = std::mem::take(&mut *self.0.lock());
        for (bell, waiter) in waiters {
            bell.ring(waiter);
        }
    }
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.wake_all();
    }
}

/// An output that waits for the GIL to become an object.
type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum State {
    /// The mutex is never locked. It makes the future `Sync`.
    Running(Mutex<BoxFuture<'static, Result<Output>>>),
    Succeeded(Py<PyAny>),
    Failed(Error),
}

/// A future, and then its outcome. Any number of tasks and threads may wait for it.
#[pyclass(module = "hlostream._native")]
pub struct Pending {
    state: State,
    waiters: Arc<Waiters>,
}

impl Pending {
    pub fn new<T>(future: impl Future<Output = Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let wrap = |value: T| -> Output { Box::new(move |py| value.into_py_any(py)) };
        let state = State::Running(Mutex::new(future.map_ok(wrap).boxed()));
        Self { state, waiters: Arc::default() }
    }

    fn end(&mut self, state: State) {
        self.state = state;
        self.waiters.wake_all();
    }
}

#[pymethods]
impl Pending {
    fn has_ended(&self) -> bool {
        !matches!(self.state, State::Running(_))
    }

    /// Makes what progress it can, and says whether it has ended.
    fn poll(&mut self, py: Python<'_>) -> PyResult<bool> {
        let State::Running(future) = &mut self.state else { return Ok(true) };
        let waker = Waker::from(self.waiters.clone());
        match future.get_mut().poll_unpin(&mut Context::from_waker(&waker)) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Err(error)) => self.end(State::Failed(error)),
            Poll::Ready(Ok(output)) => {
                let lost = Error::new(ErrorKind::OutOfMemory, "the result could not be converted");
                self.end(State::Failed(lost));
                self.state = State::Succeeded(output(py)?);
            }
        }
        Ok(true)
    }

    /// Like `poll`. Unless it has ended, `doorbell` will ring for `waiter` when it can go on.
    fn watch(&mut self, py: Python<'_>, doorbell: &Doorbell, waiter: u64) -> PyResult<bool> {
        if !self.has_ended() {
            self.waiters.add(&doorbell.0, waiter);
        }
        self.poll(py)
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match &self.state {
            State::Running(_) => Err(invalid_argument("the work has not ended")),
            State::Succeeded(value) => Ok(value.clone_ref(py)),
            State::Failed(error) => Err(to_exception(error)),
        }
    }

    /// Wakes and forgets the waiters. Those that are still there watch it again.
    fn wake(&self) {
        self.waiters.wake_all();
    }

    /// Drops the future, unless it has ended.
    fn abandon(&mut self) {
        if !self.has_ended() {
            self.end(State::Failed(Error::new(ErrorKind::Cancelled, "the wait was cancelled")));
        }
    }
}
