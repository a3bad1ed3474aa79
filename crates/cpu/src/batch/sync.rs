//! The primitives of the hand-written protocols. Unit tests get stand-ins that a model checker can
//! interleave.

#[cfg(test)]
pub(super) use hlostream_model::{AtomicBool, AtomicUsize, Mutex};
#[cfg(not(test))]
pub(super) use {
    parking_lot::Mutex,
    std::sync::atomic::{AtomicBool, AtomicUsize},
};
