//! What the compiler is told of this back end.

use hlostream_compile::Target;

pub static TARGET: Target = Target {
    fuses_attention: |_| true,
    multiplies_integers_as_floats: false,
    stores_narrow_products: false,
    depthwise_features: Some(16),
};
