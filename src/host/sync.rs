//! The primitives of the hand-written protocols. Unit tests get stand-ins that a model checker can
//! interleave.

#[cfg(not(test))]
pub(crate) use {
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::hint::spin_loop,
    std::sync::atomic::{AtomicBool, AtomicUsize},
    tokio::sync::{Notify, SetOnce},
};

#[cfg(test)]
pub(crate) use super::model::{
    AtomicBool, AtomicUsize, Condvar, Mutex, MutexGuard, Notify, SetOnce, spin_loop,
};
