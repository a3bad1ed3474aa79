//! The queue through which the application feeds a running program.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::{Either, select};
use futures::{Sink, SinkExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, mpsc};

use super::{charge_bytes, list_shapes};
use crate::error::{Error, Result, ensure, err};
use crate::host::fork;
use crate::tensor::{Literal, Shape};

/// The tensors of one infeed, holding their room in the queue.
type Item = (Vec<Literal>, OwnedSemaphorePermit);

/// Feeds a running program: a [`Sink`] whose items are the tensors of one `stablehlo.infeed`.
///
/// The queue is bounded in bytes, and an item that is larger passes alone. An item of shapes that
/// no infeed of the program takes is refused with `InvalidArgument`, and the sink stays usable.
/// Once the execution has ended or the client shuts down, sending fails with `Closed`.
///
/// Closing or dropping the sink lets the program read what is queued; one more read fails it.
///
/// ```
/// # use hlostream::*;
/// # async fn example(sum: Executable) -> Result<()> {
/// let mut run = sum.call().launch()?;
/// let mut infeed = run.infeed()?;
/// for value in 0..10 {
///     infeed.push(&[Literal::from(value)]).await?;
/// }
/// let outputs = run.await?;
/// # Ok(()) }
/// ```
pub struct Infeed {
    /// One for each device that is fed.
    lanes: Vec<Lane>,
    /// What the program can take, if that is known yet.
    accepted: Option<Arc<[Vec<Shape>]>>,
    sending: Option<Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>>,
}

#[derive(Clone)]
struct Lane {
    sender: mpsc::UnboundedSender<Item>,
    room: Arc<Semaphore>,
    capacity_bytes: usize,
    shutdown: Arc<SetOnce<()>>,
}

/// The program's end of one lane.
pub(crate) struct InfeedReader {
    receiver: mpsc::UnboundedReceiver<Item>,
    room: Arc<Semaphore>,
    shutdown: Arc<SetOnce<()>>,
}

fn closed() -> Error {
    err!(Closed, "the infeed is closed")
}

impl Infeed {
    /// A queue to each of `devices` devices, which closes when `shutdown` is set.
    pub(crate) fn new(
        devices: usize,
        capacity_bytes: usize,
        accepted: Option<Arc<[Vec<Shape>]>>,
        shutdown: &Arc<SetOnce<()>>,
    ) -> (Self, Vec<InfeedReader>) {
        let ends = (0..devices).map(|_| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let room = Arc::new(Semaphore::new(capacity_bytes));
            let reader = InfeedReader { receiver, room: room.clone(), shutdown: shutdown.clone() };
            (Lane { sender, room, capacity_bytes, shutdown: shutdown.clone() }, reader)
        });
        let (lanes, readers) = ends.unzip();
        (Self { lanes, accepted, sending: None }, readers)
    }

    /// One sink for each device.
    pub(crate) fn split(self) -> Vec<Self> {
        let sink =
            |lane| Self { lanes: vec![lane], accepted: self.accepted.clone(), sending: None };
        self.lanes.into_iter().map(sink).collect()
    }

    /// Sends one item and waits until it is queued. The tensors are shared, not copied.
    ///
    /// If the future is dropped while it waits for room, the item goes before the next one sent,
    /// and is lost if none is.
    pub async fn push(&mut self, tensors: &[Literal]) -> Result<()> {
        self.send(tensors.to_vec()).await
    }

    fn check(&self, tensors: &[Literal]) -> Result<()> {
        fork::check()?;
        ensure!(!self.lanes.is_empty(), Closed, "the infeed is closed");
        let Some(accepted) = &self.accepted else { return Ok(()) };
        let found = || tensors.iter().map(Literal::shape);
        ensure!(
            accepted.iter().any(|shapes| found().eq(shapes)),
            InvalidArgument,
            "infeed: expected {}, found {}",
            accepted.iter().map(list_shapes).collect::<Vec<_>>().join(" or "),
            list_shapes(found())
        );
        Ok(())
    }
}

impl Lane {
    async fn send(self, tensors: Vec<Literal>) -> Result<()> {
        let bytes = charge_bytes(tensors.iter().map(Literal::shape)).min(self.capacity_bytes);
        // The settings keep the capacity within a `u32`.
        let room = self.room.acquire_many_owned(bytes as u32);
        match select(pin!(self.shutdown.wait()), pin!(room)).await {
            Either::Right((Ok(room), _)) => self.sender.send((tensors, room)).map_err(|_| closed()),
            _ => Err(closed()),
        }
    }
}

impl Sink<Vec<Literal>> for Infeed {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_flush(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, tensors: Vec<Literal>) -> Result<()> {
        self.check(&tensors)?;
        let lanes = self.lanes.clone();
        self.sending = Some(Box::pin(async move {
            for lane in lanes {
                lane.send(tensors.clone()).await?;
            }
            Ok(())
        }));
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(sending) = &mut self.sending else { return Poll::Ready(Ok(())) };
        let sent = ready!(sending.as_mut().poll(cx));
        self.sending = None;
        Poll::Ready(sent)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let sent = ready!(self.as_mut().poll_flush(cx));
        self.lanes.clear();
        Poll::Ready(sent)
    }
}

impl fmt::Debug for Infeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Infeed").field("accepted", &self.accepted).finish_non_exhaustive()
    }
}

impl InfeedReader {
    pub(crate) fn try_recv(&mut self) -> Option<Vec<Literal>> {
        self.receiver.try_recv().ok().map(|(tensors, _room)| tensors)
    }

    pub(crate) async fn recv(&mut self) -> Result<Vec<Literal>> {
        let received = match select(pin!(self.receiver.recv()), pin!(self.shutdown.wait())).await {
            Either::Left((item, _)) => Some(item),
            Either::Right(_) => None,
        };
        let item = match received {
            Some(item) => item,
            None => {
                // Closing first means that a send either fails or is read.
                self.receiver.close();
                self.receiver.recv().await
            }
        };
        item.map(|(tensors, _room)| tensors).ok_or_else(closed)
    }
}

impl Drop for InfeedReader {
    fn drop(&mut self) {
        self.room.close();
    }
}
