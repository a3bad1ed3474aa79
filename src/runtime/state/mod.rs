//! What a client's handles and its running work share.

pub(super) mod admission;
pub(super) mod cache;
pub(super) mod client_state;
pub(super) mod demand;
pub(super) mod statistics;
pub(super) mod supply;
