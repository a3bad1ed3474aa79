//! Exchanges between GPUs: through NCCL, or as peer copies.
//!
//! The runtime has brought every partner in this process to the exchange, so one thread queues all
//! sides of it. Exchanges take turns, which gives every device the same order.

use std::sync::Arc;

use parking_lot::Mutex;

use super::driver::cu;
use super::gpu::Gpu;
use super::nccl::{Communicator, Nccl, Patience, Post};
use crate::backend::{End, Membership};
use crate::compile::plan::Exchange;
use crate::error::{Error, Result};

pub(super) struct Collectives {
    gpus: Arc<[Arc<Gpu>]>,
    group: Option<Membership>,
    wants_nccl: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    communicator: Option<Communicator>,
    /// Why this process has left its group, which it cannot join again.
    left: Option<Error>,
}

impl Collectives {
    pub(super) fn new(
        gpus: &Arc<[Arc<Gpu>]>,
        group: Option<Membership>,
        nccl: bool,
    ) -> Result<Self> {
        if group.is_some() {
            Nccl::get()?;
        }
        Ok(Self { gpus: gpus.clone(), group, wants_nccl: nccl, state: Mutex::default() })
    }

    pub(super) fn exchange(
        &self,
        exchange: &Exchange,
        ends: &[End],
        patience: Patience<'_>,
    ) -> Result<()> {
        if exchange.piece_bytes == 0 {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.left.clone().map_or(Ok(()), Err)?;
        // SAFETY: the ends hold their memory, and the streams are idle before this returns.
        let outcome = unsafe { self.queue(&mut state, exchange, ends, patience) };
        if let Err(error) = &outcome {
            state.communicator = None;
            state.left = self.group.map(|_| error.clone().at("this process has left its group"));
        }
        let streams = ends.iter().map(|end| &self.gpus[end.source.0.ordinal()].collective);
        streams.map(|stream| stream.synchronize()).fold(outcome, Result::and)
    }

    /// # Safety
    ///
    /// The ends' memory lasts until their collective streams are idle.
    unsafe fn queue(
        &self,
        state: &mut State,
        exchange: &Exchange,
        ends: &[End],
        patience: Patience<'_>,
    ) -> Result<()> {
        let uses_nccl = self.group.is_some() || (self.wants_nccl && Nccl::get().is_ok());
        let local = |device: usize| ends.iter().find(|end| end.index == device);
        // Within a process a rank is an ordinal; in a group it is a device of the program.
        let rank = |device| match (self.group, local(device)) {
            (None, Some(end)) => end.source.0.ordinal(),
            _ => device,
        };
        let bytes = exchange.piece_bytes;
        let address = |(memory, offset): &(Arc<crate::memory::Allocation>, usize), piece: usize| {
            memory.address() + offset + piece * bytes
        };
        let mut posts = Vec::new();
        for end in ends {
            let ordinal = end.source.0.ordinal();
            let gpu = &self.gpus[ordinal];
            let _bound = gpu.context.bind()?;
            let stream = &gpu.collective;
            for (position, piece) in exchange.pieces[end.index].iter().enumerate() {
                let to = address(&end.target, position);
                let Some(piece) = piece else {
                    // SAFETY: the caller's promise.
                    unsafe {
                        cu!(gpu.context, cuMemsetD8Async(to as u64, 0, bytes, stream.raw()))?
                    };
                    continue;
                };
                match local(piece.device).filter(|from| from.index == end.index || !uses_nccl) {
                    Some(End { source, .. }) => {
                        let from = (&*self.gpus[source.0.ordinal()], address(source, piece.index));
                        // SAFETY: the caller's promise.
                        unsafe { gpu.queue_copy(from, to, bytes, stream)? };
                    }
                    None => {
                        posts.push(Post {
                            ordinal,
                            is_sent: false,
                            address: to,
                            rank: rank(piece.device),
                        });
                    }
                }
            }
            let readers = exchange.pieces.iter().enumerate();
            for (reader, pieces) in readers.filter(|&(reader, _)| uses_nccl && reader != end.index)
            {
                for piece in pieces.iter().flatten().filter(|piece| piece.device == end.index) {
                    let address = address(&end.source, piece.index);
                    posts.push(Post { ordinal, is_sent: true, address, rank: rank(reader) });
                }
            }
        }
        // A process with nothing to carry still joins, since the others wait for all.
        if posts.is_empty() && self.group.is_none() {
            return Ok(());
        }
        // Within a process every side is queued, so the exchange ends by itself.
        let patience = if self.group.is_some() { patience } else { &|| Ok(()) };
        let communicator = match &mut state.communicator {
            Some(communicator) => communicator,
            vacant => vacant.insert(match self.group {
                Some(Membership { id, rank, size }) => {
                    Communicator::join(&self.gpus, id, (rank, size), patience)?
                }
                None => {
                    let id = Nccl::get()?.new_id()?;
                    let size = self.gpus.len();
                    Communicator::join(&self.gpus, id, (0, size), patience)?
                }
            }),
        };
        // SAFETY: the caller's promise; after a failure it drops the communicator.
        unsafe { communicator.carry(&posts, bytes, patience) }
    }
}
