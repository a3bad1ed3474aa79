//! A small instruction set of vectors, and the two ways to run it: as machine code, or interpreted.
//!
//! Every number lives in a lane of a vector, 32 or 64 bits wide. A scalar is a vector whose lanes
//! are all equal, so there is one set of arithmetic, not two. Addresses and loop counters have
//! registers of their own. Each instruction's result is defined exactly, which is why machine code
//! and the interpreter give the same bits.

#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", unix)))]
mod allocate;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", unix)))]
mod assemble;
mod builder;
mod callout;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", unix)))]
mod coalesce;
#[cfg(target_arch = "x86_64")]
mod constants;
mod executable;
mod function;
mod interleave;
mod interpret;
mod lanes;
mod lifetimes;
mod mapping;
mod native;
#[cfg(all(target_arch = "aarch64", unix))]
mod neon;
mod promote;
mod target;
mod types;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(super) use builder::{FunctionBuilder, Memory, Width};
pub(super) use executable::{LinkedCode, Linker, Locals};
pub(super) use function::{
    ByteOp, Condition, EntryPoint, Label, MachineValue, Rounding, RunParameter, Storage,
    StoreExtent,
};
pub(super) use lanes::{LaneKind, Lanes, Vectors};
pub(super) use target::CodeTarget;
