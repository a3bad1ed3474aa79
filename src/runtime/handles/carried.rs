//! The values of the bound arguments that a program updates, which each launch leaves for the next.

use parking_lot::{Mutex, MutexGuard};

use super::argument::CheckedArgument;
use crate::channel::Token;

/// The state as one launch leaves it.
#[derive(Clone)]
pub(crate) struct Generation {
    /// That launch's.
    pub token: Token,
    /// For each of the program's updates, its argument's value, if that is bound.
    pub values: Vec<Option<CheckedArgument>>,
}

/// A generation that is known to be good, and then those of the launches in flight, in order.
pub(crate) struct CarriedState(Mutex<Vec<Generation>>);

/// Holding it makes a launch the only one to read and advance the state.
pub(crate) struct StateTurn<'s>(MutexGuard<'s, Vec<Generation>>);

impl CarriedState {
    pub(super) fn new(update_count: usize) -> Self {
        let first = Generation { token: Token::ready(), values: vec![None; update_count] };
        Self(Mutex::new(vec![first]))
    }

    pub(super) fn set(&mut self, update: usize, value: &CheckedArgument) {
        for generation in self.0.get_mut() {
            generation.values[update] = Some(value.clone());
        }
    }

    /// Forgets the launches that have failed or been cancelled, with all that followed them.
    pub(crate) fn take_turn(&self) -> StateTurn<'_> {
        let mut generations = self.0.lock();
        let is_lost = |generation: &Generation| match generation.token.outcome() {
            Some(outcome) => outcome.is_err(),
            None => generation.token.is_doomed(),
        };
        if let Some(lost) = generations.iter().position(is_lost) {
            generations.truncate(lost);
        }
        let newest_good = generations.iter().rposition(|each| each.token.has_succeeded());
        generations.drain(..newest_good.unwrap_or(0));
        StateTurn(generations)
    }
}

impl Clone for CarriedState {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

impl StateTurn<'_> {
    pub(crate) fn latest(&self) -> &Generation {
        self.0.last().expect("the first generation has succeeded, and so is never lost")
    }

    pub(crate) fn advance(&mut self, next: Generation) {
        self.0.push(next);
    }
}
