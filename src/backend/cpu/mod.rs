//! The CPU back end.

mod address;
mod attention;
mod batch;
mod choice;
mod code;
mod context;
mod convolution;
mod copy;
mod device;
mod fft;
mod generate;
mod generated;
mod isa;
mod linalg;
mod machine;
mod matrix;
mod product;
mod quantised;
mod reference;
mod scratch;
mod sort;

use std::sync::Arc;

use super::Code;
use crate::compile::plan::Plan;
use crate::config::CpuConfig;
use crate::error::Result;
use crate::pool::Pool;
pub(super) use device::CpuBackend;
use isa::Level;

/// Prepares a plan's kernels for this processor.
pub(crate) fn compile(plan: &Arc<Plan>, config: &CpuConfig, pool: &Pool) -> Result<Arc<dyn Code>> {
    Ok(Arc::new(code::CpuCode::new(plan, Level::detect(config.simd)?, config, pool)?))
}

/// The name of the instruction set that `config` selects. Fails if the processor lacks it.
pub(crate) fn instruction_set(config: &CpuConfig) -> Result<&'static str> {
    Level::detect(config.simd).map(Level::name)
}
