//! Which loops end when an execution is asked to finish early.
//!
//! A loop can be left at its test with its state whole, but that state is only of use if the turns
//! are steps of a job, such as tokens, rather than parts of one value, such as layers. A loop that
//! talks to the host is taken to be of the first kind.

use std::ops::RangeInclusive;

use crate::compile::plan::Step;

/// The steps that test the outermost loops which meet the host, or else the only outermost loop.
pub(crate) fn loop_tests(steps: &[Step]) -> Vec<usize> {
    let meets_host = |step: &Step| {
        matches!(step, Step::Outfeed { .. } | Step::Infeed { .. } | Step::HostCall { .. })
    };
    let mut loops = outermost_loops(steps);
    if loops.len() > 1 {
        loops.retain(|range| steps[range.clone()].iter().any(meets_host));
    }
    let test = |mut range: RangeInclusive<usize>| {
        let exit = range.end() + 1;
        range.find(|&at| matches!(steps[at], Step::JumpUnless { to, .. } if to == exit))
    };
    loops.into_iter().filter_map(test).collect()
}

/// Each from its first step to the jump back to it.
fn outermost_loops(steps: &[Step]) -> Vec<RangeInclusive<usize>> {
    let mut loops = Vec::new();
    let mut rest = steps;
    while let [earlier @ .., last] = rest {
        rest = match *last {
            Step::Jump { to } if to <= earlier.len() => {
                loops.push(to..=earlier.len());
                &earlier[..to]
            }
            _ => earlier,
        };
    }
    loops
}
