//! What the compiler is told of this back end.

use hlostream_compile::Target;
use hlostream_ir::Special;
use hlostream_ir::tensor::ElementType;

use crate::instruction::multiplies_halves;
use crate::isa::Level;

/// What holds on every processor.
pub static TARGET: Target = Target {
    fuses_attention: |_| true,
    multiplies_integers_as_floats: false,
    stores_narrow_products: false,
    convolves_pairs: &[ElementType::I16],
    has_vector_lanes: true,
    runs_forks: true,
    joins_epilogues: true,
    depthwise_features: Some(16),
    // A lane at a time, the loops of most take less time than their formulas would.
    special_functions: &[Special::Digamma, Special::Polygamma, Special::Zeta, Special::BesselI1e],
};

pub(crate) fn target_of(level: Level) -> Target {
    match multiplies_halves(level) {
        true => Target { convolves_pairs: &[ElementType::I16, ElementType::Bf16], ..TARGET },
        false => Target { ..TARGET },
    }
}
