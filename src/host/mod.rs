//! The process around the runtime: its lock and its objects.
//!
//! Lock order: the host lock comes first. No lock of this crate is held while taking it, or while
//! running a host object's destructor, so code under the host lock may call any API.

mod garbage;
mod lock;
mod references;
pub(crate) mod sync;
mod traceback;

pub use garbage::GarbageStatistics;
#[cfg(test)]
pub(crate) use hlostream_model as model;
pub(crate) use hlostream_pool::{background, fork};
pub(crate) use lock::block_on;
pub use lock::{HostLock, MutexLock};
pub use references::{Managed, ReferenceManager};
pub use traceback::Traceback;
