//! Choosing the next token: the settings on the host, and the same as part of the program.

use std::collections::BTreeMap;

use hlostream::Call;
use hlostream::ElementType::{F32, U64};
use hlostream::builder::{Builder, Value};

/// Up to this temperature the likeliest token is taken. Dividing by less could overflow.
const GREEDY_TEMPERATURE: f32 = 1e-6;

/// The default always takes the likeliest token.
#[derive(Clone, Debug, Default)]
pub struct Sampling {
    pub temperature: f32,
    /// Only the likeliest tokens whose chances add up to this can be drawn.
    pub top_p: f32,
    pub seed: u64,
    /// Taken from a token's logit for each time that the reply has it.
    pub frequency_penalty: f32,
    /// Taken from the logit of each token that the reply has.
    pub presence_penalty: f32,
    /// Added to the logits of these tokens.
    pub logit_bias: BTreeMap<u32, f32>,
}

impl Sampling {
    /// Gives `call` the arguments that a [`Sampler`] declared.
    pub(super) fn pass_to<'a>(&self, call: Call<'a>, vocabulary: usize) -> Call<'a> {
        let bias = |token| self.logit_bias.get(&token).copied().unwrap_or(0.0);
        call.arg("temperature", self.temperature)
            .arg("top_p", self.top_p)
            .arg("seed", self.seed)
            .arg("frequency_penalty", self.frequency_penalty)
            .arg("presence_penalty", self.presence_penalty)
            .arg("logit_bias", Vec::from_iter((0..vocabulary as u32).map(bias)))
    }
}

/// The fields of [`Sampling`], as arguments of the program.
pub struct Sampler {
    temperature: Value,
    top_p: Value,
    seed: Value,
    frequency_penalty: Value,
    presence_penalty: Value,
    logit_bias: Value,
}

impl Sampler {
    pub fn declare(builder: &Builder, vocabulary: usize) -> Self {
        Self {
            temperature: builder.parameter("temperature", F32, []),
            top_p: builder.parameter("top_p", F32, []),
            seed: builder.parameter("seed", U64, []),
            frequency_penalty: builder.parameter("frequency_penalty", F32, []),
            presence_penalty: builder.parameter("presence_penalty", F32, []),
            logit_bias: builder.parameter("logit_bias", F32, [vocabulary]),
        }
    }

    /// The token to follow `position`. `counts` says how often the reply has each token so far.
    pub fn choose(&self, logits: &Value, counts: &Value, position: &Value) -> Value {
        let penalty = counts * &self.frequency_penalty + counts.minimum(1) * &self.presence_penalty;
        let logits = logits + &self.logit_bias - penalty;
        let draw = || {
            let logits = &logits / &self.temperature;
            let allowed = nucleus(&logits.softmax(0), &self.top_p);
            let logits = allowed.select(logits, f32::NEG_INFINITY);
            self.seed.fold_in(position).random_categorical(logits, 0)
        };
        logits.builder().cond(&self.temperature.gt(GREEDY_TEMPERATURE), draw, || logits.argmax(0))
    }
}

/// Marks the fewest of the likeliest tokens whose chances add up to `top_p`, and any that tie.
///
/// Positive floats are in the order of their bits, so the least chance among those tokens is found
/// bit by bit. That is much less work than sorting the vocabulary.
fn nucleus(chances: &Value, top_p: &Value) -> Value {
    /// A float from 0 to 1 has none set above these.
    const BITS: i32 = 30;
    let builder = chances.builder();
    let searched_bits = top_p.lt(1).select(BITS, 0);
    let least = builder.for_loop(searched_bits, builder.constant(0), |step, least| {
        let higher = &least | ((1 << (BITS - 1)) >> step);
        let total = chances.ge(higher.bitcast(F32)).select(chances, 0).sum(0);
        total.ge(top_p).select(higher, least)
    });
    chances.ge(least.bitcast(F32).minimum(chances.max(0)))
}
