//! The application's own messages between processes.
//!
//! One is taken from MPI only when it is asked for, and its sender waits until then.

use tokio::sync::oneshot;

use super::library::{MpiLibrary, Parcel, Tag};
use super::notices::{Notices, has_left};
use crate::error::Result;

pub(super) type SendReply = oneshot::Sender<Result<()>>;
pub(super) type ReceiveReply = oneshot::Sender<Result<Vec<u8>>>;

pub(super) struct Messages {
    outgoing: Vec<OutgoingMessage>,
    wanted: Vec<(usize, ReceiveReply)>,
    incoming: Vec<(Parcel, Option<ReceiveReply>)>,
    /// By rank: how many messages have been sent to it, and taken from it.
    sent: Vec<u64>,
    pub taken: Vec<u64>,
}

struct OutgoingMessage {
    to: usize,
    /// How many were sent to that rank before it.
    number: u64,
    parcel: Parcel,
    reply: Option<SendReply>,
}

/// Gives the reply, unless that has been done. Whoever asked may have gone.
fn answer<T>(reply: &mut Option<oneshot::Sender<T>>, value: T) {
    if let Some(reply) = reply.take() {
        let _ = reply.send(value);
    }
}

impl Messages {
    pub(super) fn new(size: usize) -> Self {
        Self {
            outgoing: Vec::new(),
            wanted: Vec::new(),
            incoming: Vec::new(),
            sent: vec![0; size],
            taken: vec![0; size],
        }
    }

    pub(super) fn send(
        &mut self,
        mpi: &mut MpiLibrary,
        to: usize,
        bytes: Vec<u8>,
        reply: SendReply,
    ) {
        let parcel = Parcel::send(mpi, bytes, to, Tag::Message);
        self.outgoing.push(OutgoingMessage {
            to,
            number: self.sent[to],
            parcel,
            reply: Some(reply),
        });
        self.sent[to] += 1;
    }

    pub(super) fn want(&mut self, from: usize, reply: ReceiveReply) {
        self.wanted.push((from, reply));
    }

    /// Takes no more messages for the application.
    pub(super) fn want_none(&mut self) {
        self.wanted.clear();
    }

    /// Moves the messages on, and says whether any has arrived.
    pub(super) fn poll(&mut self, mpi: &mut MpiLibrary, notices: &Notices) -> bool {
        for (from, reply) in std::mem::take(&mut self.wanted) {
            if let Some((_, length)) = mpi.probe(Some(from), Tag::Message) {
                self.incoming.push((Parcel::receive(mpi, length, from, Tag::Message), Some(reply)));
                self.taken[from] += 1;
            } else if notices.departures.contains_key(&from) {
                let _ = reply.send(Err(has_left(from)));
            } else {
                self.wanted.push((from, reply));
            }
        }

        let in_flight = self.incoming.len() + self.outgoing.len();
        self.incoming.retain_mut(|(parcel, reply)| {
            parcel.take_if_arrived(mpi).map(|bytes| answer(reply, Ok(bytes))).is_none()
        });
        self.outgoing.retain_mut(|OutgoingMessage { to, number, parcel, reply }| {
            if notices.departures.get(to).is_some_and(|left| left.messages_taken <= *number) {
                answer(reply, Err(has_left(*to)));
            }
            parcel.take_if_arrived(mpi).map(|_| answer(reply, Ok(()))).is_none()
        });
        self.incoming.len() + self.outgoing.len() < in_flight
    }

    /// Takes the messages that nobody will ask for, so that their senders can end.
    pub(super) fn discard_unread(&mut self, mpi: &mut MpiLibrary) {
        while let Some((from, length)) = mpi.probe(None, Tag::Message) {
            self.incoming.push((Parcel::receive(mpi, length, from, Tag::Message), None));
        }
    }

    pub(super) fn is_receiving(&self) -> bool {
        !self.incoming.is_empty()
    }

    /// Whether no message is in flight or asked for.
    pub(super) fn is_idle(&self) -> bool {
        self.outgoing.is_empty() && self.incoming.is_empty() && self.wanted.is_empty()
    }
}
