//! From plans and loop nests to functions of the [`machine`](super::machine).

mod bases;
mod bytes;
mod loops;
mod memory;
mod parts;
mod point;
mod reduction;
mod rows;
mod scalar;
mod schedule;
mod steps;

pub(super) use bases::Bases;
pub(super) use loops::{function_of, function_of_rows};
pub(super) use parts::in_parts;
pub(super) use schedule::Scheduled;
pub(super) use steps::function_of_steps;
