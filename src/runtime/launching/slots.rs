//! Takes room for a launch on each of its devices.

use std::ops::Range;

use super::arguments::choose_devices;
use super::call::Call;
use crate::channel::in_callback;
use crate::error::{Result, err};
use crate::runtime::state::admission::Slot;

/// Takes the slots that a launch of `call` would, and leaves the call otherwise as it was.
pub(crate) fn reserve_slots(call: &mut Call<'_>) -> Result<()> {
    if in_callback() {
        return Ok(());
    }
    let executable = call.executable;
    let bound = &executable.bindings.arguments;
    let state = bound.state.as_ref().map(|state| state.take_turn().latest().values.clone());
    let input = |index: usize| {
        let given = match (call.place(index), executable.signature().update_of(index)) {
            (Ok(position), _) => &call.given[position].1,
            (Err(_), Some(update)) => state.as_ref()?[update].as_ref()?,
            (Err(_), None) => &bound.get(index)?.given,
        };
        Some(&given.input)
    };
    let inputs = (0..executable.parameters().len()).filter_map(input);
    let devices = choose_devices(call, &executable.held()?.prepared.body, inputs)?;
    take_slots(call, &devices).map(|slots| call.slots = slots)
}

pub(super) fn take_slots(call: &mut Call<'_>, devices: &Range<usize>) -> Result<Vec<Slot>> {
    let state = call.executable.client().state();
    let given = call.slots.len();
    for ordinal in devices.clone() {
        let gate = &state.gates[ordinal];
        if call.slots.iter().any(|slot| gate.issued(slot)) {
            continue;
        }
        let Some(slot) = gate.try_reserve() else {
            state.check_open()?;
            state.counters.overloaded.increment();
            let in_hand = gate.in_hand();
            call.slots.truncate(given);
            return Err(err!(
                Overloaded,
                "device {ordinal} is overloaded: {in_hand} launches in hand"
            ));
        };
        call.slots.push(slot);
    }
    Ok(std::mem::take(&mut call.slots))
}
