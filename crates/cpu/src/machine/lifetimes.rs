//! Where a function's loops are, and for how long each value must be kept.

use super::function::{MachineFunction, MachineOp};

/// From a label to the last jump back to it.
#[derive(Clone, Copy)]
pub(super) struct LoopSpan {
    pub top: usize,
    pub end: usize,
}

/// The loops, by their ends, so that each comes before those around it.
pub(super) fn loops(function: &MachineFunction) -> Vec<LoopSpan> {
    let mut placed = vec![None; function.label_count];
    let mut loops = Vec::new();
    for (at, instruction) in function.code.iter().enumerate() {
        if let MachineOp::Label(label) = instruction.op {
            placed[label.0 as usize] = Some(at);
        }
        if let Some(top) = instruction.target().and_then(|label| placed[label.0 as usize]) {
            loops.push(LoopSpan { top, end: at });
        }
    }
    loops
}

/// The loops that have none inside them.
pub(super) fn innermost(loops: &[LoopSpan]) -> impl Iterator<Item = LoopSpan> {
    let is_innermost = |&at: &usize| at == 0 || loops[at - 1].end < loops[at].top;
    (0..loops.len()).filter(is_innermost).map(|at| loops[at])
}

/// The first instruction that mentions a value, and the last one until which it must be kept.
#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub first: usize,
    pub last: usize,
}

/// A value that a loop uses, but that is from before the loop, lives to that loop's end.
pub(super) fn lifetimes(function: &MachineFunction, loops: &[LoopSpan]) -> Vec<Lifetime> {
    let mut lifetimes = vec![Lifetime { first: usize::MAX, last: 0 }; function.values.len()];
    let mut waiting = loops.to_vec();
    waiting.sort_unstable_by_key(|each| (std::cmp::Reverse(each.top), each.end));
    let mut open: Vec<LoopSpan> = Vec::new();
    for (at, instruction) in function.code.iter().enumerate() {
        open.retain(|each| each.end >= at);
        while let Some(entered) = waiting.pop_if(|each| each.top == at) {
            open.push(entered);
        }
        let result = Some(instruction.result).filter(|result| result.is_some());
        for value in instruction.reads().chain(result) {
            let lifetime = &mut lifetimes[value.index()];
            lifetime.first = lifetime.first.min(at);
            let around = open.iter().find(|each| each.top > lifetime.first);
            lifetime.last = lifetime.last.max(around.map_or(at, |each| each.end));
        }
    }
    lifetimes
}
