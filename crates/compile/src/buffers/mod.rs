//! Gives a draft's buffers their memory.
//!
//! Two buffers that a copy joins become one when they are never live together, which removes the
//! copy. That single rule yields in-place updates, loop state that stays put, and results written
//! where they belong. A nest's result takes over an operand's buffer by the same test. The
//! remaining buffers then share the arena. Strands that run at once share no memory that they write.

mod access;
mod arena;
mod epilogues;
mod forks;
mod liveness;
mod strands;
mod units;
mod written;

use std::cmp::Reverse;
use std::ops::Range;

pub(crate) use epilogues::bring_epilogues_close;
pub(crate) use forks::add_forks;
use hlostream_ir::error::Result;
use liveness::Ranges;
use strands::{Strands, StrandsOf};
pub(crate) use written::check_written;

use super::kernel::Kernel;
use super::lower::Draft;
use super::plan::{Base, Place, Step};
use super::view::View;

/// A back end could hold no larger buffer in registers.
const MOST_SMALL_BYTES: usize = 2048;

/// See [`Plan`](crate::plan::Plan).
pub(super) struct Arena {
    pub arena_bytes: usize,
    pub last_uses: Vec<(usize, Range<usize>)>,
}

/// Replaces every draft place, and drops the steps that do nothing.
pub(super) fn assign(draft: &mut Draft) -> Result<Arena> {
    let strands = Strands::new(&draft.steps);
    let mut classes = Classes::new(draft, &strands);
    for (step, from, to) in whole_copies(draft) {
        if classes.join(from, to) {
            draft.steps[step] = Step::Jump { to: step + 1 };
        }
    }
    for (from, to) in overwritable(draft) {
        classes.join(from, to);
    }
    let lives = Vec::from_iter((0..draft.buffers.len()).map(|buffer| {
        let in_arena = classes.parents[buffer] == buffer && classes.results[buffer].is_none();
        let steps = classes.ranges[buffer].steps().filter(|_| in_arena)?;
        Some((steps, draft.buffers[buffer].bytes))
    }));
    let (offsets, arena_bytes) = strands.pack(lives.iter().cloned())?;
    let mut last_uses =
        Vec::from_iter(lives.into_iter().zip(&offsets).filter_map(|(life, &offset)| {
            let (steps, bytes) = life?;
            let is_kernel = matches!(draft.steps[*steps.end()], Step::Kernel(_));
            (is_kernel && bytes <= MOST_SMALL_BYTES).then(|| (*steps.end(), offset..offset + bytes))
        }));
    last_uses.sort_unstable_by_key(|(step, bytes)| (*step, bytes.start));
    for step in &mut draft.steps {
        access::visit(step, &mut |place, _| {
            if let Base::Draft(buffer) = place.base {
                let class = classes.find(buffer);
                *place = match classes.results[class] {
                    Some(result) => Place { base: Base::Result(result), ..*place },
                    None => Place {
                        base: Base::Arena,
                        offset_bytes: offsets[class] + place.offset_bytes,
                    },
                };
            }
        });
    }
    let moved_to = remove_idle_steps(draft);
    last_uses.iter_mut().for_each(|(step, _)| *step = moved_to[*step]);
    Ok(Arena { arena_bytes, last_uses })
}

/// The steps that copy all of one buffer to another, those in the deepest loops first.
fn whole_copies(draft: &Draft) -> Vec<(usize, usize, usize)> {
    let mut depth_changes = vec![0isize; draft.steps.len() + 1];
    for (index, step) in draft.steps.iter().enumerate() {
        if let Some(&top) = step.targets().iter().find(|&&to| to <= index) {
            depth_changes[top] += 1;
            depth_changes[index + 1] -= 1;
        }
    }
    let mut depth = 0;
    let mut copies = Vec::new();
    for (index, step) in draft.steps.iter().enumerate() {
        depth += depth_changes[index];
        if let Step::Kernel(Kernel::Copy { from, to }) = step
            && let (Some(from), Some(to)) = (whole_buffer(draft, from), whole_buffer(draft, to))
        {
            copies.push((Reverse(depth), (index, from, to)));
        }
    }
    copies.sort_unstable();
    copies.into_iter().map(|(_, copy)| copy).collect()
}

/// The pairs of a large buffer that a nest reads and one of the same size that it writes. Writing
/// over what was just read saves fetching other memory.
fn overwritable(draft: &Draft) -> Vec<(usize, usize)> {
    const LEAST_BYTES: usize = 4096;
    /// Trying every pair would be quadratic.
    const MOST_TRIED: usize = 8;
    let mut pairs = Vec::new();
    for step in &draft.steps {
        let Step::Kernel(Kernel::Nest(kernel)) = step else { continue };
        let (mut loads, mut stores) = (Vec::new(), Vec::new());
        for (access, used) in kernel.nest.accesses().zip(access::of_nest(&kernel.nest)) {
            let Base::Draft(buffer) = access.place.base else { continue };
            let bytes = draft.buffers[buffer].bytes;
            if used.in_step && used.span == Some(bytes) && bytes >= LEAST_BYTES {
                if used.writes { &mut stores } else { &mut loads }.push((buffer, bytes));
            }
        }
        loads.truncate(MOST_TRIED);
        for (to, bytes) in stores {
            pairs.extend(loads.iter().filter(|load| load.1 == bytes).map(|load| (load.0, to)));
        }
    }
    pairs
}

/// The buffer that a view is all of.
fn whole_buffer(draft: &Draft, view: &View) -> Option<usize> {
    match view.place.base {
        Base::Draft(buffer) if access::span(view) == Some(draft.buffers[buffer].bytes) => {
            Some(buffer)
        }
        _ => None,
    }
}

fn is_idle(at: usize, step: &Step) -> bool {
    matches!(step, Step::Jump { to } if *to == at + 1)
}

/// Gives each step's new number.
fn remove_idle_steps(draft: &mut Draft) -> Vec<usize> {
    let idle = Vec::from_iter(draft.steps.iter().enumerate().map(|(at, step)| is_idle(at, step)));
    let mut moved_to = vec![0];
    for &is_idle in &idle {
        moved_to.push(moved_to[moved_to.len() - 1] + usize::from(!is_idle));
    }
    let mut for_steps = idle.iter();
    let mut for_origins = idle.iter();
    draft.steps.retain(|_| for_steps.next() == Some(&false));
    draft.origins.retain(|_| for_origins.next() == Some(&false));
    draft.steps.iter_mut().flat_map(Step::targets_mut).for_each(|to| *to = moved_to[*to]);
    moved_to
}

/// Sets of buffers that share their memory, as a union-find forest. Only roots' entries count.
struct Classes {
    parents: Vec<usize>,
    ranges: Vec<Ranges>,
    results: Vec<Option<usize>>,
    strands: Vec<StrandsOf>,
}

impl Classes {
    fn new(draft: &mut Draft, strands: &Strands) -> Self {
        Self {
            strands: strands.of_buffers(draft),
            parents: (0..draft.buffers.len()).collect(),
            ranges: liveness::analyse(draft),
            results: draft.buffers.iter().map(|buffer| buffer.result).collect(),
        }
    }

    fn find(&mut self, mut buffer: usize) -> usize {
        while self.parents[buffer] != buffer {
            self.parents[buffer] = self.parents[self.parents[buffer]];
            buffer = self.parents[buffer];
        }
        buffer
    }

    /// Makes one class of two buffers' classes if it can, and says whether they are now one.
    fn join(&mut self, a: usize, b: usize) -> bool {
        let a = self.find(a);
        let b = self.find(b);
        if a == b {
            return true;
        }
        let (small, large) =
            if self.ranges[a].len() < self.ranges[b].len() { (a, b) } else { (b, a) };
        let both_results = self.results[a].is_some() && self.results[b].is_some();
        if both_results
            || self.ranges[large].overlaps(&self.ranges[small])
            || self.strands[large].runs_beside(&self.strands[small])
        {
            return false;
        }
        let strands = std::mem::take(&mut self.strands[small]);
        self.strands[large].absorb(strands);
        let ranges = std::mem::take(&mut self.ranges[small]);
        self.ranges[large].absorb(ranges);
        self.results[large] = self.results[a].or(self.results[b]);
        self.parents[small] = large;
        true
    }
}
