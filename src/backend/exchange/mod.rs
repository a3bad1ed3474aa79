//! How the replicas of a launch exchange pieces of their memory, which is all that a collective is.

mod partners;
mod boards;
pub(super) mod meetings;

pub(crate) use partners::{Linkage, Partners, party_leaders, absent};
use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Backend, Run};
use crate::channel::Resolver;
use crate::compile::plan::{Exchange, Plan};
use crate::error::{Error, Result, err};
use crate::memory::Staging;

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

