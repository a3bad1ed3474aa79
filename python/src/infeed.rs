//! An infeed whose pushes are queued when they are made, whether or not anything waits for them.

use futures::channel::{mpsc, oneshot};
use futures::{FutureExt, StreamExt, future};
use hlostream::{Error, ErrorKind, Literal, Result};
use pyo3::prelude::*;

use crate::array::to_literals;
use crate::error::OrRaise;
use crate::pending::Pending;

/// The tensors of one infeed, and whom to tell once they have room or are refused.
type Push = (Vec<Literal>, oneshot::Sender<Result<()>>);

/// The sink closes once it has been closed here and the pushes that were made before have ended.
#[pyclass(frozen, module = "hlostream._native")]
pub struct Infeed(mpsc::UnboundedSender<Push>);

impl Infeed {
    pub fn new(mut sink: hlostream::Infeed) -> Self {
        let (sender, mut pushes) = mpsc::unbounded::<Push>();
        let feed = async move {
            while let Some((tensors, outcome)) = pushes.next().await {
                _ = outcome.send(sink.push(&tensors).await);
            }
        };
        // The task only passes tensors on, so it runs at once on whichever thread wakes it: the one
        // that pushes, or the one that has made room.
        let run_at_once = |runnable: async_task::Runnable| _ = runnable.run();
        let (runnable, task) = async_task::spawn(feed, run_at_once);
        task.detach();
        runnable.run();
        Self(sender)
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the infeed is closed")
}

#[pymethods]
impl Infeed {
    fn push(&self, arrays: &Bound<'_, PyAny>) -> PyResult<Pending> {
        let (sender, receiver) = oneshot::channel();
        self.0.unbounded_send((to_literals(arrays)?, sender)).map_err(|_| closed()).or_raise()?;
        let mut outcome = receiver.map(|outcome| outcome.unwrap_or_else(|_| Err(closed())));
        match (&mut outcome).now_or_never() {
            // A refusal is raised here, since nothing may ever wait for the push.
            Some(known) => known.or_raise().map(|()| Pending::new(future::ok(()))),
            None => Ok(Pending::new(outcome)),
        }
    }

    fn close(&self) {
        self.0.close_channel();
    }
}
