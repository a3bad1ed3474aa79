//! Packs buffers into one arena, so that those in use at the same time do not overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::RangeInclusive;

use hlostream_ir::error::{Result, ensure};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
const MOST_BYTES: usize = isize::MAX as usize / 2;

/// Takes each buffer's steps and size; gives each one's offset, and the arena's size.
pub(super) fn pack(
    buffers: impl Iterator<Item = Option<(RangeInclusive<usize>, usize)>>,
) -> Result<(Vec<usize>, usize)> {
    let mut offsets = Vec::new();
    let mut order = Vec::new();
    for (index, buffer) in buffers.enumerate() {
        offsets.push(0);
        if let Some((steps, bytes @ 1..)) = buffer {
            order.push((
                *steps.start(),
                Reverse(bytes.next_multiple_of(ALIGNMENT)),
                *steps.end(),
                index,
            ));
        }
    }
    order.sort_unstable();
    let mut arena = Arena::default();
    let mut in_use = BinaryHeap::<Reverse<(usize, usize, usize)>>::new();
    for (first, Reverse(bytes), last, index) in order {
        while let Some(&Reverse((_, offset, bytes))) =
            in_use.peek().filter(|Reverse((end, ..))| *end < first)
        {
            arena.free(offset, bytes);
            in_use.pop();
        }
        offsets[index] = arena.take(bytes);
        in_use.push(Reverse((last, offsets[index], bytes)));
        ensure!(
            arena.size <= MOST_BYTES,
            LimitExceeded,
            "the size of the program's memory overflows"
        );
    }
    Ok((offsets, arena.size))
}

/// A best-fit allocator that grows at its end.
#[derive(Default)]
struct Arena {
    size: usize,
    gaps_by_offset: BTreeMap<usize, usize>,
    gaps_by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> usize {
        if let Some(&(size, offset)) = self.gaps_by_size.range((bytes, 0)..).next() {
            self.remove_gap(offset);
            if size > bytes {
                self.free(offset + bytes, size - bytes);
            }
            return offset;
        }
        let offset = self.extend_down(self.size);
        self.size = offset + bytes;
        offset
    }

    fn free(&mut self, offset: usize, bytes: usize) {
        let end = offset + bytes + self.remove_gap(offset + bytes);
        let offset = self.extend_down(offset);
        self.gaps_by_offset.insert(offset, end - offset);
        self.gaps_by_size.insert((end - offset, offset));
    }

    /// Claims the gap that ends at `offset`, if there is one, and gives its start.
    fn extend_down(&mut self, offset: usize) -> usize {
        match self.gaps_by_offset.range(..offset).next_back() {
            Some((&start, &size)) if start + size == offset => offset - self.remove_gap(start),
            _ => offset,
        }
    }

    /// Claims the gap that starts at `offset`, and gives its size: zero if there is none.
    fn remove_gap(&mut self, offset: usize) -> usize {
        let size = self.gaps_by_offset.remove(&offset).unwrap_or(0);
        self.gaps_by_size.remove(&(size, offset));
        size
    }
}
