//! Managed references to host objects.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::garbage::Garbage;
use super::{GarbageStatistics, HostLock, MutexLock, background};
use crate::config::GarbageConfig;
use crate::error::{Result, err};
use crate::tensor::{Literal, Shape};

static GLOBAL: OnceLock<ReferenceManager> = OnceLock::new();

/// Keeps a host's objects alive for the runtime, and destroys them under the host's lock.
///
/// A dedicated task collects when the thresholds of [`GarbageConfig`] are reached. Clones share
/// one queue, and the task lasts as long as any clone or managed reference.
///
/// ```
/// use hlostream::ReferenceManager;
///
/// let references = ReferenceManager::global();
/// let object = references.manage(String::from("owned by the host"));
/// drop(object); // From any thread: this only queues it.
/// references.collect_garbage();
/// assert_eq!(references.statistics().destroyed, 1);
/// ```
#[derive(Clone)]
pub struct ReferenceManager(Arc<ManagerState>);

/// Ends the garbage task, after a last collection, when dropped.
struct ManagerState {
    garbage: Arc<Garbage>,
    /// Held by the one callback whose thread waits for the host lock. The rest wait as futures.
    lock_waiter: Arc<tokio::sync::Mutex<()>>,
}

impl ReferenceManager {
    /// A manager for the objects that `lock` guards. It starts its garbage task.
    pub fn new(lock: Arc<dyn HostLock>, config: GarbageConfig) -> Self {
        let garbage = Arc::new(Garbage::new(lock, config));
        background::spawn(garbage.clone().run());
        Self(Arc::new(ManagerState { garbage, lock_waiter: Arc::default() }))
    }

    /// The manager for objects that belong to no client. Unless [`set_global`](Self::set_global)
    /// came first, it has a mutex of its own.
    pub fn global() -> &'static Self {
        GLOBAL.get_or_init(|| Self::new(Arc::new(MutexLock::default()), GarbageConfig::default()))
    }

    /// Makes this the global manager. Fails if there already is one.
    pub fn set_global(self) -> Result<()> {
        GLOBAL.set(self).map_err(|_| err!(InvalidArgument, "the global manager is already in use"))
    }

    /// The lock under which this manager destroys objects.
    pub fn host_lock(&self) -> &Arc<dyn HostLock> {
        &self.garbage().lock
    }

    /// Takes over `object`, to be destroyed under the host lock once every reference is dropped.
    pub fn manage<T: Send + 'static>(&self, object: T) -> Managed<T> {
        self.manage_sized(object, 0)
    }

    /// Like [`manage`](Self::manage), for an object whose bytes count toward the byte threshold.
    pub fn manage_sized<T: Send + 'static>(&self, object: T, size_bytes: usize) -> Managed<T> {
        Managed(Arc::new(ManagedObject { object: Some(object), size_bytes, manager: self.clone() }))
    }

    /// Takes over many objects under one reference.
    pub fn manage_all<T: Send + 'static>(
        &self,
        objects: impl IntoIterator<Item = T>,
    ) -> Managed<Vec<T>> {
        self.manage(objects.into_iter().collect())
    }

    /// Queues objects, such as the frames of a host's traceback, to be destroyed. It never blocks.
    pub fn add_garbage<T: Send + 'static>(&self, objects: impl IntoIterator<Item = T>) {
        objects.into_iter().for_each(|object| self.garbage().add(Box::new(object), 0));
    }

    /// Destroys all garbage now, on this thread. It blocks for the host lock, which the caller may
    /// already hold.
    pub fn collect_garbage(&self) {
        self.garbage().collect();
    }

    /// Calls [`collect_garbage`](Self::collect_garbage) if a threshold has been reached, and says
    /// whether it did. Otherwise it costs a few nanoseconds.
    pub fn maybe_collect_garbage(&self) -> bool {
        self.garbage().collect_if_due()
    }

    /// The figures so far.
    pub fn statistics(&self) -> GarbageStatistics {
        self.garbage().statistics()
    }

    /// Runs `work` under the host lock, on a thread that may block. Dropping the future before the
    /// lock is had calls it off.
    pub(crate) async fn run_locked<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut entry = Some((self.0.lock_waiter.clone().lock_owned().await, work));
        let lock = self.host_lock().clone();
        let wanted = Arc::new(());
        let still_wanted = Arc::downgrade(&wanted);
        background::offload_callback(move || {
            let mut outcome = None;
            lock.with_lock(&mut || {
                if let Some((lock_waiter, work)) = entry.take() {
                    drop(lock_waiter);
                    outcome = (still_wanted.strong_count() > 0).then(work);
                }
            })?;
            outcome
                .ok_or_else(|| err!(Internal, "`HostLock::with_lock` did not call its argument"))?
        })
        .await
    }

    fn garbage(&self) -> &Garbage {
        &self.0.garbage
    }
}

impl fmt::Debug for ReferenceManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReferenceManager").field(&self.statistics()).finish()
    }
}

impl Drop for ManagerState {
    fn drop(&mut self) {
        self.garbage.close();
    }
}

/// A shared reference to a host object, from [`ReferenceManager::manage`].
///
/// Dropping the last clone, on any thread, only queues the object for the garbage task.
///
/// ```
/// # use hlostream::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let client = Client::new(Config::default())?;
/// let pixels = client.references().manage(vec![7u8; 4096]);
/// let tensor = pixels.to_literal(Shape::new(ElementType::U8, [64, 64]))?;
/// let upload = client.default_device().upload(tensor);
/// drop(pixels); // The transfer keeps the object alive.
/// upload.await?;
/// # Ok(()) }
/// ```
pub struct Managed<T: Send + 'static>(Arc<ManagedObject<T>>);

struct ManagedObject<T: Send + 'static> {
    object: Option<T>,
    size_bytes: usize,
    manager: ReferenceManager,
}

impl<T: Send> ManagedObject<T> {
    fn object(&self) -> &T {
        self.object.as_ref().expect("the object stays until the drop")
    }
}

impl<T: Send> Drop for ManagedObject<T> {
    fn drop(&mut self) {
        self.manager.garbage().add(Box::new(self.object.take()), self.size_bytes);
    }
}

impl<T: Send + AsRef<[u8]>> AsRef<[u8]> for ManagedObject<T> {
    fn as_ref(&self) -> &[u8] {
        self.object().as_ref()
    }
}

impl<T: Send + Sync + AsRef<[u8]>> Managed<T> {
    /// A tensor that reads the object's bytes in place, unless they are misaligned. The object
    /// lives as long as the tensor, and any transfer of it.
    ///
    /// Fails if the shape calls for another number of bytes.
    pub fn to_literal(&self, shape: Shape) -> Result<Literal> {
        Literal::from_owner(shape, self.0.clone())
    }
}

impl<T: Send> Clone for Managed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send> Deref for Managed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.object()
    }
}

impl<T: Send> fmt::Debug for Managed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Managed<{}>", std::any::type_name::<T>())
    }
}
