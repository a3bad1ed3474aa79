//! The kinds of device.

use hlostream_ir::error::{Error, Result, err};
use serde::Deserialize;
use serde::de::value::{self, StrDeserializer};

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Platform {
    /// The host's processors.
    Cpu,
    /// NVIDIA GPUs.
    Cuda,
}

impl std::fmt::Display for Platform {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

impl std::str::FromStr for Platform {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::deserialize(StrDeserializer::<value::Error>::new(name))
            .map_err(|error| err!(InvalidConfig, "backend: {error}"))
    }
}
