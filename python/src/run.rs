//! A launched program and its token.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use futures::{FutureExt, StreamExt};
use hlostream::{Error, ErrorKind, Execution, Message, Result, ShardedExecution, Streaming};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::Mutex as AsyncMutex;

use crate::buffer::Buffer;
use crate::error::{OrRaise, invalid_argument};
use crate::infeed::Infeed;
use crate::outfeed;
use crate::pending::Pending;
use crate::token::Token;

pub enum Launched {
    Whole(Execution),
    Sharded(ShardedExecution),
    WholeStream(Streaming),
    ShardedStream(Streaming<ShardedExecution>),
    /// A callback has taken it over.
    Gone,
}

#[derive(IntoPyObject)]
enum Outputs {
    Whole(Vec<Buffer>),
    Sharded(Vec<Vec<Buffer>>),
}

fn wrap(buffers: Vec<hlostream::Buffer>) -> Vec<Buffer> {
    buffers.into_iter().map(Buffer).collect()
}

impl Outputs {
    fn whole(buffers: Vec<hlostream::Buffer>) -> Self {
        Self::Whole(wrap(buffers))
    }

    fn sharded(results: Vec<Vec<hlostream::Buffer>>) -> Self {
        Self::Sharded(results.into_iter().map(wrap).collect())
    }
}

fn gone() -> Error {
    Error::new(ErrorKind::InvalidArgument, "the stream has been handed to a callback")
}

impl Launched {
    fn token(&self) -> hlostream::Token {
        match self {
            Self::Whole(execution) => execution.token(),
            Self::Sharded(execution) => execution.token().into(),
            Self::WholeStream(stream) => stream.token(),
            Self::ShardedStream(stream) => stream.token().into(),
            Self::Gone => hlostream::Token::ready(),
        }
    }

    /// Discards the messages that are unread, and those to come.
    fn close_stream(&mut self) {
        *self = match std::mem::replace(self, Self::Gone) {
            Self::WholeStream(stream) => Self::Whole(IntoFuture::into_future(stream)),
            Self::ShardedStream(stream) => Self::Sharded(IntoFuture::into_future(stream)),
            other => other,
        };
    }

    fn poll_outputs(&mut self, cx: &mut Context<'_>) -> Poll<Result<Outputs>> {
        self.close_stream();
        match self {
            Self::Whole(execution) => execution.poll_unpin(cx).map_ok(Outputs::whole),
            Self::Sharded(execution) => execution.poll_unpin(cx).map_ok(Outputs::sharded),
            _ => Poll::Ready(Err(gone())),
        }
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Message>>> {
        match self {
            Self::WholeStream(stream) => stream.poll_next_unpin(cx),
            Self::ShardedStream(stream) => stream.poll_next_unpin(cx),
            _ => Poll::Ready(None),
        }
    }
}

struct Shared {
    launched: Mutex<Launched>,
    /// Readers take turns, since a stream wakes only the last one that polled it.
    reading: AsyncMutex<()>,
}

/// Dropping it cancels the execution, unless it is detached.
#[pyclass(frozen, module = "hlostream._native")]
pub struct Run {
    shared: Arc<Shared>,
    token: hlostream::Token,
    is_detached: AtomicBool,
    client: hlostream::Client,
}

impl Run {
    pub fn new(client: &hlostream::Client, launched: Launched) -> Self {
        let token = launched.token();
        let shared = Shared { launched: Mutex::new(launched), reading: AsyncMutex::default() };
        Self { shared: Arc::new(shared), token, is_detached: false.into(), client: client.clone() }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !*self.is_detached.get_mut() {
            self.token.cancel();
        }
    }
}

#[pymethods]
impl Run {
    /// Takes the outputs of an execution that has succeeded already, as a tiny one has.
    fn take_ready_outputs(&self) -> Option<Outputs> {
        let mut launched = self.shared.launched.lock();
        if !self.token.is_ready() || !matches!(*launched, Launched::Whole(_)) {
            return None;
        }
        match launched.poll_outputs(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outputs) => outputs.ok(),
            Poll::Pending => None,
        }
    }

    /// Waits for the outputs, and takes them.
    fn outcome(&self) -> Pending {
        let shared = self.shared.clone();
        Pending::new(async move {
            let _turn = shared.reading.lock().await;
            poll_fn(|cx| shared.launched.lock().poll_outputs(cx)).await
        })
    }

    /// The outputs, which need not be ready.
    fn outputs(&self) -> PyResult<Outputs> {
        let outputs = match &*self.shared.launched.lock() {
            Launched::Whole(execution) => execution.outputs().map(Outputs::whole),
            Launched::Sharded(execution) => execution.outputs().map(Outputs::sharded),
            Launched::WholeStream(stream) => stream.outputs().map(Outputs::whole),
            Launched::ShardedStream(stream) => stream.outputs().map(Outputs::sharded),
            Launched::Gone => Err(gone()),
        };
        outputs.or_raise()
    }

    /// Waits for the next message, or for `None` after the last.
    fn next(&self) -> Pending {
        let shared = self.shared.clone();
        Pending::new(async move {
            let _turn = shared.reading.lock().await;
            let message = poll_fn(|cx| shared.launched.lock().poll_message(cx)).await;
            Ok(message.transpose()?.map(outfeed::to_fields))
        })
    }

    fn send_to(&self, adapter: Py<PyAny>) -> PyResult<Token> {
        let Ok(_turn) = self.shared.reading.try_lock() else {
            return Err(invalid_argument("the stream is being read"));
        };
        let callback = outfeed::callback(self.client.references(), adapter);
        let mut launched = self.shared.launched.lock();
        let token = match std::mem::replace(&mut *launched, Launched::Gone) {
            Launched::WholeStream(stream) => stream.into_callback(callback),
            Launched::ShardedStream(stream) => stream.into_callback(callback),
            other => {
                *launched = other;
                drop(launched);
                return Err(invalid_argument("the stream has been awaited, or has a callback"));
            }
        };
        self.detach();
        Ok(Token(token))
    }

    /// Takes the sink of a whole execution, or the sink of each device of a sharded one.
    fn infeeds(&self) -> PyResult<Vec<Infeed>> {
        let sinks = match &mut *self.shared.launched.lock() {
            Launched::Whole(execution) => execution.infeed().map(|sink| vec![sink]),
            Launched::Sharded(execution) => execution.infeeds(),
            Launched::WholeStream(stream) => stream.infeed().map(|sink| vec![sink]),
            Launched::ShardedStream(stream) => stream.infeeds(),
            Launched::Gone => Err(gone()),
        };
        let capacity_bytes = self.client.config().infeed.capacity_bytes;
        Ok(sinks.or_raise()?.into_iter().map(|sink| Infeed::new(sink, capacity_bytes)).collect())
    }

    fn finish_early(&self) -> PyResult<()> {
        let sharded = || Error::new(ErrorKind::Unsupported, "a sharded run cannot finish early");
        let outcome = match &*self.shared.launched.lock() {
            Launched::Whole(execution) => execution.finish_early(),
            Launched::WholeStream(stream) => stream.finish_early(),
            Launched::Sharded(_) | Launched::ShardedStream(_) => Err(sharded()),
            Launched::Gone => Err(gone()),
        };
        outcome.or_raise()
    }

    fn token(&self) -> Token {
        Token(self.token.clone())
    }

    pub fn detach(&self) {
        self.is_detached.store(true, Relaxed);
    }

    fn cancel(&self) {
        self.token.cancel();
    }
}
