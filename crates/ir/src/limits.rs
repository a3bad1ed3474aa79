//! Bounds on programs.

use serde::Deserialize;

use crate::settings::size;

/// Bounds on the programs that a client accepts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The longest program text.
    #[serde(deserialize_with = "size")]
    pub program_bytes: usize,
    /// The deepest nesting of regions, attributes and calls.
    pub nesting_depth: usize,
    /// The most dimensions of a tensor.
    pub rank: usize,
    /// The most ops that inlining may expand a program to.
    pub ops: usize,
    /// The largest constant that folding may make.
    #[serde(deserialize_with = "size")]
    pub folded_constant_bytes: usize,
}
