//! Working memory for the length of one kernel.
//!
//! What fits in the caches belongs to the thread. Anything larger counts toward the device's memory
//! limit: it comes from the end of the execution's arena, or else from the device's allocator.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use hlostream_backend::memory::Allocation;
use hlostream_ir::error::{Result, err};
use hlostream_pool as pool;
use parking_lot::Mutex;

use super::address::Address;

const LINE_BYTES: usize = size_of::<CacheLine>();
/// The largest request whose size depends on the program that a thread serves by itself.
const MOST_UNCOUNTED_BYTES: usize = 1 << 20;
/// A thread does not hold on to anything larger.
const MOST_KEPT_BYTES: usize = 16 << 20;

#[derive(Clone)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "only its size matters")] [u8; 64]);

thread_local! {
    /// This thread's idle scratch space. It is taken and returned like a stack, so a steady loop
    /// finds the sizes that it needs.
    static IDLE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// The part of an execution's arena that its plan leaves to the kernels.
pub(crate) struct Workspace {
    arena: Arc<Allocation>,
    start: usize,
    /// Offsets within the arena, in order.
    lent: Mutex<Vec<Range<usize>>>,
}

impl Workspace {
    /// How much longer an arena must be for its kernels to have so many bytes, aligned.
    pub(crate) fn size_bytes(scratch_bytes: usize) -> usize {
        if scratch_bytes == 0 { 0 } else { scratch_bytes.saturating_add(LINE_BYTES) }
    }

    pub(crate) fn new(arena: &Arc<Allocation>, planned_bytes: usize) -> Arc<Self> {
        let start = planned_bytes.next_multiple_of(LINE_BYTES);
        Arc::new(Self { arena: arena.clone(), start, lent: Mutex::default() })
    }

    /// The offset of the first gap that has room.
    fn lend(&self, bytes: usize) -> Option<usize> {
        let mut lent = self.lent.lock();
        let mut start = self.start;
        let mut position = 0;
        while let Some(next) = lent.get(position).filter(|next| next.start - start < bytes) {
            start = next.end;
            position += 1;
        }
        let end = start.checked_add(bytes).filter(|&end| end <= self.arena.size_bytes())?;
        lent.insert(position, start..end);
        Some(start)
    }
}

/// Memory of unspecified contents, aligned to 64 bytes.
pub(crate) struct Scratch(Space);

enum Space {
    Thread(Vec<CacheLine>),
    Arena { workspace: Arc<Workspace>, offset: usize },
    Allocator(Box<Allocation>),
}

impl Scratch {
    /// What a call of [`try_new`](Self::try_new) takes of the device's memory.
    pub(crate) fn counted_bytes(bytes: usize) -> usize {
        match bytes {
            0..=MOST_UNCOUNTED_BYTES => 0,
            _ => bytes.checked_next_multiple_of(LINE_BYTES).unwrap_or(usize::MAX),
        }
    }

    /// For a size that depends on the program. See
    /// [`Routine::scratch_bytes`](super::context::Routine::scratch_bytes).
    pub(crate) fn try_new(bytes: usize) -> Result<Self> {
        let counted = Self::counted_bytes(bytes);
        let workspace = (counted > 0).then(pool::workspace::<Arc<Workspace>>).flatten();
        let Some(workspace) = workspace else { return Self::of_thread(bytes) };
        if let Some(offset) = workspace.lend(counted) {
            return Ok(Self(Space::Arena { workspace, offset }));
        }
        let memory = workspace.arena.beside(counted, true).map_err(|e| e.at("scratch space"))?;
        Ok(Self(Space::Allocator(Box::new(memory))))
    }

    /// For a size that is bounded by that of the caches.
    pub(crate) fn new(bytes: usize) -> Self {
        Self::of_thread(bytes).expect("a little memory is available")
    }

    fn of_thread(bytes: usize) -> Result<Self> {
        let mut lines = IDLE.with_borrow_mut(Vec::pop).unwrap_or_default();
        let count = bytes.div_ceil(LINE_BYTES);
        if count > lines.len() {
            lines = Vec::new();
            lines.try_reserve_exact(count).map_err(|_| {
                err!(OutOfMemory, "no host memory for {bytes} bytes of scratch space")
            })?;
            // A kernel that was cut short may read what it never wrote.
            lines.resize(count, CacheLine([0; LINE_BYTES]));
        }
        Ok(Self(Space::Thread(lines)))
    }

    #[inline]
    pub(crate) fn address(&mut self) -> Address {
        match &mut self.0 {
            Space::Thread(lines) => Address::of(lines.as_mut_ptr()),
            Space::Arena { workspace, offset } => {
                Address::from(&*workspace.arena).at(*offset as isize, 1)
            }
            Space::Allocator(memory) => Address::from(&**memory),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        match &mut self.0 {
            Space::Thread(lines) => {
                let keep = lines.len() * LINE_BYTES <= MOST_KEPT_BYTES;
                let lines = if keep { std::mem::take(lines) } else { Vec::new() };
                IDLE.with_borrow_mut(|idle| idle.push(lines));
            }
            Space::Arena { workspace, offset } => {
                workspace.lent.lock().retain(|range| range.start != *offset);
            }
            Space::Allocator(_) => {}
        }
    }
}
