//! The record of the primitives that own host objects.
//!
//! An [`OwnedObject`] is shared by whatever needs the object: the primitive's handles (or its phase, if it
//! is short-lived), and the builders, programs and executables that apply it. The last of them to go
//! releases it. None is dropped under the cleaner's lock, since that drop takes the lock.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::channel::{BoxError, HostCall};
use crate::error::Result;
use crate::host::{Managed, ReferenceManager};
use crate::tensor::{Literal, Shape};

const HISTORY_LENGTH: usize = 1024;

/// Records the [primitives](super::Primitive) that own host objects, and releases those objects to the
/// garbage task, which destroys them under the host lock. Clones share one record.
///
/// An object is released once nothing can use it: no handle of its primitive, and no builder,
/// program or executable that applies it. The handles of a primitive that was made
/// [during a phase](Self::enter) count only until the phase ends.
///
/// ```
/// use hlostream::ReferenceManager;
/// use hlostream::builder::{Cleaner, Phase};
///
/// let cleaner = Cleaner::new(ReferenceManager::global());
/// let constructing = cleaner.enter(Phase::Constructing);
/// let echo = cleaner.primitive(
///     "echo",
///     String::from("a host object"),
///     |_object, operands| Ok(operands.to_vec()),
///     |_object, call| Ok(call.arguments),
/// );
/// drop(constructing);
/// assert!(echo.is_released());
/// assert_eq!(cleaner.history()[0].name, "echo");
/// ```
#[derive(Clone)]
pub struct Cleaner {
    pub(super) references: ReferenceManager,
    record: Arc<Mutex<Record>>,
}

/// A part of making a graph, during which new primitives are short-lived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Its operations are being written.
    Constructing,
    /// It is being ended: its gradients are taken, say, and it is built.
    Finishing,
}

/// An entry in the [history](Cleaner::history) of a cleaner.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Release {
    /// The name of the primitive whose host object was released.
    pub name: String,
    /// The phase in which the primitive was made, if it was short-lived.
    pub phase: Option<Phase>,
}

/// Marks a [`Phase`] on this thread, until it is dropped.
#[must_use = "dropping the guard ends the phase"]
#[derive(Debug)]
pub struct PhaseGuard {
    cleaner: Cleaner,
    serial: u64,
    _this_thread: PhantomData<*const ()>,
}

#[derive(Default)]
struct Record {
    last_serial: u64,
    live: BTreeMap<u64, Weak<OwnedObject>>,
    phases: BTreeMap<u64, OpenPhase>,
    history: VecDeque<Release>,
}

struct OpenPhase {
    phase: Phase,
    thread: ThreadId,
    made: Vec<Arc<OwnedObject>>,
}

/// A host object together with the functions that use it.
pub(super) trait ObjectWithFunctions: Send + Sync {
    fn result_shapes(&self, operands: &[Shape]) -> Result<Vec<Shape>, BoxError>;
    fn run(&self, call: HostCall) -> Result<Vec<Literal>, BoxError>;
}

impl<T, R, F> ObjectWithFunctions for (T, R, F)
where
    T: Send + Sync,
    R: Fn(&T, &[Shape]) -> Result<Vec<Shape>, BoxError> + Send + Sync,
    F: Fn(&T, HostCall) -> Result<Vec<Literal>, BoxError> + Send + Sync,
{
    fn result_shapes(&self, operands: &[Shape]) -> Result<Vec<Shape>, BoxError> {
        self.1(&self.0, operands)
    }

    fn run(&self, call: HostCall) -> Result<Vec<Literal>, BoxError> {
        self.2(&self.0, call)
    }
}

pub(super) struct OwnedObject {
    serial: u64,
    entry: Release,
    record: Arc<Mutex<Record>>,
    body: Mutex<Option<Managed<Box<dyn ObjectWithFunctions>>>>,
}

impl OwnedObject {
    pub(super) fn body(
        this: &Weak<Self>,
    ) -> Result<Managed<Box<dyn ObjectWithFunctions>>, BoxError> {
        let body = this.upgrade().and_then(|owned| owned.body.lock().clone());
        body.ok_or_else(|| "the primitive's host object has been released".into())
    }

    pub(super) fn is_released(&self) -> bool {
        self.body.lock().is_none()
    }

    fn release(&self) -> bool {
        let Some(_body) = self.body.lock().take() else { return false };
        let mut record = self.record.lock();
        record.live.remove(&self.serial);
        if record.history.len() == HISTORY_LENGTH {
            record.history.pop_front();
        }
        record.history.push_back(self.entry.clone());
        true
    }
}

impl Drop for OwnedObject {
    fn drop(&mut self) {
        self.release();
    }
}

/// A primitive's hold on its host object.
#[derive(Clone)]
pub(super) enum ObjectHold {
    None,
    Kept(Arc<OwnedObject>),
    /// Its phase keeps it.
    ShortLived(Weak<OwnedObject>),
}

impl Record {
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}

impl Cleaner {
    /// A cleaner for objects that belong to the host of `references`, such as a
    /// [client's](crate::Client::references).
    pub fn new(references: &ReferenceManager) -> Self {
        Self { references: references.clone(), record: Arc::default() }
    }

    /// Releases an object now, if it is this cleaner's and has not been released.
    pub(super) fn release_own(&self, owned: &OwnedObject) -> bool {
        Arc::ptr_eq(&owned.record, &self.record) && owned.release()
    }

    pub(super) fn record(
        &self,
        name: &str,
        body: Box<dyn ObjectWithFunctions>,
    ) -> (Weak<OwnedObject>, ObjectHold) {
        let record = &mut *self.record.lock();
        let thread = thread::current().id();
        let serial = record.next_serial();
        let open = record.phases.values_mut().rfind(|open| open.thread == thread);
        let owned = Arc::new(OwnedObject {
            serial,
            entry: Release { name: name.to_owned(), phase: open.as_ref().map(|open| open.phase) },
            record: self.record.clone(),
            body: Mutex::new(Some(self.references.manage(body))),
        });
        let weak = Arc::downgrade(&owned);
        record.live.insert(serial, weak.clone());
        let Some(open) = open else { return (weak, ObjectHold::Kept(owned)) };
        open.made.push(owned);
        (weak.clone(), ObjectHold::ShortLived(weak))
    }

    /// Begins a phase on this thread. The primitives that the thread makes meanwhile are released
    /// when it ends, or else when the last builder, program or executable that applies them is
    /// gone. Where phases nest, a primitive belongs to the innermost.
    pub fn enter(&self, phase: Phase) -> PhaseGuard {
        let mut record = self.record.lock();
        let serial = record.next_serial();
        let thread = thread::current().id();
        record.phases.insert(serial, OpenPhase { phase, thread, made: Vec::new() });
        PhaseGuard { cleaner: self.clone(), serial, _this_thread: PhantomData }
    }

    /// [Releases](Self::release) every host object, and says how many there were.
    pub fn release_all(&self) -> usize {
        let live = std::mem::take(&mut self.record.lock().live);
        live.values().filter_map(Weak::upgrade).filter(|owned| owned.release()).count()
    }

    /// How many of its primitives still have their host objects.
    pub fn live_count(&self) -> usize {
        self.record.lock().live.len()
    }

    /// The last 1,024 releases, oldest first.
    pub fn history(&self) -> Vec<Release> {
        self.record.lock().history.iter().cloned().collect()
    }
}

impl Drop for PhaseGuard {
    fn drop(&mut self) {
        let ended = self.cleaner.record.lock().phases.remove(&self.serial);
        drop(ended);
    }
}

impl fmt::Debug for Cleaner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cleaner").field("live_count", &self.live_count()).finish_non_exhaustive()
    }
}
