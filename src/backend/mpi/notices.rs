//! Telling the other processes at once that a launch has failed, or that this one is leaving.
//!
//! They would learn it at their next roll call, but may be computing or parked for long before
//! that.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::library::{MpiLibrary, Parcel, Tag};
use crate::error::{Error, ErrorKind, err};

/// So that a notice arrives in one piece, and taking it never waits for its sender.
const MOST_TEXT_BYTES: usize = 1000;

/// An error's kind travels as its position here.
const KINDS: [ErrorKind; 16] = {
    use ErrorKind::*;
    [
        Internal,
        InvalidProgram,
        Unsupported,
        InvalidArgument,
        InvalidData,
        InvalidConfig,
        LimitExceeded,
        Io,
        OutOfMemory,
        Overloaded,
        Cancelled,
        DeadlineExceeded,
        Closed,
        Callback,
        Device,
        CheckFailed,
    ]
};

/// In place of a kind, for a process that is leaving.
const LEAVING: u64 = u64::MAX;

/// The text of the reason follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NoticeHeader {
    launch: u64,
    kind: u64,
    /// How many messages a process that is leaving has taken from this notice's receiver.
    messages_taken: u64,
}

/// What a process said as it left.
pub(super) struct Departure {
    /// The first launch that it has not seen to its end.
    launch: u64,
    pub messages_taken: u64,
}

#[derive(Default)]
pub(super) struct Notices {
    outgoing: Vec<Parcel>,
    /// By launch: the first reason that this process has learned of, its own included.
    reasons: BTreeMap<u64, Error>,
    /// By rank.
    pub departures: BTreeMap<usize, Departure>,
}

pub(super) fn has_left(rank: usize) -> Error {
    err!(Closed, "rank {rank} has left the group")
}

impl Notices {
    /// Why a launch fails, if any process has said so.
    pub(super) fn reason(&self, launch: u64) -> Option<Error> {
        let mut departures = self.departures.iter();
        let leaver = departures.find(|(_, departure)| departure.launch <= launch);
        self.reasons.get(&launch).cloned().or_else(|| leaver.map(|(&rank, _)| has_left(rank)))
    }

    pub(super) fn forget_before(&mut self, launch: u64) {
        self.reasons = self.reasons.split_off(&launch);
    }

    /// Tells the others that `launch` has failed, unless one of them has told all already.
    pub(super) fn report_failure(&mut self, mpi: &mut MpiLibrary, launch: u64, reason: &Error) {
        if self.reason(launch).is_some() {
            return;
        }
        self.reasons.insert(launch, reason.clone());

        let kind = KINDS.iter().position(|&kind| kind == reason.kind()).unwrap_or(0) as u64;
        let text = reason.to_string();
        let text = &text[..text.floor_char_boundary(MOST_TEXT_BYTES)];
        self.tell_others(mpi, text, |_| NoticeHeader { launch, kind, messages_taken: 0 });
    }

    /// Tells the others that this process takes no part in `launch` or in any after it.
    pub(super) fn report_leaving(&mut self, mpi: &mut MpiLibrary, launch: u64, taken: &[u64]) {
        let header = |to: usize| NoticeHeader { launch, kind: LEAVING, messages_taken: taken[to] };
        self.tell_others(mpi, "", header);
    }

    fn tell_others(
        &mut self,
        mpi: &mut MpiLibrary,
        text: &str,
        header: impl Fn(usize) -> NoticeHeader,
    ) {
        let rank = mpi.rank;
        for to in (0..mpi.size).filter(|&to| to != rank) {
            let bytes = [bytemuck::bytes_of(&header(to)), text.as_bytes()].concat();
            self.outgoing.push(Parcel::send(mpi, bytes, to, Tag::Notice));
        }
    }

    /// Takes the notices that have come, and says whether there were any.
    pub(super) fn poll(&mut self, mpi: &mut MpiLibrary) -> bool {
        self.outgoing.retain_mut(|parcel| parcel.take_if_arrived(mpi).is_none());

        let mut has_news = false;
        while let Some((from, _)) = mpi.probe(None, Tag::Notice) {
            let bytes = mpi.receive_now(from, Tag::Notice);
            let Some((header, text)) = bytes.split_at_checked(size_of::<NoticeHeader>()) else {
                continue;
            };
            self.record(from, bytemuck::pod_read_unaligned(header), &String::from_utf8_lossy(text));
            has_news = true;
        }
        has_news
    }

    fn record(&mut self, from: usize, header: NoticeHeader, text: &str) {
        let NoticeHeader { launch, kind, messages_taken } = header;
        if kind == LEAVING {
            self.departures.insert(from, Departure { launch, messages_taken });
            return;
        }
        let kind = KINDS.get(kind as usize).copied().unwrap_or(ErrorKind::Internal);
        self.reasons
            .entry(launch)
            .or_insert_with(|| Error::new(kind, format!("rank {from}: {text}")));
    }

    pub(super) fn are_delivered(&self) -> bool {
        self.outgoing.is_empty()
    }
}
