//! Lets instructions read and set variables directly, where that changes nothing, so that a loop's
//! counters and totals are not moved from register to register in every turn.

use super::function::{MachineFunction, MachineOp, MachineValue, Provenance};
use super::lifetimes::{lifetimes, loops};

pub(super) fn coalesce(function: &mut MachineFunction) {
    read_directly(function);
    set_directly(function);
    function.code.retain(|each| {
        !matches!(each.op, MachineOp::Copy | MachineOp::Assign) || each.result != each.arguments[0]
    });
}

fn rename(function: &mut MachineFunction, names: &[MachineValue]) {
    for instruction in &mut function.code {
        let values = instruction.arguments.iter_mut().chain([&mut instruction.result]);
        values.filter(|value| value.is_some()).for_each(|value| *value = names[value.index()]);
    }
}

fn own_names(function: &MachineFunction) -> Vec<MachineValue> {
    (0..function.values.len() as u32).map(MachineValue).collect()
}

/// A copy is its variable, if it is not read after the variable's next change or the next label.
fn read_directly(function: &mut MachineFunction) {
    let lifetimes = lifetimes(function, &loops(function));
    let mut names = own_names(function);
    let mut next_change = vec![usize::MAX; function.values.len()];
    let mut next_label = usize::MAX;
    for (at, instruction) in function.code.iter().enumerate().rev() {
        match instruction.op {
            MachineOp::Label(_) => next_label = at,
            MachineOp::Assign => next_change[instruction.result.index()] = at,
            MachineOp::Copy => {
                let variable = instruction.arguments[0];
                let limit = next_label.min(next_change[variable.index()]);
                if lifetimes[instruction.result.index()].last <= limit {
                    names[instruction.result.index()] = variable;
                }
            }
            _ => {}
        }
    }
    rename(function, &names);
}

/// A value is the variable that it is last assigned to, if the old contents are not needed between.
fn set_directly(function: &mut MachineFunction) {
    let lifetimes = lifetimes(function, &loops(function));
    let mut names = own_names(function);
    let mut last_mention = vec![0; function.values.len()];
    let mut last_fork = 0;
    for (at, instruction) in function.code.iter().enumerate() {
        if matches!(instruction.op, MachineOp::Label(_)) || instruction.target().is_some() {
            last_fork = at;
        }
        if instruction.op == MachineOp::Assign {
            let variable = instruction.result;
            let value = instruction.arguments[0];
            let lifetime = lifetimes[value.index()];
            let can_merge = function.origin(value) == Provenance::Computed
                && function.values[value.index()].ty == instruction.ty
                && lifetime.first > last_fork
                && lifetime.first >= last_mention[variable.index()]
                && lifetime.last == at;
            if can_merge {
                names[value.index()] = variable;
            }
            last_mention[variable.index()] = at;
        }
        instruction.reads().for_each(|value| last_mention[value.index()] = at);
    }
    rename(function, &names);
}
