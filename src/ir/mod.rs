//! The intermediate representation at which front ends and the compiler meet.
//!
//! It is a compact core of StableHLO: shapes are static, calls are inlined, tuples are flattened
//! and tokens are gone, because ops with effects simply keep their program order.

mod attention;
mod callee;
pub(crate) mod eval;
mod failure;
mod function;
mod graph;
mod graph_builder;
mod infer;
pub(crate) mod linalg;
pub(crate) mod lower;
mod op;
mod print;

pub(crate) use attention::{Attention, Strided};
pub(crate) use callee::Callee;
pub use callee::{CallAttribute, HostTarget};
pub(crate) use failure::{REQUIRE_TARGET, failure};
pub(crate) use function::*;
pub(crate) use graph::{Block, Graph, Module, Node, NodeId, Origin, ValueId, ValueIds};
pub(crate) use graph_builder::GraphBuilder;
pub(crate) use op::*;
