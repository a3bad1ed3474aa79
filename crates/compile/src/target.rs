//! All that the compiler knows of a back end.

use hlostream_ir::tensor::ElementType;
use hlostream_ir::{Attention, Special};

pub struct Target {
    /// Whether its attention kernel is the best way to do this attention.
    pub fuses_attention: fn(&Attention) -> bool,
    /// Whether a large product of integers is faster as one of floats, where that is exact.
    pub multiplies_integers_as_floats: bool,
    /// Whether a product or convolution of 16-bit floats can store its result in their type.
    pub stores_narrow_products: bool,
    /// The 16-bit types of input that its convolution kernel reads two features at a time.
    pub convolves_pairs: &'static [ElementType],
    /// Whether it puts an axis of a nest across the lanes of vectors, so that a short one wastes them.
    pub has_vector_lanes: bool,
    /// Whether it runs the strands of a [fork](crate::plan::Step::Fork) at once.
    pub runs_forks: bool,
    /// Whether a product or a convolution should wait for the small steps before the nest that reads
    /// it, so that the two are neighbours.
    pub joins_epilogues: bool,
    /// Its convolution kernel suits a depthwise one that has a multiple of this many features.
    pub depthwise_features: Option<usize>,
    /// The special functions of `f32` and `f64` that it has besides `lgamma`.
    pub special_functions: &'static [Special],
}

#[cfg(test)]
impl Target {
    /// One that has nothing of its own.
    pub(crate) const BARE: Self = Self {
        fuses_attention: |_| false,
        multiplies_integers_as_floats: false,
        stores_narrow_products: false,
        convolves_pairs: &[],
        has_vector_lanes: false,
        runs_forks: false,
        joins_epilogues: false,
        depthwise_features: None,
        special_functions: &[],
    };
}
