//! The methods that launch a call.

use std::fmt;

use super::call::Call;
use super::execution::{Execution, ShardedExecution};
use super::slots::reserve_slots;
use super::streaming::Streaming;
use super::submit::submit;
use crate::error::{Error, ErrorKind, Result, err};
use crate::runtime::handles::buffer::Buffer;
use crate::runtime::running::order::ResultMode;

impl<'a> Call<'a> {
    /// Launches, and returns at once. A tiny program has already run by then.
    ///
    /// It fails, and nothing runs, if an argument is missing or wrong, a host function is unbound,
    /// outfeed has no subscriber, a device is overloaded, or the client has shut down. With symbolic
    /// shapes, what only the compiled program can tell is reported by the execution. A failure drops
    /// the arguments; [`try_launch`](Self::try_launch) keeps them if the cause is overload.
    pub fn launch(self) -> Result<Execution> {
        submit(self, ResultMode::Whole, None)
    }

    /// Like [`launch`](Self::launch), with a subscription to all of this execution's outfeed.
    pub fn stream(self) -> Result<Streaming> {
        self.stream_as(ResultMode::Whole, |execution| execution)
    }

    /// Like [`launch`](Self::launch), with a result for each device. A program of several replicas
    /// needs this form.
    pub fn launch_sharded(self) -> Result<ShardedExecution> {
        submit(self, ResultMode::Sharded, None).map(ShardedExecution::new)
    }

    /// Like [`stream`](Self::stream), with a result for each device.
    pub fn stream_sharded(self) -> Result<Streaming<ShardedExecution>> {
        self.stream_as(ResultMode::Sharded, ShardedExecution::new)
    }

    /// Like [`launch`](Self::launch), but an overloaded device gives the call back, with its
    /// arguments, so that buffers which it was to donate are not lost.
    ///
    /// ```
    /// # use hlostream::*;
    /// # async fn example(step: Executable, device: Device, cache: Buffer) -> Result<()> {
    /// let execution = match step.call().args([cache]).try_launch() {
    ///     Err(TryLaunchError::Overloaded(call)) => call.slot(device.reserve().await?).launch()?,
    ///     other => other?,
    /// };
    /// # Ok(()) }
    /// ```
    pub fn try_launch(self) -> Result<Execution, TryLaunchError<'a>> {
        self.reserved()?.launch().map_err(TryLaunchError::Failed)
    }

    /// Like [`stream`](Self::stream), in the way of [`try_launch`](Self::try_launch).
    pub fn try_stream(self) -> Result<Streaming, TryLaunchError<'a>> {
        self.reserved()?.stream().map_err(TryLaunchError::Failed)
    }

    fn reserved(mut self) -> Result<Self, TryLaunchError<'a>> {
        // Launching reports any other failure, in the same words.
        if self.mistake.is_none()
            && reserve_slots(&mut self).is_err_and(|error| error.kind() == ErrorKind::Overloaded)
        {
            return Err(TryLaunchError::Overloaded(Box::new(self)));
        }
        Ok(self)
    }

    fn stream_as<E>(self, mode: ResultMode, wrap: fn(Execution) -> E) -> Result<Streaming<E>> {
        let state = self.executable.client().state();
        state.check_open()?;
        let (messages, tap) = state.hub.subscribe_privately();
        let tap = tap.ok_or_else(|| err!(Closed, "the client's receiver has shut down"))?;
        let execution = submit(self, mode, Some(tap))?;
        Ok(Streaming::new(messages, execution.token.clone(), wrap(execution)))
    }
}

/// Why [`Call::try_launch`] or [`Call::try_stream`] launched nothing. It converts to an [`Error`].
#[derive(Debug)]
#[non_exhaustive]
pub enum TryLaunchError<'a> {
    /// A device has as much work as it may queue. The call is as it was, and can be launched later.
    Overloaded(Box<Call<'a>>),
    /// Any other failure of [`Call::launch`].
    Failed(Error),
}

impl fmt::Display for TryLaunchError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overloaded(_) => f.write_str("a device is overloaded"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for TryLaunchError<'_> {}

impl From<TryLaunchError<'_>> for Error {
    fn from(error: TryLaunchError<'_>) -> Self {
        match error {
            TryLaunchError::Overloaded(_) => err!(Overloaded, "{error}"),
            TryLaunchError::Failed(error) => error,
        }
    }
}

impl IntoFuture for Call<'_> {
    type Output = Result<Vec<Buffer>>;
    type IntoFuture = Execution;

    fn into_future(self) -> Execution {
        let executable = self.executable;
        self.launch().unwrap_or_else(|error| Execution::failed(executable.client().clone(), error))
    }
}
