//! Puts each product and convolution right before the nest that first reads its result, so that a
//! back end can do the two as one kernel. What stands between them is typically the scale of a
//! normalisation.

use smallvec::SmallVec;

use super::access::visit;
use super::is_idle;
use crate::kernel::Kernel;
use crate::lower::Draft;
use crate::plan::{Base, Step};

const MOST_PASSED: usize = 8;

type Bases = SmallVec<[Base; 8]>;

/// What a step reads, and what it writes.
fn touched(step: &mut Step) -> [Bases; 2] {
    let mut bases = [Bases::new(), Bases::new()];
    visit(step, &mut |place, access| bases[usize::from(access.writes)].push(place.base));
    bases
}

pub(crate) fn bring_epilogues_close(draft: &mut Draft) {
    let mut is_target = vec![false; draft.steps.len() + 1];
    for (_, step) in draft.steps.iter().enumerate().filter(|&(at, step)| !is_idle(at, step)) {
        step.targets().iter().for_each(|&to| is_target[to] = true);
    }
    for at in (0..draft.steps.len()).rev() {
        if !matches!(draft.steps[at], Step::Kernel(Kernel::Product(_) | Kernel::Convolution(_))) {
            continue;
        }
        let [read, written] = touched(&mut draft.steps[at]);
        for later in (at + 1..draft.steps.len()).take(MOST_PASSED) {
            let step = &mut draft.steps[later];
            let is_nest = matches!(step, Step::Kernel(Kernel::Nest(_)));
            let is_copy = matches!(step, Step::Kernel(Kernel::Copy { .. }));
            if is_target[later] || !(is_nest || is_copy || is_idle(later, step)) {
                break;
            }
            let [its_read, its_written] = touched(step);
            if its_read.iter().any(|base| written.contains(base)) {
                if is_nest {
                    move_down(draft, at, later - 1);
                }
                break;
            }
            if its_written.iter().any(|base| read.contains(base) || written.contains(base)) {
                break;
            }
        }
    }
}

/// The only jumps among the steps that are passed go to the next step.
fn move_down(draft: &mut Draft, from: usize, to: usize) {
    draft.steps[from..=to].rotate_left(1);
    draft.origins[from..=to].rotate_left(1);
    draft.steps[from..to].iter_mut().flat_map(Step::targets_mut).for_each(|next| *next -= 1);
}
