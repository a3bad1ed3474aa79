//! A reply as OpenAI accounts for it: cut at its stop texts, with a reason and a count of tokens.

use anyhow::Result;
use serde_json::{Value, json};

use super::stop::StopFilter;
use crate::chat::{Ending, Reply};

pub struct Completion {
    reply: Reply,
    filter: StopFilter,
    /// The tokens up to the end of the text. The program may have run on a little further.
    completion_tokens: usize,
}

impl Completion {
    pub fn new(reply: Reply, stop_texts: Vec<String>) -> Self {
        Self { reply, filter: StopFilter::new(stop_texts), completion_tokens: 0 }
    }

    /// The next text, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<String>> {
        while !self.filter.has_stopped() {
            let piece = self.reply.next().await?;
            self.completion_tokens = self.reply.generated().len();
            let Some(piece) = piece else { break };
            let text = self.filter.push(&piece);
            if self.filter.has_stopped() {
                self.reply.stop()?;
            }
            if !text.is_empty() {
                return Ok(Some(text));
            }
        }
        // An execution that is read to its end counts as a success, and not as a disconnect.
        while self.reply.next().await?.is_some() {}
        Ok(Some(self.filter.flush()).filter(|rest| !rest.is_empty()))
    }

    /// Why it ended, once it has.
    pub fn finish_reason(&self) -> &'static str {
        let is_whole = self.filter.has_stopped() || self.reply.ending() == Ending::Complete;
        if is_whole { "stop" } else { "length" }
    }

    pub fn usage(&self) -> Value {
        let prompt_tokens = self.reply.prompt().len();
        json!({
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": prompt_tokens + self.completion_tokens,
        })
    }
}
