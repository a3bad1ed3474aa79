//! The settings of this back end.

use std::path::PathBuf;

use hlostream_ir::settings::{path_or_auto, size};
use serde::Deserialize;

/// Settings of the CUDA back end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CudaConfig {
    /// Whether products of `f32` may round their operands to TF32, to use tensor cores.
    pub tf32: bool,
    /// Whether straight runs of kernels are replayed as CUDA graphs.
    pub graphs: bool,
    /// Whether loops repeat on the device where they can. Otherwise the host drives each turn.
    pub device_loops: bool,
    /// Whether collectives within a process use NCCL if it is installed, rather than peer copies.
    pub nccl: bool,
    /// Where compiled kernels are kept. `None` is `$HLOSTREAM_CACHE_DIR`, or else `hlostream` in
    /// the user's cache folder.
    #[serde(deserialize_with = "path_or_auto")]
    pub cache_dir: Option<PathBuf>,
    /// The most that they may take there. Zero turns the cache off.
    #[serde(deserialize_with = "size")]
    pub cache_bytes: usize,
}
