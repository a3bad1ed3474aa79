//! hlostream's threads: the compute [`Pool`], and the [`background`] ones for work that may block.

pub mod background;
mod compute;
pub mod fork;
mod job;
mod queue;
mod scope;
mod sync;
mod threads;
mod turn;

pub use compute::Pool;
pub use scope::{
    Task, check, checkpoint, current_task, on_behalf_of, on_compute_thread, with_workspace,
    workspace,
};
