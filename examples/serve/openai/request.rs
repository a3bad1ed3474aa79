//! The body of a request for a chat completion, and its checks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::Failure;
use crate::chat::{Message, Role, Sampling};

const MOST_STOP_TEXTS: usize = 4;

/// A key that is null counts as missing.
#[derive(Deserialize)]
pub struct Request {
    pub model: String,
    messages: Vec<GivenMessage>,
    max_completion_tokens: Option<usize>,
    /// The older name of `max_completion_tokens`.
    max_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    seed: Option<i64>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    logit_bias: Option<BTreeMap<u32, f32>>,
    stop: Option<Stop>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct GivenMessage {
    role: GivenRole,
    content: Content,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum GivenRole {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of parts of the type `text`")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Part {
    Text { text: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Request {
    pub fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub fn wants_streamed_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    /// Refuses the keys that ask for a kind of answer that this server cannot give. Those that do
    /// not change the answer, such as `user`, are ignored.
    pub fn check_support(&self) -> Result<(), Failure> {
        for (key, plain) in [
            ("n", json!(1)),
            ("logprobs", json!(false)),
            ("top_logprobs", json!(0)),
            ("tools", json!([])),
            ("functions", json!([])),
            ("response_format", json!({"type": "text"})),
            ("modalities", json!(["text"])),
            ("audio", Value::Null),
            ("web_search_options", Value::Null),
        ] {
            if self.others.get(key).is_some_and(|given| !given.is_null() && *given != plain) {
                let problem = format!("only {plain} is supported");
                return Err(Failure::invalid(key, problem).coded("unsupported_value"));
            }
        }
        Ok(())
    }

    pub fn messages(&self) -> Result<Vec<Message>, Failure> {
        if self.messages.is_empty() {
            return Err(Failure::invalid("messages", "there must be at least one"));
        }
        Ok(self.messages.iter().map(GivenMessage::to_message).collect())
    }

    pub fn max_tokens(&self) -> Result<Option<usize>, Failure> {
        let (key, most) = match self.max_completion_tokens {
            Some(most) => ("max_completion_tokens", Some(most)),
            None => ("max_tokens", self.max_tokens),
        };
        if most == Some(0) { Err(Failure::invalid(key, "must be at least 1")) } else { Ok(most) }
    }

    pub fn sampling(&self, vocabulary: usize) -> Result<Sampling, Failure> {
        let logit_bias = self.logit_bias.clone().unwrap_or_default();
        for (&token, &bias) in &logit_bias {
            within("logit_bias", bias, -100.0..=100.0)?;
            if token as usize >= vocabulary {
                let problem = format!("there is no token {token} among the model's {vocabulary}");
                return Err(Failure::invalid("logit_bias", problem));
            }
        }
        let penalty = |key, given: Option<f32>| within(key, given.unwrap_or(0.0), -2.0..=2.0);
        Ok(Sampling {
            temperature: within("temperature", self.temperature.unwrap_or(1.0), 0.0..=2.0)?,
            top_p: within("top_p", self.top_p.unwrap_or(1.0), 0.0..=1.0)?,
            seed: self.seed.map_or_else(|| fastrand::u64(..), i64::cast_unsigned),
            frequency_penalty: penalty("frequency_penalty", self.frequency_penalty)?,
            presence_penalty: penalty("presence_penalty", self.presence_penalty)?,
            logit_bias,
        })
    }

    pub fn stop_texts(&self) -> Result<Vec<String>, Failure> {
        let texts = match &self.stop {
            None => Vec::new(),
            Some(Stop::One(text)) => vec![text.clone()],
            Some(Stop::Several(texts)) => texts.clone(),
        };
        if texts.len() > MOST_STOP_TEXTS || texts.iter().any(String::is_empty) {
            let problem = format!("expected at most {MOST_STOP_TEXTS} strings, none of them empty");
            return Err(Failure::invalid("stop", problem));
        }
        Ok(texts)
    }
}

impl GivenMessage {
    fn to_message(&self) -> Message {
        let role = match self.role {
            GivenRole::System => Role::System,
            GivenRole::User => Role::User,
            GivenRole::Assistant => Role::Assistant,
        };
        let content = match &self.content {
            Content::Text(text) => text.clone(),
            Content::Parts(parts) => {
                Vec::from_iter(parts.iter().map(|Part::Text { text }| text.as_str())).join("\n")
            }
        };
        Message { role, content }
    }
}

fn within(key: &'static str, number: f32, range: RangeInclusive<f32>) -> Result<f32, Failure> {
    if range.contains(&number) {
        return Ok(number);
    }
    let problem = format!("must be from {} to {}, not {number}", range.start(), range.end());
    Err(Failure::invalid(key, problem))
}
