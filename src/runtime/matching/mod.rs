//! Which tensor of a checkpoint each argument takes.

pub(super) mod checkpoint;
pub(super) mod keys;
pub(super) mod leftovers;
pub(super) mod listing;
mod matcher;
mod prefixes;
