//! Collectives: replicas post snapshots of their sources for those who need pieces of them.
//!
//! Each replica has one board, on which it keeps at most one unread snapshot for each partner. It
//! posts before it reads from any, so none can wait in a circle, or run far ahead of a partner.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backend::Run;
use crate::compile::plan::{Exchange, Place, Plan, Step};
use crate::error::{Result, err};
use crate::tensor::Literal;

/// What the replicas of one launch share.
struct Boards {
    by_writer: Vec<Board>,
    /// By step and then by writer: the other replicas that need pieces of its source.
    readers: BTreeMap<usize, Vec<Vec<u32>>>,
}

#[derive(Default)]
struct Board {
    state: Mutex<BoardState>,
    /// Wakes its readers, when a snapshot is posted or the writer ends.
    posted: Notify,
    /// Wakes its writer, when a snapshot is read or a reader ends.
    read: Notify,
}

#[derive(Default)]
struct BoardState {
    /// Oldest first.
    snapshots: VecDeque<Snapshot>,
    has_ended: bool,
}

struct Snapshot {
    step: usize,
    source: Literal,
    /// Those who have yet to read it, in rising order.
    readers: Vec<u32>,
}

/// One replica's way to its partners, if it has any.
#[derive(Default)]
pub(super) struct Links(Option<Member>);

/// Dropping it tells the others that this replica has ended.
struct Member {
    boards: Arc<Boards>,
    own: usize,
}

fn readers(exchange: &Exchange) -> Vec<Vec<u32>> {
    let mut readers = vec![Vec::new(); exchange.pieces.len()];
    for (reader, pieces) in exchange.pieces.iter().enumerate() {
        for piece in pieces.iter().flatten().filter(|piece| piece.device != reader) {
            readers[piece.device].push(reader as u32);
        }
    }
    readers.iter_mut().for_each(Vec::dedup);
    readers
}

/// The links of each replica. A program for one device needs none.
pub(super) fn connect(plan: &Plan, devices: usize) -> Vec<Links> {
    if devices == 1 {
        return Vec::new();
    }
    let exchanges = plan.steps.iter().enumerate().filter_map(|(at, step)| match step {
        Step::Exchange(exchange) => Some((at, readers(exchange))),
        _ => None,
    });
    let by_writer = (0..devices).map(|_| Board::default()).collect();
    let boards = Arc::new(Boards { by_writer, readers: exchanges.collect() });
    (0..devices).map(|own| Links(Some(Member { boards: boards.clone(), own }))).collect()
}

impl Board {
    /// Takes the next snapshot for `reader`, which must be that of `step`.
    async fn take(&self, reader: u32, step: usize) -> Option<Literal> {
        loop {
            let posted = self.posted.notified();
            {
                let mut state = self.state.lock();
                if let Some((found, source)) = state.mark_read(reader) {
                    drop(state);
                    self.read.notify_one();
                    return (found == step).then_some(source);
                }
                if state.has_ended {
                    return None;
                }
            }
            posted.await;
        }
    }
}

impl BoardState {
    fn mark_read(&mut self, reader: u32) -> Option<(usize, Literal)> {
        let found = self.snapshots.iter_mut().find_map(|snapshot| {
            snapshot.readers.remove(snapshot.readers.binary_search(&reader).ok()?);
            Some((snapshot.step, snapshot.source.clone()))
        });
        self.snapshots.retain(|snapshot| !snapshot.readers.is_empty());
        found
    }

    /// Whether any of `readers` has a snapshot to read.
    fn awaits_any(&self, readers: &[u32]) -> bool {
        let mut unread = self.snapshots.iter().flat_map(|snapshot| &snapshot.readers);
        unread.any(|reader| readers.binary_search(reader).is_ok())
    }
}

impl Links {
    /// Offers the `source` of replica `own` at step `at`, and writes its target from its partners'.
    pub(super) async fn swap(
        &self,
        exchange: &Exchange,
        at: usize,
        own: usize,
        source: Literal,
        run: &mut dyn Run,
    ) -> Result<()> {
        if let Some(member) = &self.0 {
            member.post(at, &source).await;
        }
        let bytes = exchange.piece_bytes;
        let start = exchange.target.place;
        let mut pieces: Vec<_> = exchange.pieces[own].iter().enumerate().collect();
        pieces.sort_by_key(|(_, piece)| piece.map(|piece| piece.device));
        let mut latest = None;
        for (position, piece) in pieces {
            let place = Place { offset_bytes: start.offset_bytes + position * bytes, ..start };
            let Some(piece) = piece else {
                run.write(place, &vec![0; bytes])?;
                continue;
            };
            let theirs = match (latest.take(), &self.0) {
                (Some((device, theirs)), _) if device == piece.device => theirs,
                (_, Some(member)) if piece.device != own => {
                    member.take_from(piece.device, at).await?
                }
                _ => source.clone(),
            };
            run.write(place, &theirs.as_bytes()[piece.index * bytes..][..bytes])?;
            latest = Some((piece.device, theirs));
        }
        Ok(())
    }
}

impl Member {
    async fn post(&self, step: usize, source: &Literal) {
        let board = &self.boards.by_writer[self.own];
        let readers = &self.boards.readers[&step][self.own];
        while board.state.lock().awaits_any(readers) {
            board.read.notified().await;
        }
        let snapshot = Snapshot { step, source: source.clone(), readers: readers.clone() };
        board.state.lock().snapshots.push_back(snapshot);
        // A reader that ends from here on takes itself off the snapshot.
        for &reader in readers {
            if self.boards.by_writer[reader as usize].state.lock().has_ended {
                board.state.lock().mark_read(reader);
            }
        }
        board.state.lock().snapshots.retain(|snapshot| !snapshot.readers.is_empty());
        board.posted.notify_waiters();
    }

    async fn take_from(&self, writer: usize, step: usize) -> Result<Literal> {
        let source = self.boards.by_writer[writer].take(self.own as u32, step).await;
        source.ok_or_else(|| err!(InvalidProgram, "device {writer} did not reach this collective"))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let own = &self.boards.by_writer[self.own];
        own.state.lock().has_ended = true;
        own.posted.notify_waiters();
        for board in &self.boards.by_writer {
            if board.state.lock().mark_read(self.own as u32).is_some() {
                board.read.notify_one();
            }
        }
    }
}
