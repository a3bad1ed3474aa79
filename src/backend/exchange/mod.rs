//! How the replicas of a launch exchange pieces of their memory, which is all that a collective is.

mod boards;
pub(super) mod meetings;
pub(super) mod partners;

pub(crate) use partners::{Linkage, Partners};

use super::Backend;

/// The partners of each replica of a launch whose `devices` are all in this process.
pub(crate) fn connect(
    backend: &dyn Backend,
    linkage: Linkage,
    devices: usize,
) -> Vec<Box<dyn Partners>> {
    match backend.carrier() {
        Some(carrier) => meetings::connect(linkage, devices, carrier),
        None => boards::connect(linkage, devices),
    }
}
