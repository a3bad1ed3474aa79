//! The listener task of one device, and the inbox that it empties.
//!
//! Waking a task on another thread costs the producer microseconds, more than a whole message. So
//! a message to an idle listener is forwarded at once, but while they come thick and fast the
//! listener naps between batches, and producers wake it only when they stop or have sent a lot.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::select;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};

use crate::channel::Message;
use crate::host::background;

/// Wake-ups closer than this start the naps.
const BUSY_GAP: Duration = Duration::from_micros(500);
/// The shortest that tokio's timer can do.
const NAP: Duration = Duration::from_millis(1);
/// So much ends a nap, so that the reader finds the data still in the cache.
const URGENT_BYTES: usize = 256 << 10;

/// Carries consecutive messages to one subscription. An empty batch ends the subscription.
pub(super) type Sender = mpsc::UnboundedSender<Vec<Message>>;

#[derive(Default)]
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    /// Held while forwarding, which keeps batches in order without keeping producers out.
    forwarding: Mutex<()>,
    wake: Notify,
}

#[derive(Default)]
struct Mail {
    batches: Vec<(Sender, Vec<Message>)>,
    bytes: usize,
    napping: bool,
    /// There is no listener any more, so producers forward for themselves.
    closed: bool,
}

/// Closes the inbox when the listener ends, or its runtime drops it.
struct Listener(Arc<Inbox>);

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Listener {
    async fn run(self) {
        let inbox = &self.0;
        let mut last_wake: Option<Instant> = None;
        while !inbox.mail.lock().closed {
            inbox.wake.notified().await;
            let busy = last_wake.is_some_and(|last| last.elapsed() < BUSY_GAP);
            while inbox.forward(busy) {
                select(pin!(inbox.wake.notified()), pin!(background::sleep(NAP))).await;
            }
            last_wake = Some(Instant::now());
        }
    }
}

impl Inbox {
    /// An inbox whose listener runs on `runtime` until [`close`](Self::close).
    pub(super) fn listen(runtime: &Handle) -> Arc<Self> {
        let inbox = Arc::<Self>::default();
        runtime.spawn(Listener(inbox.clone()).run());
        inbox
    }

    pub(super) fn post(&self, to: &Sender, message: Message, bytes: usize) {
        let mut mail = self.mail.lock();
        let first = mail.batches.is_empty();
        match mail.batches.last_mut() {
            Some((last, batch)) if last.same_channel(to) => batch.push(message),
            _ => mail.batches.push((to.clone(), vec![message])),
        }
        let urgent = mail.bytes < URGENT_BYTES && mail.bytes + bytes >= URGENT_BYTES;
        mail.bytes += bytes;
        let wake = if mail.napping { urgent } else { first };
        let closed = mail.closed;
        drop(mail);
        if closed {
            self.forward(false);
        } else if wake {
            self.wake.notify_one();
        }
    }

    /// Ends the listener's nap, because no more is coming for now.
    pub(super) fn flush(&self) {
        let mail = self.mail.lock();
        let wake = mail.napping && !mail.batches.is_empty();
        drop(mail);
        if wake {
            self.wake.notify_one();
        }
    }

    /// Forwards all that was posted. Says whether the listener, being `busy`, is now to nap.
    fn forward(&self, busy: bool) -> bool {
        let _order = self.forwarding.lock();
        let mut mail = self.mail.lock();
        let batches = std::mem::take(&mut mail.batches);
        let napping = busy && !batches.is_empty();
        mail.bytes = 0;
        mail.napping = napping;
        drop(mail);
        for (sender, batch) in batches {
            // A subscription that has gone has counted its messages as discarded.
            let _ = sender.send(batch);
        }
        napping
    }

    /// Forwards all that was posted, and ends the listener.
    pub(super) fn close(&self) {
        self.mail.lock().closed = true;
        self.forward(false);
        self.wake.notify_one();
    }
}
