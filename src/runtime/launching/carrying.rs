//! Passes an executable's state into a launch, and the launch's updates on to the next.

use super::call::Call;
use crate::channel::Token;
use crate::runtime::handles::argument::CheckedArgument;
use crate::runtime::handles::carried::{Generation, StateTurn};
use crate::runtime::program::signature::Signature;
use crate::runtime::running::contents::{ArgumentData, BufferContents};
use crate::runtime::running::order::{CarriedResult, LaunchOrder};

/// A launch's hold on the state, from reading it until the launch is queued.
pub(super) struct Carrying<'e> {
    turn: StateTurn<'e>,
    signature: &'e Signature,
    /// The places among the program's updates of those that the launch carries.
    updates: Vec<usize>,
}

impl<'e> Carrying<'e> {
    /// Gives `call` the state that it has no values of its own for, if there is any.
    pub(super) fn begin(call: &mut Call<'e>) -> Option<Self> {
        let executable = call.executable;
        let turn = executable.bindings.arguments.state.as_ref()?.take_turn();
        let signature = executable.signature();
        let mut updates = Vec::new();
        for (at, value) in turn.latest().values.iter().enumerate() {
            let argument = signature.updates[at].argument;
            if let (Some(value), Err(position)) = (value, call.place(argument)) {
                call.given.insert(position, (argument, value.clone()));
                updates.push(at);
            }
        }
        if updates.is_empty() {
            return None;
        }
        call.after.push(turn.latest().token.clone());
        Some(Self { turn, signature, updates })
    }

    /// The results that become the state, still without their promises.
    pub(super) fn results(&self) -> Vec<CarriedResult> {
        let values = &self.turn.latest().values;
        let carried = self.updates.iter().filter_map(|&at| {
            let update = &self.signature.updates[at];
            let element = self.signature.parameters[update.argument].element_type();
            Some(CarriedResult {
                argument: update.argument,
                result: update.result,
                shape: values[at].as_ref()?.shape.with_element(element),
                promises: Vec::new(),
            })
        });
        carried.collect()
    }

    /// Makes the state that of a launch which has been accepted. The promises are made here, since
    /// a program that is still being compiled has no outputs yet.
    pub(super) fn finish(mut self, order: &mut LaunchOrder, token: &Token) {
        let mut values = self.turn.latest().values.clone();
        let ordinals = order.devices.clone().take(order.width());
        for (&at, carried) in self.updates.iter().zip(&mut order.carried) {
            let promise = |ordinal| BufferContents::promised(token, ordinal);
            carried.promises = ordinals.clone().map(promise).collect();
            let input = match &carried.promises[..] {
                [only] => ArgumentData::Device(only.clone()),
                several => ArgumentData::Shards(several.to_vec()),
            };
            values[at] = Some(CheckedArgument { shape: carried.shape.clone(), input });
        }
        self.turn.advance(Generation { token: token.clone(), values });
    }
}
