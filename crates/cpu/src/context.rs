//! What a kernel runs with: an execution's memory, the pool, and scratch space.
//!
//! A large kernel does its work in pieces of about a millisecond, through [`split`] or
//! [`Pool::for_each`]. Other executions have their turns between them, and once the execution is cancelled
//! no further piece starts. The kernel may then return anything, since its results are never seen.

use std::ops::Range;

use hlostream_backend::Frame;
use hlostream_compile::plan::{Place, PlanSlot};
use hlostream_compile::view::View;
use hlostream_ir::error::Result;
use hlostream_pool::{self as pool, Pool};

use super::address::Address;
use super::epilogue::InBlocks;
pub(crate) use super::scratch::Scratch;

/// The estimated time of the longest piece. Estimates are out by a few times either way.
pub(crate) const MOST_PIECE_NS: usize = 1_000_000;
/// Pieces that cannot be made shorter than this are [long](Pool::for_each_long) ones.
const MOST_BRIEF_NS: usize = 8 * MOST_PIECE_NS;

/// A kernel, prepared for this processor.
pub(crate) trait Routine: Send + Sync {
    /// # Safety
    /// The frame must have the sizes of the plan that the kernel is from, and be used meanwhile only
    /// by other strands of its fork. The plan then keeps every access in bounds and free of races.
    unsafe fn run(&self, context: &KernelContext) -> Result<()>;

    /// Itself, if it can run a fusion on each block of its result.
    fn in_blocks(&self) -> Option<&dyn InBlocks> {
        None
    }

    /// The sum of [`Scratch::counted_bytes`] over all that it may hold at once on so many threads.
    /// No number of threads may take that past a bound: see [`Jobs`](super::jobs::Jobs).
    ///
    /// An execution takes this much with the rest of its memory, so it waits for room before it
    /// starts. Whatever a kernel takes beyond it is counted too, but fails if there is no room.
    fn scratch_bytes(&self, _threads: usize) -> usize {
        0
    }
}

pub(crate) struct KernelContext<'a> {
    pub frame: &'a Frame,
    pub pool: &'a Pool,
}

impl KernelContext<'_> {
    /// Lets other executions have their turns, and fails if this one should stop. Call it before
    /// trusting what earlier pieces made, and about once a millisecond in work that cannot be cut
    /// into pieces. See [`pool::checkpoint`], which needs no context.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        pool::checkpoint()
    }

    pub(crate) fn address(&self, place: Place) -> Address {
        Address(self.frame.allocation(place.base).address() + place.offset_bytes)
    }

    /// # Safety
    /// As for [`Routine::run`]; nothing may write the slot while the bytes are borrowed.
    pub(crate) unsafe fn bytes(&self, slot: &PlanSlot) -> &[u8] {
        match slot.shape.size_bytes() {
            0 => &[],
            // SAFETY: the plan keeps a slot within its allocation, and nothing writes it meanwhile.
            len => unsafe { std::slice::from_raw_parts(self.address(slot.place).get(), len) },
        }
    }

    /// # Safety
    /// As for [`Routine::run`]; the place must be writable for that many bytes.
    pub(crate) unsafe fn store(&self, place: Place, bytes: &[u8]) -> Result<()> {
        let start = self.address(place).get();
        // SAFETY: the place is writable for this length, and is not where `bytes` are.
        copy_bytes(bytes, unsafe { std::slice::from_raw_parts_mut(start, bytes.len()) })
    }

    /// The address from which a view's positions count, shifts included.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    pub(crate) unsafe fn origin(&self, view: &View) -> Address {
        let shifted = view.shifts.iter().map(|shift| {
            // SAFETY: the plan puts an integer of this type there.
            let index = unsafe { self.address(shift.index).index(shift.element) };
            index.clamp(0, shift.most as i64) as isize * shift.stride
        });
        self.address(view.place).at(shifted.sum(), view.element.size_bytes())
    }
}

/// Covers `0..count` with ranges, on several threads if there are about `cost_ns` of work to share.
/// Some or all are left out if the execution is cancelled.
#[inline]
pub(crate) fn split(pool: &Pool, count: usize, cost_ns: usize, work: impl Fn(Range<usize>) + Sync) {
    match pieces(pool, cost_ns).min(count) {
        0 | 1 if pool::check().is_err() => {}
        0 | 1 => work(0..count),
        pieces if cost_ns / pieces > MOST_BRIEF_NS => {
            pool.for_each_long(pieces, &|piece| work(share(count, pieces, piece)))
        }
        pieces => pool.for_each(pieces, &|piece| work(share(count, pieces, piece))),
    }
}

/// Into how many pieces to cut some work. Several for each thread let a late one be made up for.
/// It depends on the threads, so it must never decide the order of a sum.
pub(crate) fn pieces(pool: &Pool, cost_ns: usize) -> usize {
    // Handing over a piece and its data costs about a microsecond.
    const LEAST_PIECE_NS: usize = 3000;
    let worthwhile = cost_ns / LEAST_PIECE_NS;
    let fewest = cost_ns.div_ceil(MOST_PIECE_NS);
    let threads = pool.threads();
    match worthwhile {
        _ if threads == 1 => fewest.max(1),
        _ if worthwhile < threads => worthwhile.max(1),
        _ => (worthwhile / threads / 4).clamp(1, 16).max(fewest.div_ceil(threads)) * threads,
    }
}

/// One of `pieces` nearly equal parts of `0..count`.
pub(crate) fn share(count: usize, pieces: usize, piece: usize) -> Range<usize> {
    let bound = |piece: usize| count / pieces * piece + count % pieces * piece / pieces;
    bound(piece)..bound(piece + 1)
}

/// Consecutive parts of a range, each `size` long but perhaps the last.
pub(crate) fn chunks(
    range: Range<usize>,
    size: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// Evaluates an expression with a type name standing for plain data of `size` bytes.
macro_rules! with_word {
    ($size:expr, $word:ident => $body:expr) => {
        match $size {
            1 => {
                type $word = u8;
                $body
            }
            2 => {
                type $word = u16;
                $body
            }
            4 => {
                type $word = u32;
                $body
            }
            // Only as aligned as a complex number of that size.
            8 => {
                type $word = [u32; 2];
                $body
            }
            _ => {
                type $word = [u64; 2];
                $body
            }
        }
    };
}

pub(crate) use with_word;

/// Copies bytes. On a compute thread a long copy gives way and can be cancelled, like a kernel.
#[inline]
pub(crate) fn copy_bytes(from: &[u8], into: &mut [u8]) -> Result<()> {
    /// About a millisecond's worth, if the pages are new.
    const PIECE_BYTES: usize = 4 << 20;

    if from.len() <= PIECE_BYTES || !pool::on_compute_thread() {
        into.copy_from_slice(from);
        return Ok(());
    }
    for (from, into) in from.chunks(PIECE_BYTES).zip(into.chunks_mut(PIECE_BYTES)) {
        pool::checkpoint()?;
        into.copy_from_slice(from);
    }
    Ok(())
}
