//! What the compiler is told of this back end.

use hlostream_compile::Target;
use hlostream_ir::Attention;

pub(crate) static TARGET: Target = Target {
    fuses_attention: suits_a_gpu,
    multiplies_integers_as_floats: true,
    stores_narrow_products: true,
    convolves_pairs: &[],
    has_vector_lanes: false,
    runs_forks: false,
    joins_epilogues: false,
    depthwise_features: None,
    special_functions: &[],
};

/// A GPU's kernel reads the keys and values again for each query, and holds a query in the
/// registers of one warp. Beyond these sizes the library's products do better. It has no shaping
/// and no sinks.
fn suits_a_gpu(attention: &Attention) -> bool {
    const MOST_QUERIES: usize = 64;
    const MOST_FEATURES: usize = 512;
    let is_narrow = |view: usize| attention.views[view].dims.last() <= Some(&MOST_FEATURES);
    attention.shaping.is_none()
        && !attention.has_sinks
        && attention.queries_for_each_key() <= MOST_QUERIES
        && is_narrow(Attention::KEY)
        && is_narrow(Attention::VALUE)
}
