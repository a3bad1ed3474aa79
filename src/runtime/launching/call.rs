//! The builder of one launch.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::channel::{Functions, HostFunction, Token};
use crate::error::{Error, Result, ensure, err};
use crate::ir::HostTarget;
use crate::runtime::handles::argument::{Argument, CheckedArgument};
use crate::runtime::handles::buffer::{Buffer, CallerLocation};
use crate::runtime::handles::device::Device;
use crate::runtime::handles::executable::Executable;
use crate::runtime::program::argument_key::ArgumentKey;
use crate::runtime::program::signature::{DROPPED_ARGUMENTS, Provision};
use crate::runtime::running::options::ExecuteOptions;
use crate::runtime::running::profile::Profile;
use crate::runtime::state::admission::{Priority, Slot};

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
    pub(crate) executable: &'a Executable,
    pub(crate) origin: CallerLocation,
    /// By rising index, and never for an argument that is bound for good, unless it is state.
    pub(crate) given: SmallVec<[(usize, CheckedArgument); 3]>,
    donated: Vec<Buffer>,
    pub(crate) functions: Option<Arc<Functions>>,
    pub(crate) options: ExecuteOptions,
    pub(crate) deadline: Option<Instant>,
    pub(crate) device: Option<usize>,
    pub(crate) after: Vec<Token>,
    pub(crate) slots: Vec<Slot>,
    pub(crate) profile: Option<Profile>,
    pub(crate) mistake: Option<Error>,
}

impl Executable {
    /// Begins a launch.
    #[track_caller]
    pub fn call(&self) -> Call<'_> {
        Call::new(self)
    }
}

impl<'a> Call<'a> {
    #[track_caller]
    fn new(executable: &'a Executable) -> Self {
        Self {
            executable,
            origin: Location::caller(),
            given: SmallVec::new(),
            donated: Vec::new(),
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

    /// Where the value for argument `index` is in `given`, or else where it would go.
    pub(super) fn place(&self, index: usize) -> Result<usize, usize> {
        match self.given.last() {
            // Most calls give their arguments in order.
            Some((last, _)) if *last < index => Err(self.given.len()),
            _ => self.given.binary_search_by_key(&index, |(index, _)| *index),
        }
    }

    /// Whether argument `index` can take a value by position.
    fn is_vacant(&self, index: usize) -> bool {
        !self.executable.bindings.arguments.is_final(index) && self.place(index).is_err()
    }

    fn provision(&self, index: usize) -> Provision {
        match self.is_vacant(index) {
            false => Provision::Given,
            true if self.executable.is_bound(index) => Provision::Inferred,
            true => Provision::Missing,
        }
    }

    fn give(&mut self, index: usize, value: Argument) -> Result<()> {
        let signature = self.executable.signature();
        let is_fixed = self.executable.bindings.arguments.is_final(index)
            && signature.update_of(index).is_none();
        let twice = || err!(InvalidArgument, "{} is given twice", signature.label(index));
        let position = self.place(index).err().filter(|_| !is_fixed).ok_or_else(twice)?;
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
            let places = signature.places_in_order(values.len(), |index| self.provision(index));
            self.fill(places.into_iter(), values.into_iter())
        } else {
            self.fill(0..signature.parameters.len(), values)
        };
        self.note(outcome);
        self
    }

    /// The arguments that have no value yet, in the order in which [`args`](Self::args) fills them.
    pub fn missing(&self) -> Vec<usize> {
        let signature = self.executable.signature();
        let is_missing = |index: &usize| self.provision(*index) == Provision::Missing;
        if !signature.has_ignored {
            return (0..signature.parameters.len()).filter(is_missing).collect();
        }
        let mut places = signature.places_in_order(usize::MAX, |index| self.provision(index));
        places.retain(is_missing);
        places
    }

    /// [Deletes](Buffer::delete) one of its arguments once the launch is accepted, so that a result
    /// can take over its memory although there are other handles. A refused launch leaves it.
    pub fn donate(mut self, buffer: &Buffer) -> Self {
        self.donated.push(buffer.clone());
        self
    }

    pub(super) fn delete_donated(&self) {
        self.donated.iter().for_each(Buffer::delete);
    }

    /// Gives each value to the next of `places` that is vacant.
    fn fill(
        &mut self,
        mut places: impl Iterator<Item = usize>,
        mut values: impl Iterator<Item = Argument>,
    ) -> Result<()> {
        let count = self.executable.parameters().len();
        values.try_for_each(|value| {
            let index = places.find(|&index| self.is_vacant(index));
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
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(self.executable).field(&self.options).finish()
    }
}
