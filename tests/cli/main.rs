//! The `hlostream` binary, driven as a user would.

mod checkpoints;
mod inputs;
#[cfg(unix)]
mod output;
mod programs;
mod reports;
mod run;
mod sandbox;
#[cfg(unix)]
mod sink;
mod stopping;
