//! From a call to an execution, on the caller's thread and without waiting.
//!
//! A `call` is put together, and one of the methods in `launch` has it checked by `submit`. It then
//! runs `inline`, or goes to `queue` for the compute pool. Either way it gives an `execution`.

mod arguments;
pub(super) mod call;
mod carrying;
pub(super) mod execution;
mod inline;
pub(super) mod launch;
mod queue;
mod slots;
pub(super) mod streaming;
mod submit;
