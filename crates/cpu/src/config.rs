//! The settings of this back end.

use serde::Deserialize;

/// The widest vector instructions that CPU kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Simd {
    /// The best that the processor has.
    Auto,
    /// AVX-512, on x86-64.
    Avx512,
    /// AVX2 and FMA, on x86-64.
    Avx2,
    /// NEON, on AArch64.
    Neon,
    /// Only what every processor of the target has.
    Portable,
}

/// Settings of the CPU back end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CpuConfig {
    /// The widest vector instructions to use.
    pub simd: Simd,
    /// Whether executions that reach the same product with the same weights do it together.
    pub batch_products: bool,
    /// Whether 3 × 3 convolutions may use Winograd's algorithm, which is faster and less accurate.
    pub winograd: bool,
    /// Whether kernels become machine code. Otherwise they are interpreted, with the same results.
    pub machine_code: bool,
}
