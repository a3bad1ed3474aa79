//! Groups of processes, under a real `mpirun`. Each test runs itself again in every rank.

#[macro_use]
mod ranks;

mod collectives;
mod command;
mod faults;
mod messages;
#[allow(dead_code)]
#[path = "../runtime/programs.rs"]
mod programs;
#[allow(dead_code)]
#[path = "../cli/sandbox.rs"]
mod sandbox;
#[allow(dead_code, unused_macros)]
#[path = "../runtime/support.rs"]
mod support;
