//! Exchanges on the CPU: replicas post snapshots of their sources for those who need pieces of
//! them.
//!
//! Each replica has one board, on which it keeps at most one unread snapshot for each partner. It
//! posts before it reads from any, so none can wait in a circle, or run far ahead of a partner.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::future::BoxFuture;
use hlostream_backend::Run;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::partners::{Linkage, Partners, absent};
use crate::compile::plan::{Exchange, Place, Step};
use crate::error::Result;
use crate::tensor::Literal;

/// What the replicas of one launch share.
struct Boards {
    linkage: Linkage,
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

/// Dropping it tells the others that this replica has ended.
struct BoardUser {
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

/// The partners of each of a launch's replicas.
pub(in crate::backend) fn connect(linkage: Linkage, devices: usize) -> Vec<Box<dyn Partners>> {
    let exchanges = linkage.plan.steps.iter().enumerate().filter_map(|(at, step)| match step {
        Step::Exchange(exchange) => Some((at, readers(exchange))),
        _ => None,
    });
    let by_writer = (0..devices).map(|_| Board::default()).collect();
    let boards = Arc::new(Boards { by_writer, readers: exchanges.collect(), linkage });
    (0..devices).map(|own| Box::new(BoardUser { boards: boards.clone(), own }) as _).collect()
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

impl Partners for BoardUser {
    fn exchange<'a>(
        &'a mut self,
        step: usize,
        exchange: &'a Exchange,
        run: &'a mut dyn Run,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.boards.linkage.resolver.unless_cancelled(self.swap(step, exchange, run)))
    }
}

impl BoardUser {
    /// Offers this replica's source, and writes its target from its partners'.
    async fn swap(&self, step: usize, exchange: &Exchange, run: &mut dyn Run) -> Result<()> {
        let Exchange { source, target, piece_bytes: bytes, .. } = exchange;
        let staging = &self.boards.linkage.staging;
        let source = staging.literal(&source.shape, |into| run.read(source.place, into))?;
        self.post(step, &source).await;

        let mut pieces: Vec<_> = exchange.pieces[self.own].iter().enumerate().collect();
        pieces.sort_by_key(|(_, piece)| piece.map(|piece| piece.device));
        let mut latest = None;
        for (position, piece) in pieces {
            let offset_bytes = target.place.offset_bytes + position * bytes;
            let place = Place { offset_bytes, ..target.place };
            let Some(piece) = piece else {
                run.write(place, &vec![0; *bytes])?;
                continue;
            };
            let theirs = match latest.take() {
                Some((device, theirs)) if device == piece.device => theirs,
                _ if piece.device == self.own => source.clone(),
                _ => self.take_from(piece.device, step).await?,
            };
            run.write(place, &theirs.as_bytes()[piece.index * bytes..][..*bytes])?;
            latest = Some((piece.device, theirs));
        }
        Ok(())
    }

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
        source.ok_or_else(|| absent(writer))
    }
}

impl Drop for BoardUser {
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
