//! The transformer. It computes in `f32`, whatever the type of the weights.

use hlostream::ElementType::{F32, I32};
use hlostream::builder::{Axes, Tree, Value};

use super::architecture::Architecture;
use super::weights::{Layer, Linear, Weights};

/// What one layer remembers of earlier tokens. Both are `[head, position, feature]`.
pub struct LayerCache {
    pub keys: Value,
    pub values: Value,
}

impl Tree for LayerCache {
    fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self {
        Self { keys: f(&self.keys), values: f(&self.values) }
    }
}

/// Where a run of tokens lies in the context, in the forms that every layer needs.
struct Place {
    start: Value,
    /// Of each token's rotary angles: `[token, 1, pair]`.
    cosines: Value,
    sines: Value,
    /// Which positions each token attends to: `[token, position]`.
    visible: Value,
}

pub struct Network<'a> {
    pub sizes: &'a Architecture,
    pub weights: Weights,
    pub context: usize,
}

impl Network<'_> {
    /// Reads a vector of tokens whose first is at position `start`. Gives their hidden states, and
    /// the cache with them in it.
    pub fn read(
        &self,
        tokens: &Value,
        start: &Value,
        cache: &[LayerCache],
    ) -> (Value, Vec<LayerCache>) {
        let place = self.place(start, tokens.dim(0));
        let mut hidden = self.weights.input_embedding.take(tokens, 0).astype(F32);
        let mut updated = Vec::new();
        for (layer, cache) in self.weights.layers.iter().zip(cache) {
            let (attended, cache) = self.attend(layer, &hidden, &place, cache);
            hidden = hidden + attended;
            hidden = &hidden + self.feed_forward(layer, &hidden);
            updated.push(cache);
        }
        (hidden, updated)
    }

    /// The score of each token as the one that follows the last of `hidden`.
    pub fn logits(&self, hidden: &Value) -> Value {
        let last = self.normalise(&hidden.at(-1..), &self.weights.final_norm);
        project(&last, &self.weights.output_embedding).flatten()
    }

    fn place(&self, start: &Value, tokens: usize) -> Place {
        let builder = start.builder();
        let positions = (start + builder.arange(I32, tokens)).expand_dims(1);
        let frequencies = builder.constant(self.sizes.rotary_frequencies.clone());
        let angles = (positions.astype(F32) * frequencies).expand_dims(1);
        Place {
            start: start.clone(),
            cosines: angles.cos(),
            sines: angles.sin(),
            visible: builder.arange(I32, self.context).le(positions),
        }
    }

    fn attend(
        &self,
        layer: &Layer,
        hidden: &Value,
        place: &Place,
        cache: &LayerCache,
    ) -> (Value, LayerCache) {
        let &Architecture { query_heads, key_value_heads, head_width, .. } = self.sizes;
        let tokens = hidden.dim(0);
        let input = self.normalise(hidden, &layer.attention_norm);
        let heads = |linear, count, norm: &Option<Value>| {
            let heads = project(&input, linear).reshape([tokens, count, head_width]);
            norm.as_ref().map_or(heads.clone(), |scale| self.normalise(&heads, scale))
        };
        let queries = rotate(&heads(&layer.query, query_heads, &layer.query_norm), place);
        let keys = rotate(&heads(&layer.key, key_value_heads, &layer.key_norm), place);
        let values = heads(&layer.value, key_value_heads, &None);
        let cache = LayerCache {
            keys: cache.keys.dynamic_update_slice(&place.start, keys.swap_axes(0, 1), 1),
            values: cache.values.dynamic_update_slice(&place.start, values.swap_axes(0, 1), 1),
        };

        // The queries are grouped by the head that they share, so the cache is read where it lies.
        let group = query_heads / key_value_heads;
        let queries = queries.swap_axes(0, 1).reshape([key_value_heads, group, tokens, head_width]);
        let scale = (head_width as f64).powf(-0.5);
        let scores = queries.dot_general(&cache.keys, [(3, 2)], [(0, 0)]) * scale;
        let attention = place.visible.select(scores, f32::NEG_INFINITY).softmax(-1);
        let attended = attention.dot_general(&cache.values, [(3, 1)], [(0, 0)]);
        let joined = attended.transpose([2, 0, 1, 3]).reshape([tokens, query_heads * head_width]);
        (project(&joined, &layer.attention_output), cache)
    }

    fn feed_forward(&self, layer: &Layer, hidden: &Value) -> Value {
        let input = self.normalise(hidden, &layer.feed_forward_norm);
        let gate = project(&input, &layer.gate);
        project(&(&gate * gate.sigmoid() * project(&input, &layer.up)), &layer.down)
    }

    /// Divides by the root mean square of the last axis.
    fn normalise(&self, x: &Value, scale: &Value) -> Value {
        let mean_square = x.square().mean(Axes::keep(-1));
        x * (mean_square + self.sizes.norm_epsilon).rsqrt() * scale.astype(F32)
    }
}

/// The product reads the matrix in its stored type: no `f32` copy is made.
fn project(x: &Value, linear: &Linear) -> Value {
    let product = x.dot_general(linear.matrix.astype(F32), [(-1, -1)], []);
    match &linear.bias {
        Some(bias) => product + bias.astype(F32),
        None => product,
    }
}

/// Turns `[token, head, feature]` by each token's angles. Each feature of the first half of a head
/// pairs with one of the second.
fn rotate(heads: &Value, place: &Place) -> Value {
    let half = heads.dim(-1) / 2;
    let first = heads.at((.., .., ..half));
    let second = heads.at((.., .., half..));
    let Place { cosines, sines, .. } = place;
    let turned = [&first * cosines - &second * sines, &second * cosines + &first * sines];
    heads.builder().concatenate(&turned, -1)
}
