//! Moving the pieces of an exchange, once all of its partners are known to be there.

use std::ptr;

use hlostream_backend::exchange::End;

use super::library::{MOST_BYTES, MpiLibrary, Operations, Tag, WorldCollective};
use super::roll_call::{Answer, CARRIED_BYTES};
use crate::compile::plan::{Exchange, Piece};

/// Up to this, setting up a non-blocking collective is much of the time of a swap between two.
const SHORT_SWAP_BYTES: usize = 64 << 10;

/// How the pieces of an exchange travel.
pub(super) enum PieceRoute {
    Collective(WorldCollective),
    /// From process to process. This one sends these pieces of its source, each to a rank.
    Direct(Vec<(usize, usize)>),
}

impl PieceRoute {
    pub(super) fn of(exchange: &Exchange, rank: usize) -> Self {
        let size = exchange.pieces.len();
        let takes_from_each = |index: fn(usize) -> usize| {
            exchange.pieces.iter().enumerate().all(|(reader, pieces)| {
                let from_each =
                    (0..size).map(|device| Some(Piece { device, index: index(reader) }));
                pieces.iter().copied().eq(from_each)
            })
        };
        let is_short_swap = size == 2 && exchange.piece_bytes <= SHORT_SWAP_BYTES;
        let suits_a_collective = !is_short_swap && exchange.piece_bytes <= MOST_BYTES;
        if suits_a_collective && takes_from_each(|_| 0) {
            return Self::Collective(WorldCollective::AllGather);
        }
        if suits_a_collective && takes_from_each(|reader| reader) {
            return Self::Collective(WorldCollective::AllToAll);
        }

        let mut sends = Vec::new();
        for (reader, pieces) in exchange.pieces.iter().enumerate().filter(|(at, _)| *at != rank) {
            let own = pieces.iter().flatten().filter(|piece| piece.device == rank);
            sends.extend(own.map(|piece| (piece.index, reader)));
        }
        Self::Direct(sends)
    }
}

/// Whether the source of an exchange travels within its roll call.
pub(super) fn is_carried(exchange: &Exchange) -> bool {
    exchange.source.shape.size_bytes() <= CARRIED_BYTES
}

/// Puts a source that [is carried](is_carried) in its process's answer.
///
/// # Safety
///
/// `end` is of `exchange` and of host memory, and its run is waiting for the exchange or has ended.
pub(super) unsafe fn pack(exchange: &Exchange, end: &End, answer: &mut Answer) {
    let carried = &mut answer.carried[..exchange.source.shape.size_bytes()];
    let source = ptr::with_exposed_provenance(end.source.address(0));
    // SAFETY: the source has this many bytes, which no kernel is writing.
    carried.copy_from_slice(unsafe { std::slice::from_raw_parts(source, carried.len()) });
}

/// Fills the target of an exchange from the sources that `answers` have carried.
///
/// # Safety
///
/// As for [`pack`].
pub(super) unsafe fn unpack(exchange: &Exchange, end: &End, answers: &[Answer]) {
    let bytes = exchange.piece_bytes;
    for (position, piece) in exchange.pieces[end.index].iter().enumerate() {
        let target = ptr::with_exposed_provenance_mut(end.target.address(position));
        // SAFETY: the plan's verifier has checked that the piece lies within the target, which
        // nothing else is using.
        let target = unsafe { std::slice::from_raw_parts_mut(target, bytes) };
        match piece {
            Some(Piece { device, index }) => {
                target.copy_from_slice(&answers[*device].carried[index * bytes..][..bytes]);
            }
            None => target.fill(0),
        }
    }
}

/// Begins this process's part in an exchange that is too long to be carried.
///
/// # Safety
///
/// As for [`pack`], until `operations` are over. All partners begin the same exchange next.
pub(super) unsafe fn begin(
    mpi: &mut MpiLibrary,
    operations: &mut Operations,
    exchange: &Exchange,
    route: &PieceRoute,
    end: &End,
) {
    let bytes = exchange.piece_bytes;
    let sends = match route {
        PieceRoute::Direct(sends) => sends,
        &PieceRoute::Collective(kind) => {
            let source = end.source.address(0);
            let target = end.target.address(0);
            // SAFETY: every process is a partner in such an exchange, and the plan's verifier has
            // checked that its pieces lie within the source and the target.
            return unsafe { mpi.collect(operations, kind, source, target, bytes) };
        }
    };

    // Between two processes, sends and receives pair up in order.
    let parts = || (0..bytes).step_by(MOST_BYTES).map(|at| (at, MOST_BYTES.min(bytes - at)));
    for (position, piece) in exchange.pieces[end.index].iter().enumerate() {
        let address = end.target.address(position);
        let target = ptr::with_exposed_provenance_mut::<u8>(address);
        // SAFETY: the pieces lie within the source and the target, which are apart, and each piece
        // of the target is written once.
        unsafe {
            match *piece {
                None => target.write_bytes(0, bytes),
                Some(Piece { device, index }) if device == end.index => {
                    let source = ptr::with_exposed_provenance(end.source.address(index));
                    target.copy_from_nonoverlapping(source, bytes);
                }
                Some(Piece { device, .. }) => parts().for_each(|(at, length)| {
                    mpi.receive(operations, address + at, length, device, Tag::Piece);
                }),
            }
        }
    }
    for &(index, reader) in sends {
        for (at, length) in parts() {
            // SAFETY: the piece lies within the source, which nothing writes meanwhile.
            unsafe {
                mpi.send(operations, end.source.address(index) + at, length, reader, Tag::Piece)
            };
        }
    }
}
