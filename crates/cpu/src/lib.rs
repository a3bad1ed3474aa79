//! The CPU back end.

mod address;
mod attention;
mod batch;
mod choice;
mod code;
mod config;
mod context;
mod convolution;
mod copy;
mod device;
mod epilogue;
mod fft;
mod generate;
mod generated;
mod instruction;
mod isa;
mod jobs;
mod linalg;
mod machine;
mod matrix;
mod pages;
mod product;
mod quantised;
mod reference;
mod scratch;
mod sort;
mod strands;
mod target;

pub use config::{CpuConfig, Simd};
pub use device::CpuBackend;
pub use target::TARGET;
