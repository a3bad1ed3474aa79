//! The program for one reply: a loop that reads the prompt, and a loop that emits tokens.
//!
//! Both loops meet the host, so `Execution::finish_early` ends whichever is running, and the results
//! still describe the cache.
//!
//! | Arguments, beside the weights and the sampler's | Meaning |
//! |---|---|
//! | `keys.N`, `values.N` | Each layer's cache, donated |
//! | `cached` | How many tokens of the prompt are in it already |
//! | `last_position`, `last_token` | Those of the prompt's last token |
//! | `max_tokens` | At least 1 |
//!
//! The rest of the prompt comes through infeed, as [`chunks`] cuts it. The results are the cache,
//! in the order of its arguments, and then how many positions it holds.

use anyhow::Result;
use hlostream::ElementType::{F32, I32};
use hlostream::builder::{Builder, BuiltProgram, Tree, Value};
use hlostream::{Literal, Shape, TensorFile};

use super::architecture::Architecture;
use super::network::{LayerCache, Network};
use super::sampling::Sampler;
use super::weights::Weights;

/// Prompt tokens that share one pass over the weights. More would slow short messages down.
const CHUNK_TOKENS: usize = 64;

/// The state of the loop that emits tokens.
struct Decoding {
    goes_on: Value,
    /// The token to read next, and its position.
    token: Value,
    position: Value,
    /// How often each token has been emitted.
    counts: Value,
    cache: Vec<LayerCache>,
}

impl Tree for Decoding {
    fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self {
        Self {
            goes_on: f(&self.goes_on),
            token: f(&self.token),
            position: f(&self.position),
            counts: f(&self.counts),
            cache: self.cache.map_values(f),
        }
    }
}

pub fn build(
    sizes: &Architecture,
    checkpoint: &TensorFile,
    context: usize,
    end_tokens: &[u32],
) -> Result<BuiltProgram> {
    let builder = Builder::new("reply");
    let weights = Weights::declare(&builder, sizes, checkpoint)?;
    let network = Network { sizes, weights, context };
    let sampler = Sampler::declare(&builder, sizes.vocabulary);
    let cache = declare_cache(&builder, sizes, context);
    let [cached, last_position, last_token, max_tokens] =
        ["cached", "last_position", "last_token", "max_tokens"]
            .map(|name| builder.parameter(name, I32, []));

    // Padding leaves junk in the cache, but each position is overwritten before it is visible.
    let chunk_tokens = CHUNK_TOKENS.min(context);
    let has_unread = |(cached, _): (Value, _)| cached.lt(&last_position);
    let (cached, cache) = builder.while_loop((cached, cache), has_unread, |(_, cache)| {
        let chunk = builder.infeed(&[Shape::new(I32, [chunk_tokens]), Shape::scalar(I32)]);
        let tokens = &chunk[0];
        let start = &chunk[1];
        let (_, cache) = network.read(tokens, start, &cache);
        ((start + chunk_tokens).minimum(&last_position), cache)
    });

    let end_position = &last_position + max_tokens;
    let end_tokens = builder.constant(end_tokens.to_vec()).astype(I32);
    let first = Decoding {
        goes_on: cached.eq(&last_position),
        token: last_token,
        position: cached,
        counts: builder.zeros(F32, [sizes.vocabulary]),
        cache,
    };
    let emit_next = |Decoding { token, position, counts, cache, .. }| {
        let (hidden, cache) = network.read(&token.flatten(), &position, &cache);
        let token = sampler.choose(&network.logits(&hidden), &counts, &position);
        builder.outfeed(0, &token);
        let position = position + 1;
        let goes_on = position.lt(&end_position) & token.ne(&end_tokens).all(0);
        Decoding { goes_on, position, counts: counts.add_at(&token, 1), token, cache }
    };
    let last = builder.while_loop(first, |state| state.goes_on, emit_next);
    Ok(builder.build(&(last.cache, last.position))?)
}

/// The names of one layer's cache among the arguments.
pub fn cache_names(layer: usize) -> [String; 2] {
    [format!("keys.{layer}"), format!("values.{layer}")]
}

pub fn cache_dims(sizes: &Architecture, context: usize) -> [usize; 3] {
    [sizes.key_value_heads, context, sizes.head_width]
}

fn declare_cache(builder: &Builder, sizes: &Architecture, context: usize) -> Vec<LayerCache> {
    let donated = |name: String| {
        let parameter = builder.parameter(&name, F32, cache_dims(sizes, context));
        builder.donate(&parameter);
        parameter
    };
    let layer = |layer| {
        let [keys, values] = cache_names(layer).map(donated);
        LayerCache { keys, values }
    };
    (0..sizes.layers).map(layer).collect()
}

/// The infeed that reads `tokens` from position `cached` on: each chunk, and where it starts.
pub fn chunks(tokens: &[u32], cached: usize, context: usize) -> Vec<[Literal; 2]> {
    let chunk_tokens = CHUNK_TOKENS.min(context);
    let chunk = |start: usize| {
        // A chunk that would overhang the end of the context reads some tokens again instead.
        let start = start.min(context - chunk_tokens);
        let padded = tokens[start..].iter().map(|&token| token as i32).chain(std::iter::repeat(0));
        [Vec::from_iter(padded.take(chunk_tokens)).into(), (start as i32).into()]
    };
    (cached..tokens.len()).step_by(chunk_tokens).map(chunk).collect()
}
