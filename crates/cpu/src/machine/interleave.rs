//! Merges two independent runs of instructions, so that one has work while the other waits for a
//! result. A processor only looks a few dozen instructions ahead for that by itself.

use rustc_hash::FxHashSet;

use super::function::{Instruction, MachineOp};

/// Appends both runs to `code`, each in its own order. The second may use values of the first.
pub(super) fn interleave(
    code: &mut Vec<Instruction>,
    first: &[Instruction],
    second: &[Instruction],
) {
    let has_label = first.iter().chain(second).any(|each| matches!(each.op, MachineOp::Label(_)));
    if has_label {
        return code.extend(first.iter().chain(second));
    }
    let mut pending: FxHashSet<_> = first.iter().map(|each| each.result).collect();
    let mut second = second.iter().peekable();
    for instruction in first {
        code.push(*instruction);
        pending.remove(&instruction.result);
        code.extend(second.next_if(|next| next.reads().all(|value| !pending.contains(&value))));
    }
    code.extend(second);
}
