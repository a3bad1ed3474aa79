//! When each buffer's contents matter.
//!
//! Step `s` has two moments, `2s` and `2s + 1`. An access to a whole buffer, in step with the
//! others, reads at the first or writes at the second, so that a kernel can work in place. Every
//! other access takes both.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::access;
use crate::lower::Draft;
use crate::plan::{Base, Step};

/// Disjoint ranges of moments, from first to last inclusive.
#[derive(Default)]
pub(super) struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// From the first step that has a live moment to the last.
    pub(super) fn steps(&self) -> Option<RangeInclusive<usize>> {
        Some(self.0.first_key_value()?.0 / 2..=self.0.last_key_value()?.1 / 2)
    }

    /// Takes time for each range of `other`.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        other.0.iter().any(|(first, last)| {
            self.0.range(..=last).next_back().is_some_and(|(_, end)| end >= first)
        })
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    fn from_overlapping(ranges: &mut Vec<(usize, usize)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, range| {
            let touches = next.0 <= range.1 + 1;
            if touches {
                range.1 = range.1.max(next.1);
            }
            touches
        });
        Self(ranges.drain(..).collect())
    }
}

#[derive(Clone, Copy)]
struct LiveMoments {
    first: usize,
    last: usize,
    /// Whether what the buffer held before is of no account.
    defines: bool,
}

/// The live ranges of each buffer. Results stay live to the end.
pub(super) fn analyse(draft: &mut Draft) -> Vec<Ranges> {
    let flow = Flow::new(&draft.steps);
    let mut entered = vec![usize::MAX; flow.starts.len()];
    let mut ranges = Vec::new();
    let mut pending = Vec::new();
    let live = |(buffer, touches): (usize, SmallVec<[LiveMoments; 2]>)| {
        for touch in &touches {
            ranges.push((touch.first, touch.last));
            if !touch.defines {
                pending.push((flow.block_of(touch.first / 2), touch.first, false));
            }
        }
        // Each entry says that the buffer is live at a moment; walk back to where it was defined.
        let definitions: SmallVec<[usize; 2]> =
            touches.iter().filter(|touch| touch.defines).map(|touch| touch.first).collect();
        while let Some((block, moment, is_end)) = pending.pop() {
            let start = 2 * flow.starts[block];
            let before =
                definitions.partition_point(|&defined| defined < moment + usize::from(is_end));
            let defined = definitions[..before].last().copied().filter(|&defined| defined >= start);
            ranges.push((defined.unwrap_or(start), moment));
            if defined.is_none() && std::mem::replace(&mut entered[block], buffer) != buffer {
                let ends = flow.predecessors[block].iter();
                pending.extend(ends.map(|&from| (from, 2 * flow.starts[from + 1] - 1, true)));
            }
        }
        Ranges::from_overlapping(&mut ranges)
    };
    touches(draft).into_iter().enumerate().map(live).collect()
}

fn touches(draft: &mut Draft) -> Vec<SmallVec<[LiveMoments; 2]>> {
    let mut touches = vec![SmallVec::<[LiveMoments; 2]>::new(); draft.buffers.len()];
    for (index, step) in draft.steps.iter_mut().enumerate() {
        access::visit(step, &mut |place, access| {
            let Base::Draft(buffer) = place.base else { return };
            let whole = access.span == Some(draft.buffers[buffer].bytes);
            let exact = whole && access.in_step;
            let defines = access.writes && (whole || touches[buffer].is_empty());
            touches[buffer].push(LiveMoments {
                first: 2 * index + usize::from(exact && access.writes),
                last: 2 * index + usize::from(!exact || access.writes),
                defines,
            });
        });
    }
    let end = 2 * draft.steps.len();
    for (touches, _) in
        touches.iter_mut().zip(&draft.buffers).filter(|(_, buffer)| buffer.result.is_some())
    {
        touches.push(LiveMoments { first: end, last: end, defines: false });
    }
    touches
}

/// The runs of steps that are entered only at the top and left only at the bottom. The last run is
/// the end of the program.
struct Flow {
    starts: Vec<usize>,
    predecessors: Vec<SmallVec<[usize; 2]>>,
}

impl Flow {
    fn new(steps: &[Step]) -> Self {
        let mut starts = vec![0, steps.len()];
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.targets().is_empty())
        {
            starts.push(index + 1);
            starts.extend(step.targets());
        }
        starts.sort_unstable();
        starts.dedup();
        let mut flow = Self { predecessors: vec![SmallVec::new(); starts.len()], starts };
        for block in 0..flow.starts.len() - 1 {
            let next = flow.starts[block + 1];
            let goes_on = !matches!(steps[next - 1], Step::Jump { .. } | Step::Switch { .. });
            for &to in steps[next - 1].targets().iter().chain(goes_on.then_some(&next)) {
                let successor = flow.block_of(to);
                flow.predecessors[successor].push(block);
            }
        }
        flow
    }

    fn block_of(&self, step: usize) -> usize {
        self.starts.partition_point(|&start| start <= step) - 1
    }
}
