//! What a call asked for, and whether its program can do that.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::contents::{ArgumentData, BufferContents};
use super::options::ExecuteOptions;
use super::profile::Profile;
use crate::channel::{Functions, InfeedReader, Token};
use crate::error::{Result, ensure, err};
use crate::outfeed::Tap;
use crate::runtime::program::compiled::{CalledTarget, Compiled, HeldProgram};
use crate::runtime::state::admission::Slot;
use crate::runtime::state::client_state::ClientState;
use crate::tensor::{Shape, ShardLayout};

/// Which devices' results the caller gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ResultMode {
    /// The first device's, which must be the whole program's.
    Whole,
    Sharded,
}

/// By device, then by argument.
pub(crate) type DealtArguments = SmallVec<[Vec<ArgumentData>; 1]>;

/// A result that the executable's next launch takes for an argument.
pub(crate) struct CarriedResult {
    pub argument: usize,
    pub result: usize,
    /// That of the whole tensor, as the next launch expects it.
    pub shape: Shape,
    /// One for each device whose results the caller gets.
    pub promises: Vec<BufferContents>,
}

pub(crate) struct LaunchOrder {
    pub id: u64,
    pub executable: u64,
    pub devices: Range<usize>,
    pub mode: ResultMode,
    pub inputs: DealtArguments,
    /// Includes the tokens of inputs that were not ready.
    pub after: Vec<Token>,
    pub carried: Vec<CarriedResult>,
    pub functions: Arc<Functions>,
    pub tap: Option<Tap>,
    pub readers: Vec<InfeedReader>,
    pub options: ExecuteOptions,
    pub deadline: Option<Instant>,
    pub profile: Option<Profile>,
    /// A callback made it, so it is admitted whatever the load.
    pub nested: bool,
    pub _slots: Vec<Slot>,
    pub _held: Arc<HeldProgram>,
}

impl LaunchOrder {
    /// How many devices' results the caller gets.
    pub(crate) fn width(&self) -> usize {
        if self.mode == ResultMode::Sharded { self.devices.len() } else { 1 }
    }

    /// Checks that it gives the program all that it needs.
    pub(crate) fn check(&self, state: &ClientState, compiled: &Compiled) -> Result<()> {
        self.check_devices(compiled)?;
        self.check_carried(compiled)?;
        self.check_functions(compiled)?;
        self.check_consumers(state, compiled)
    }

    fn check_devices(&self, compiled: &Compiled) -> Result<()> {
        let devices = compiled.device_count();
        ensure!(
            devices == self.devices.len(),
            InvalidArgument,
            "a program with symbolic shapes must be specialised before it runs on {devices} devices"
        );
        if devices == 1 || self.mode == ResultMode::Sharded {
            return Ok(());
        }

        let replicas = compiled.parts.module.replicas;
        ensure!(
            replicas == 1,
            InvalidArgument,
            "the program has {replicas} replicas, each with its own results: launch it sharded"
        );
        let mut layouts = compiled.shards.iter().flat_map(|shards| &shards.results);
        match layouts.position(ShardLayout::is_split) {
            Some(index) => {
                Err(err!(InvalidArgument, "result {index} stays in shards: launch it sharded"))
            }
            None => Ok(()),
        }
    }

    fn check_carried(&self, compiled: &Compiled) -> Result<()> {
        for CarriedResult { argument, result, shape, .. } in &self.carried {
            let mut found = compiled.plan().results[*result].clone();
            if let Some(shards) = &compiled.shards {
                let layout = &shards.results[*result];
                ensure!(
                    !layout.is_split() || *layout == shards.arguments[*argument],
                    Unsupported,
                    "result {result} updates argument {argument}, which is split in another way"
                );
                found = found.with_dims(layout.dims());
            }
            ensure!(
                found == *shape,
                InvalidArgument,
                "result {result} updates argument {argument}: expected {shape}, found {found}"
            );
        }
        Ok(())
    }

    fn check_functions(&self, compiled: &Compiled) -> Result<()> {
        let required = compiled.targets.iter().filter(|target| target.is_required);
        let unbound: Vec<_> = required
            .filter(|target| !self.functions.contains_key(&target.name))
            .map(|CalledTarget { name, origin, .. }| {
                format!("{origin}: {name} is not built in, and no host function is bound to it")
            })
            .collect();
        ensure!(unbound.is_empty(), Unsupported, "{}", unbound.join("\n"));
        Ok(())
    }

    fn check_consumers(&self, state: &ClientState, compiled: &Compiled) -> Result<()> {
        if compiled.consumers.is_empty() {
            return Ok(());
        }
        let hubs = state.switchboard.hubs();
        for consumer in &compiled.consumers {
            hubs.iter().try_for_each(|hub| hub.check(consumer.id, &consumer.shapes))?;
            ensure!(
                self.tap.is_some()
                    || self.options.discard_outfeed
                    || !state.switchboard.taps(self.executable, consumer.id).is_empty(),
                InvalidArgument,
                "nobody subscribes to outfeed consumer {}: stream the call, subscribe, or discard it",
                consumer.id
            );
        }
        Ok(())
    }
}
