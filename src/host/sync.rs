//! The primitives of the hand-written protocols. Unit tests get stand-ins that a model checker can
//! interleave.

#[cfg(not(test))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic::AtomicUsize,
    tokio::sync::{Notify, SetOnce},
};

#[cfg(test)]
pub(crate) use hlostream_model::{AtomicUsize, Mutex, MutexGuard, Notify, SetOnce};
