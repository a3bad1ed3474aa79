//! Snapshots of what a client is doing.

use std::panic::Location;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::channel::OutfeedStatistics;
use crate::error::{ErrorKind, Result};
use crate::host::{GarbageStatistics, Traceback};
use crate::memory::MemoryStatistics;
use crate::runtime::program::fingerprint::Fingerprint;
use crate::tensor::Shape;

/// A client's figures at one moment, from [`Client::statistics`](crate::Client::statistics).
///
/// ```
/// # use hlostream::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let client = Client::new(Config::default())?;
/// let buffer = client.default_device().upload(vec![0u8; 1024]).await?;
/// let memory = client.statistics().devices[0].memory.unwrap();
/// assert_eq!(memory.live_bytes, 1024);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Statistics {
    /// Launches so far.
    pub executions: ExecutionStatistics,
    /// Each device's work and memory.
    pub devices: Vec<DeviceStatistics>,
    /// The client's own outfeed receiver.
    pub outfeed: OutfeedStatistics,
    /// The cache of compiled programs.
    pub compile_cache: CacheStatistics,
    /// Host objects.
    pub garbage: GarbageStatistics,
}

/// Counts of a client's launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutionStatistics {
    /// Launched and not yet ended.
    pub in_flight: u64,
    /// Ended well.
    pub succeeded: u64,
    /// Of those, the ones that ran inside `launch`.
    pub inline: u64,
    /// Cancelled, or stopped by a deadline.
    pub cancelled: u64,
    /// Ended with any other error.
    pub failed: u64,
    /// Refused because a device was overloaded.
    pub overloaded: u64,
    /// Buffers whose memory became a result.
    pub donations: u64,
    /// Buffers that could have been donated, and were copied because something else could read them.
    pub donation_copies: u64,
    /// Matrix products that were done together with another execution's. They are counted when the
    /// execution that did them ends.
    pub batched_products: u64,
}

/// One device's work and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceStatistics {
    /// Executions that have been admitted, parked ones included.
    pub running: usize,
    /// Executions that wait for inputs or admission, and reserved slots.
    pub queued: usize,
    /// The allocator's figures, if it keeps any.
    pub memory: Option<MemoryStatistics>,
}

/// Figures for the cache of compiled programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStatistics {
    /// Programs and specialisations that are kept.
    pub entries: usize,
    /// What they take.
    pub bytes: usize,
    /// Requests that found their program compiled, or being compiled.
    pub hits: u64,
    /// Requests that started a compile.
    pub compiles: u64,
    /// Entries dropped to keep within the bounds.
    pub evictions: u64,
}

/// A live buffer, from [`Client::live_buffers`](crate::Client::live_buffers).
///
/// ```
/// # use hlostream::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let client = Client::new(Config::default())?;
/// let forgotten = client.default_device().upload(vec![0u8; 1024]).await?;
/// for buffer in client.live_buffers() {
///     println!("{} bytes from {}", buffer.shape.size_bytes(), buffer.origin);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferInfo {
    /// The ordinal of its device.
    pub device: usize,
    /// Its shape, which gives its size.
    pub shape: Shape,
    /// The upload or launch that made it.
    pub origin: &'static Location<'static>,
}

/// A live executable, from [`Client::live_executables`](crate::Client::live_executables).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExecutableInfo {
    /// The program's name.
    pub name: String,
    /// Its fingerprint.
    pub fingerprint: Fingerprint,
    /// Its code and constants, or its text if its shapes are symbolic.
    pub size_bytes: usize,
    /// Where it was created.
    pub origin: Traceback,
}

/// What a shutdown gave up on when its deadline came. All zero if it finished in time.
///
/// ```
/// # use hlostream::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let client = Client::new(Config::default())?;
/// let report = client.shutdown_timeout(std::time::Duration::from_secs(10)).await;
/// assert_eq!((report.cancelled_executions, report.discarded_messages), (0, 0));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Executions that were cancelled.
    pub cancelled_executions: u64,
    /// Outfeed messages that no reader had taken.
    pub discarded_messages: u64,
    /// The bytes of those messages.
    pub discarded_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn increment(&self) {
        self.add(1);
    }

    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub inline: Counter,
    pub overloaded: Counter,
    pub donations: Counter,
    pub donation_copies: Counter,
    pub batched_products: Counter,
    pooled: Counter,
    cancelled: Counter,
    failed: Counter,
}

impl Counters {
    /// Counts the end of a launch, unless it succeeded inline.
    pub(crate) fn count(&self, outcome: &Result<()>) {
        match outcome.as_ref().map_err(|error| error.kind()) {
            Ok(()) => self.pooled.increment(),
            Err(ErrorKind::Cancelled | ErrorKind::DeadlineExceeded) => self.cancelled.increment(),
            Err(_) => self.failed.increment(),
        }
    }

    pub(crate) fn snapshot(&self, in_flight: usize) -> ExecutionStatistics {
        let inline = self.inline.get();
        ExecutionStatistics {
            in_flight: in_flight as u64,
            succeeded: self.pooled.get() + inline,
            inline,
            cancelled: self.cancelled.get(),
            failed: self.failed.get(),
            overloaded: self.overloaded.get(),
            donations: self.donations.get(),
            donation_copies: self.donation_copies.get(),
            batched_products: self.batched_products.get(),
        }
    }
}
