//! An infeed whose pushes are queued when they are made, whether or not anything waits for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::channel::{mpsc, oneshot};
use futures::{FutureExt, StreamExt, future};
use hlostream::{Error, ErrorKind, Literal, Result};
use pyo3::prelude::*;

use crate::conversions::to_literals;
use crate::error::OrRaise;
use crate::pending::Pending;

/// However small the infeed is, this much may be pushed ahead of it.
const LEAST_BACKLOG_BYTES: usize = 16 << 20;
/// About what a push costs besides its tensors.
const PUSH_OVERHEAD_BYTES: usize = 256;

/// Some bytes of a total, for as long as it lives.
struct Counted(Arc<AtomicUsize>, usize);

impl Counted {
    fn new(total: &Arc<AtomicUsize>, bytes: usize) -> Self {
        total.fetch_add(bytes, Relaxed);
        Self(total.clone(), bytes)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// The tensors of one infeed, and whom to tell once they have room or are refused.
type Push = (Vec<Literal>, Counted, oneshot::Sender<Result<()>>);

/// The sink closes once it has been closed here and the pushes that were made before have ended.
#[pyclass(frozen, module = "hlostream._native")]
pub struct Infeed {
    pushes: mpsc::UnboundedSender<Push>,
    /// The pushes that have no room yet.
    backlog_bytes: Arc<AtomicUsize>,
    /// Those of them that hold their producer back, and so need no limit.
    awaited_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

impl Infeed {
    pub fn new(mut sink: hlostream::Infeed, capacity_bytes: usize) -> Self {
        let (sender, mut pushes) = mpsc::unbounded::<Push>();
        let feed = async move {
            while let Some((tensors, counted, outcome)) = pushes.next().await {
                let pushed = sink.push(&tensors).await;
                drop(counted);
                _ = outcome.send(pushed);
            }
        };
        // The task only passes tensors on, so it runs at once on whichever thread wakes it: the one
        // that pushes, or the one that has made room.
        let run_at_once = |runnable: async_task::Runnable| _ = runnable.run();
        let (runnable, task) = async_task::spawn(feed, run_at_once);
        task.detach();
        runnable.run();
        Self {
            pushes: sender,
            backlog_bytes: Arc::default(),
            awaited_bytes: Arc::default(),
            limit_bytes: capacity_bytes.max(LEAST_BACKLOG_BYTES),
        }
    }

    fn check_backlog(&self) -> Result<()> {
        let backlog_bytes = self.backlog_bytes.load(Relaxed);
        let bytes = backlog_bytes.saturating_sub(self.awaited_bytes.load(Relaxed));
        if bytes < self.limit_bytes {
            return Ok(());
        }
        let message = format!("the infeed is full, and {bytes} more bytes wait: await the pushes");
        Err(Error::new(ErrorKind::Overloaded, message))
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the infeed is closed")
}

#[pymethods]
impl Infeed {
    fn push(&self, arrays: &Bound<'_, PyAny>) -> PyResult<Pending> {
        self.check_backlog().or_raise()?;
        let tensors = to_literals(arrays)?;
        let sizes = tensors.iter().map(|tensor| tensor.shape().size_bytes());
        let bytes = PUSH_OVERHEAD_BYTES + sizes.sum::<usize>();
        let (sender, receiver) = oneshot::channel();
        let push = (tensors, Counted::new(&self.backlog_bytes, bytes), sender);
        self.pushes.unbounded_send(push).map_err(|_| closed()).or_raise()?;
        let mut outcome = receiver.map(|outcome| outcome.unwrap_or_else(|_| Err(closed())));
        match (&mut outcome).now_or_never() {
            // A refusal is raised here, since nothing may ever wait for the push.
            Some(known) => known.or_raise().map(|()| Pending::new(future::ok(()))),
            None => {
                let awaited_bytes = self.awaited_bytes.clone();
                Ok(Pending::new(async move {
                    let _awaited = Counted::new(&awaited_bytes, bytes);
                    outcome.await
                }))
            }
        }
    }

    fn close(&self) {
        self.pushes.close_channel();
    }
}
