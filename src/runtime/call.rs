//! The builder of one launch.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::argument::Given;
use super::device::Origin;
use super::launch::{self, Mode};
use super::signature::{DROPPED_ARGUMENTS, Provision};
use super::{
    Argument, ArgumentKey, Buffer, Device, Executable, Execution, Priority, Profile,
    ShardedExecution, Slot, Streaming,
};
use crate::channel::{Functions, HostFunction, Token};
use crate::error::{Error, ErrorKind, Result, ensure, err};
use crate::ir::HostTarget;

/// The options of a launch, which an [executable](Executable::with_options) gives defaults for.
///
/// ```
/// # use hlostream::*;
/// # async fn example(model: Executable) -> Result<()> {
/// let mut options = ExecuteOptions::default();
/// options.priority = Priority::Low;
/// let background = model.with_options(options);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecuteOptions {
    /// How urgent it is.
    pub priority: Priority,
    /// How long it may take, from launch, before it fails with `DeadlineExceeded`.
    pub timeout: Option<Duration>,
    /// Whether it may run although nobody subscribes to some of its outfeed.
    pub discard_outfeed: bool,
}

/// A launch that is being put together, from [`Executable::call`].
///
/// A mistake is reported by the method that launches. Awaiting the call launches it and waits for
/// its outputs, and dropping that future cancels it.
///
/// Executions are ordered by the buffers that they share and by [`after`](Self::after). Otherwise
/// they start in the order of launch, and take turns.
///
/// ```
/// # use hlostream::*;
/// # async fn example(model: Executable, device: Device, earlier: Token) -> Result<()> {
/// let outputs = model.call()
///     .arg("x", vec![1.0f32, 2.0])
///     .on(&device)
///     .after(earlier)
///     .priority(Priority::High)
///     .timeout(std::time::Duration::from_secs(5))
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "nothing runs until the call is launched or awaited"]
pub struct Call<'a> {
    pub(super) executable: &'a Executable,
    pub(super) origin: Origin,
    /// By rising index, and never for an argument that is bound for good.
    pub(super) given: SmallVec<[(usize, Given); 3]>,
    pub(super) functions: Option<Arc<Functions>>,
    pub(super) options: ExecuteOptions,
    pub(super) deadline: Option<Instant>,
    pub(super) device: Option<usize>,
    pub(super) after: Vec<Token>,
    pub(super) slots: Vec<Slot>,
    pub(super) profile: Option<Profile>,
    pub(super) mistake: Option<Error>,
}

impl<'a> Call<'a> {
    #[track_caller]
    pub(super) fn new(executable: &'a Executable) -> Self {
        Self {
            executable,
            origin: Location::caller(),
            given: SmallVec::new(),
            functions: None,
            options: *executable.options(),
            deadline: None,
            device: None,
            after: Vec::new(),
            slots: Vec::new(),
            profile: None,
            mistake: None,
        }
    }

    fn note(&mut self, outcome: Result<()>) {
        if let Err(mistake) = outcome {
            self.mistake.get_or_insert(mistake);
        }
    }

    /// Where a value for argument `index` goes in `given`, unless it has one.
    fn vacancy(&self, index: usize) -> Option<usize> {
        let bound = self.executable.bindings.arguments.is_final(index);
        self.given.binary_search_by_key(&index, |(index, _)| *index).err().filter(|_| !bound)
    }

    fn give(&mut self, index: usize, value: Argument) -> Result<()> {
        let signature = self.executable.signature();
        let twice = || err!(InvalidArgument, "{} is given twice", signature.label(index));
        let position = self.vacancy(index).ok_or_else(twice)?;
        let given = signature.accept(self.executable.client(), index, value)?;
        self.given.insert(position, (index, given));
        Ok(())
    }

    /// Gives one argument, by name or by position.
    pub fn arg<'k>(mut self, key: impl Into<ArgumentKey<'k>>, value: impl Into<Argument>) -> Self {
        let index = self.executable.signature().find(key.into());
        let outcome = index.and_then(|index| self.give(index, value.into()));
        self.note(outcome);
        self
    }

    /// Gives, in order, the arguments that are not yet bound or given.
    pub fn args(mut self, values: impl IntoIterator<Item = impl Into<Argument>>) -> Self {
        let signature = self.executable.signature();
        let bound = &self.executable.bindings.arguments;
        let values = values.into_iter().map(Into::into);
        let outcome = if signature.has_ignored || bound.has_inferred {
            let values = Vec::from_iter(values);
            let places =
                signature.places_in_order(values.len(), |index| match self.vacancy(index) {
                    None => Provision::Given,
                    Some(_) if bound.get(index).is_some() => Provision::Inferred,
                    Some(_) => Provision::Missing,
                });
            self.fill(places.into_iter(), values.into_iter())
        } else {
            self.fill(0..signature.parameters.len(), values)
        };
        self.note(outcome);
        self
    }

    /// Gives each value to the next of `places` that is vacant.
    fn fill(
        &mut self,
        mut places: impl Iterator<Item = usize>,
        mut values: impl Iterator<Item = Argument>,
    ) -> Result<()> {
        let count = self.executable.parameters().len();
        values.try_for_each(|value| {
            let index = places.find(|&index| self.vacancy(index).is_some());
            let extra = || {
                err!(
                    InvalidArgument,
                    "too many arguments: the program takes {count}; {DROPPED_ARGUMENTS}"
                )
            };
            self.give(index.ok_or_else(extra)?, value)
        })
    }

    /// Binds the function that the program calls through `target`, for this launch alone.
    pub fn function(mut self, target: impl Into<HostTarget>, function: HostFunction) -> Self {
        let bound = &self.executable.bindings.functions;
        Arc::make_mut(self.functions.get_or_insert_with(|| bound.clone()))
            .insert(target.into(), function);
        self
    }

    /// Runs on `device`, and on those after it if the program needs several. By default a program
    /// for one device runs where its buffers are, and any other from device 0.
    pub fn on(mut self, device: &Device) -> Self {
        let check = || {
            let ours = device.client() == self.executable.client();
            ensure!(ours, InvalidArgument, "{device} is another client's");
            Ok(())
        };
        self.note(check());
        self.device = Some(device.ordinal());
        self
    }

    /// Starts only once `token` has succeeded, and fails if that fails.
    pub fn after(mut self, token: impl Into<Token>) -> Self {
        self.after.push(token.into());
        self
    }

    /// Fails with `DeadlineExceeded` unless it has ended by `deadline`.
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Sets [`ExecuteOptions::timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Sets [`ExecuteOptions::priority`].
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = priority;
        self
    }

    /// Sets [`ExecuteOptions::discard_outfeed`]. The discarded messages are counted.
    pub fn discard_outfeed(mut self) -> Self {
        self.options.discard_outfeed = true;
        self
    }

    /// Uses room that was [reserved](Device::reserve), so that its device cannot refuse the launch
    /// as overloaded.
    pub fn slot(mut self, slot: Slot) -> Self {
        self.slots.push(slot);
        self
    }

    /// Records the time of each step in `profile`, which slows short steps down.
    pub fn profile(self, profile: &Profile) -> Self {
        Self { profile: Some(profile.clone()), ..self }
    }

    /// Launches, and returns at once. A tiny program has already run by then.
    ///
    /// It fails, and nothing runs, if an argument is missing or wrong, a host function is unbound,
    /// outfeed has no subscriber, a device is overloaded, or the client has shut down. With symbolic
    /// shapes, what only the compiled program can tell is reported by the execution. A failure drops
    /// the arguments; [`try_launch`](Self::try_launch) keeps them if the cause is overload.
    pub fn launch(self) -> Result<Execution> {
        launch::launch(self, Mode::Whole, None)
    }

    /// Like [`launch`](Self::launch), with a subscription to all of this execution's outfeed.
    pub fn stream(self) -> Result<Streaming> {
        self.stream_as(Mode::Whole, |execution| execution)
    }

    /// Like [`launch`](Self::launch), with a result for each device. A program of several replicas
    /// needs this form.
    pub fn launch_sharded(self) -> Result<ShardedExecution> {
        launch::launch(self, Mode::Sharded, None).map(ShardedExecution::new)
    }

    /// Like [`stream`](Self::stream), with a result for each device.
    pub fn stream_sharded(self) -> Result<Streaming<ShardedExecution>> {
        self.stream_as(Mode::Sharded, ShardedExecution::new)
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

    /// Like [`launch_sharded`](Self::launch_sharded), in the way of
    /// [`try_launch`](Self::try_launch).
    pub fn try_launch_sharded(self) -> Result<ShardedExecution, TryLaunchError<'a>> {
        self.reserved()?.launch_sharded().map_err(TryLaunchError::Failed)
    }

    /// Like [`stream_sharded`](Self::stream_sharded), in the way of
    /// [`try_launch`](Self::try_launch).
    pub fn try_stream_sharded(self) -> Result<Streaming<ShardedExecution>, TryLaunchError<'a>> {
        self.reserved()?.stream_sharded().map_err(TryLaunchError::Failed)
    }

    fn reserved(mut self) -> Result<Self, TryLaunchError<'a>> {
        match launch::reserve(&mut self) {
            Ok(()) => Ok(self),
            Err(error) if error.kind() == ErrorKind::Overloaded => {
                Err(TryLaunchError::Overloaded(Box::new(self)))
            }
            Err(error) => Err(TryLaunchError::Failed(error)),
        }
    }

    fn stream_as<E>(self, mode: Mode, wrap: fn(Execution) -> E) -> Result<Streaming<E>> {
        let state = self.executable.client().state();
        state.check_open()?;
        let (messages, tap) = state.hub.subscribe_privately();
        let tap = tap.ok_or_else(|| err!(Closed, "the client's receiver has shut down"))?;
        let execution = launch::launch(self, mode, Some(tap))?;
        Ok(Streaming::new(messages, execution.token.clone(), wrap(execution)))
    }
}

/// Why [`Call::try_launch`] or one of its kin launched nothing. It converts to an [`Error`].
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

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(self.executable).field(&self.options).finish()
    }
}
