//! The processor and the settings that functions are built for.

use super::native;
use crate::isa::Level;

/// What functions are built for.
#[derive(Clone, Copy)]
pub(crate) struct CodeTarget {
    pub level: Level,
    pub vector_bytes: usize,
    /// Whether the processor has a fused multiply-add.
    pub fuses: bool,
    /// Whether functions may become machine code. Their results are the same either way.
    pub machine_code: bool,
}

impl CodeTarget {
    /// Code that is only ever interpreted has long vectors, to spread the cost of each instruction.
    const INTERPRETED_VECTOR_BYTES: usize = 256;

    pub(crate) fn new(level: Level, machine_code: bool) -> Self {
        Self {
            level,
            machine_code,
            vector_bytes: native::vector_bytes(level).unwrap_or(Self::INTERPRETED_VECTOR_BYTES),
            fuses: !matches!(level, Level::Portable(_)),
        }
    }
}
