//! The public API, and the scheduler behind it.
//!
//! A [`Call`] checks its arguments and becomes a launch. A tiny one runs at once; any other becomes
//! a job on the compute pool, which waits for its inputs, for admission and for memory, and then
//! walks the plan's steps once for each device.

mod admission;
mod argument;
mod binding;
mod buffer;
mod cache;
mod call;
mod checkpoint;
mod client;
mod compilation;
mod compiled;
mod demand;
mod device;
mod exchange;
mod executable;
mod execution;
mod finishing;
mod frame;
mod group;
mod job;
mod launch;
mod matching;
mod meeting;
mod profile;
mod program;
mod quantising;
mod receiver;
mod replica;
mod setup;
mod signature;
mod state;
mod statistics;
mod streaming;
mod supply;

pub use admission::{Priority, Slot};
pub use argument::{Argument, ArgumentKey};
pub use buffer::Buffer;
pub use call::{Call, ExecuteOptions, TryLaunchError};
pub use checkpoint::Checkpoint;
pub use client::Client;
pub use compilation::{Compilation, Stage};
pub use compiled::{Consumer, MemoryUsage};
pub use device::Device;
pub use executable::{Executable, LogicalId};
pub use execution::{Execution, ShardedExecution};
pub use group::GroupId;
pub use profile::{Profile, ProfileEvent, StepProfile};
pub(crate) use program::HostParts;
pub use program::{Fingerprint, Program};
pub use receiver::OutfeedReceiver;
pub use setup::ClientBuilder;
pub use signature::Parameter;
pub use statistics::{
    BufferInfo, CacheStatistics, DeviceStatistics, ExecutableInfo, ExecutionStatistics,
    ShutdownReport, Statistics,
};
pub use streaming::Streaming;
