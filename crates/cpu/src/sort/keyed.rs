//! Sorting and top-k by one key.
//!
//! Each element becomes an integer that has its key's order in the high half and its index in the
//! low, so any sort of those integers is a stable sort of the elements.

use std::ops::Range;

use bytemuck::Pod;
use hlostream_compile::patterns::{KeyOrder, key_order};
use hlostream_compile::plan::PlanSlot;
use hlostream_ir::Op;
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
use hlostream_pool as pool;

use super::lines::{SortLines, UNCHECKED_ELEMENTS, checked, share_jobs};
use crate::address::Address;
use crate::context::{KernelContext, Routine, Scratch, chunks};
use crate::isa::{Level, vectorized, with_isa};
use crate::reference::Reference;

/// Top-k looks at this many keys at once for any that can still be among the best.
const GLANCE: usize = 32;
/// The radix sort's digits have this many bits.
const DIGIT_BITS: usize = 11;

pub(super) struct Keyed {
    level: Level,
    order: KeyOrder,
    /// The key is the first operand.
    lines: SortLines,
    /// Where top-k puts its indices.
    indices: Option<PlanSlot>,
}

impl Keyed {
    pub(super) fn new(plain: &Reference, lines: SortLines, level: Level) -> Option<Self> {
        let (order, indices) = match &plain.op {
            Op::Sort { less, .. } => (key_order(less)?, None),
            _ => (KeyOrder { descending: true, canonical: false }, plain.results.get(1).cloned()),
        };
        let element = plain.operands[0].shape.element_type();
        let is_plain = !element.is_complex() && (element.bits() >= 16 || !element.is_float());
        let fits = u32::try_from(lines.length).is_ok();
        (is_plain && fits).then_some(Self { level, order, lines, indices })
    }

    fn key(&self) -> &PlanSlot {
        &self.lines.moved[0][0]
    }

    /// Room for twice a line's entries.
    fn line_bytes(&self) -> usize {
        2 * self.lines.length * 2 * self.key().shape.element_type().size_bytes().max(4)
    }

    /// Sorts one line.
    ///
    /// # Safety
    /// As for [`Routine::run`]; the keys must be `K`s, `scratch` must have `line_bytes`, and no
    /// other thread may have this line.
    unsafe fn line<E: RankedIndex, K: Pod + Into<u64>>(
        &self,
        context: &KernelContext,
        line: usize,
        scratch: Address,
    ) -> Result<()> {
        let SortLines { length, inner, kept, .. } = self.lines;
        let first = self.lines.first(line, length);
        let rank = ranking(self.key().shape.element_type(), self.order);
        // SAFETY: the line lies within each slot, and lines are disjoint.
        unsafe {
            let keys = context.address(self.key().place).get::<K>().add(first);
            let entry = |at: usize| E::new(rank(keys.add(at * inner).read().into()), at);
            let any_below = |some: Range<usize>, bar: u64| {
                if inner > 1 || some.len() < GLANCE {
                    return true;
                }
                let keys = &*keys.add(some.start).cast::<[K; GLANCE]>();
                let is_below = move |any: bool, &key: &K| any | (rank(key.into()) < bar);
                with_isa!(self.level, I => vectorized!(I, keys.iter().fold(false, is_below)))
            };
            let room = std::slice::from_raw_parts_mut(scratch.get(), 2 * length);
            let sorted = smallest(entry, any_below, kept, room)?;
            self.lines.fill(context, line, |at| first + sorted[at].index() * inner)?;
            let Some(indices) = &self.indices else { return Ok(()) };
            let to = context.address(indices.place).get::<i32>().add(self.lines.first(line, kept));
            checked(0..kept, |at| to.add(at).write(sorted[at].index() as i32))
        }
    }
}

impl Routine for Keyed {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        let sort_line = match self.key().shape.element_type().size_bytes() {
            1 => Self::line::<u64, u8>,
            2 => Self::line::<u64, u16>,
            4 => Self::line::<u64, u32>,
            _ => Self::line::<u128, u64>,
        };
        let lines = &self.lines;
        let cost_ns = lines.count() * (lines.length + 8 * lines.kept);
        share_jobs(context, [lines.count(), cost_ns, self.line_bytes()], |line, scratch| {
            // SAFETY: the frame is this kernel's, the function was chosen by the key's size, and
            // each job has its own line and scratch space.
            unsafe { sort_line(self, context, line, scratch) }
        })
    }

    fn scratch_bytes(&self, threads: usize) -> usize {
        threads.min(self.lines.count()) * Scratch::counted_bytes(self.line_bytes())
    }
}

/// Maps a key's bits to an integer of the same width that ascends in the wanted order.
fn ranking(
    element: ElementType,
    KeyOrder { descending, canonical }: KeyOrder,
) -> impl Fn(u64) -> u64 + Copy {
    let sign = 1u64 << (8 * element.size_bytes() - 1);
    let magnitude = sign - 1;
    let is_float = element.is_float();
    let infinity = match element {
        ElementType::F16 => 0x7c00,
        ElementType::Bf16 => 0x7f80,
        ElementType::F32 => f32::INFINITY.to_bits().into(),
        _ => f64::INFINITY.to_bits(),
    };
    let flip = if is_float || element.is_signed() { sign } else { 0 }
        ^ if descending { sign | magnitude } else { 0 };
    move |bits| {
        let bits = match bits & magnitude {
            0 if canonical && is_float => 0,
            size if canonical && is_float && size > infinity => magnitude,
            _ => bits,
        };
        bits ^ flip ^ if is_float && bits & sign != 0 { magnitude } else { 0 }
    }
}

trait RankedIndex: Copy + Ord {
    const RANK_BITS: usize;
    /// With fewer entries, clearing a radix sort's counts would take most of its time.
    const LEAST_FOR_RADIX: usize;

    fn new(rank: u64, index: usize) -> Self;
    fn rank(self) -> u64;
    fn index(self) -> usize;
}

impl RankedIndex for u128 {
    const RANK_BITS: usize = 64;
    const LEAST_FOR_RADIX: usize = 8 << DIGIT_BITS;

    fn new(rank: u64, index: usize) -> Self {
        u128::from(rank) << 64 | index as u128
    }

    fn rank(self) -> u64 {
        (self >> 64) as u64
    }

    fn index(self) -> usize {
        self as u32 as usize
    }
}

impl RankedIndex for u64 {
    const RANK_BITS: usize = 32;
    const LEAST_FOR_RADIX: usize = 1 << DIGIT_BITS;

    fn new(rank: u64, index: usize) -> Self {
        rank << 32 | index as u64
    }

    fn rank(self) -> u64 {
        self >> 32
    }

    fn index(self) -> usize {
        self as u32 as usize
    }
}

/// Sorts entries that ascend by index, least significant digit first, and gives whichever of the
/// two slices then holds them.
fn sort<'a, E: RankedIndex>(mut entries: &'a mut [E], mut spare: &'a mut [E]) -> Result<&'a [E]> {
    let length = entries.len();
    if length < E::LEAST_FOR_RADIX {
        entries.sort_unstable();
        return Ok(entries);
    }

    let passes = E::RANK_BITS.div_ceil(DIGIT_BITS);
    let digit =
        |entry: E, pass: usize| (entry.rank() >> (pass * DIGIT_BITS)) as usize % (1 << DIGIT_BITS);
    let mut counts = vec![[0u32; 1 << DIGIT_BITS]; passes];
    checked(0..length, |at| {
        (0..passes).for_each(|pass| counts[pass][digit(entries[at], pass)] += 1);
    })?;

    for (pass, next) in counts.iter_mut().enumerate() {
        if next[digit(entries[0], pass)] as usize == length {
            continue;
        }
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for some in entries.chunks(UNCHECKED_ELEMENTS) {
            pool::checkpoint()?;
            for &entry in some {
                let slot = &mut next[digit(entry, pass)];
                spare[*slot as usize] = entry;
                *slot += 1;
            }
        }
        std::mem::swap(&mut entries, &mut spare);
    }
    Ok(entries)
}

/// The `kept` smallest entries of a line half as long as `room`, in order. `any_below` may rule out
/// that some have a lower rank than the one given.
fn smallest<E: RankedIndex>(
    entry: impl Fn(usize) -> E,
    any_below: impl Fn(Range<usize>, u64) -> bool,
    kept: usize,
    room: &mut [E],
) -> Result<&[E]> {
    let length = room.len() / 2;
    if 4 * kept > length || kept > UNCHECKED_ELEMENTS {
        let (entries, spare) = room.split_at_mut(length);
        checked(0..length, |at| entries[at] = entry(at))?;
        return Ok(&sort(entries, spare)?[..kept]);
    }

    // Candidates pile up, and are cut back to the best; the worst of those then bars the rest.
    let mut held = 0;
    let mut bar: Option<E> = None;
    for some in chunks(0..length, GLANCE) {
        if some.end.is_multiple_of(UNCHECKED_ELEMENTS) {
            pool::checkpoint()?;
        }
        if bar.is_some_and(|bar| !any_below(some.clone(), bar.rank())) {
            continue;
        }
        for entry in some.map(&entry) {
            if bar.is_some_and(|bar| entry > bar) {
                continue;
            }
            room[held] = entry;
            held += 1;
            if held == 3 * kept {
                bar = Some(*room[..held].select_nth_unstable(kept - 1).1);
                held = kept;
            }
        }
    }

    room[..held].sort_unstable();
    Ok(&room[..kept])
}
