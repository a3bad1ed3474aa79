//! The messages so far, and the model's cache of them.

use std::sync::Arc;

use anyhow::Result;

use crate::model::{Cache, Message, Model, Reply, Role, Sampling};

pub struct Conversation {
    model: Arc<Model>,
    sampling: Sampling,
    max_tokens: Option<usize>,
    system: Option<Message>,
    /// The user's and the assistant's, in turn.
    messages: Vec<Message>,
    cache: Cache,
}

/// A question that fits the context.
pub struct Question {
    /// The earlier messages that fit beside it, and then itself.
    messages: Vec<Message>,
    prompt: Vec<u32>,
    /// How many of the oldest messages had to go.
    pub forgotten: usize,
}

impl Conversation {
    pub fn new(
        model: Arc<Model>,
        system: Option<String>,
        sampling: Sampling,
        max_tokens: Option<usize>,
    ) -> Self {
        let system = system.map(|content| Message { role: Role::System, content });
        Self { model, sampling, max_tokens, system, messages: Vec::new(), cache: Cache::default() }
    }

    /// Makes the user's next message into a prompt. Fails if it is too long even by itself.
    ///
    /// When less than a quarter of the context is left, the oldest exchanges go until half is free.
    /// What stays must then be read again, so it is better to forget much and seldom.
    pub fn prepare(&self, content: &str) -> Result<Question> {
        let mut messages = self.messages.clone();
        messages.push(Message { role: Role::User, content: content.to_owned() });
        let context = self.model.context();
        let mut prompt = self.prompt(&messages)?;
        let mut forgotten = 0;
        if prompt.len() >= context - context / 4 {
            while prompt.len() > context / 2 && messages.len() > 1 {
                forgotten += messages.drain(..2).count();
                prompt = self.prompt(&messages)?;
            }
        }
        self.model.check_length(&prompt)?;
        Ok(Question { messages, prompt, forgotten })
    }

    /// Starts the reply, which has the cache until it is given to [`record`](Self::record).
    pub async fn ask(&mut self, question: Question) -> Result<Reply> {
        self.messages = question.messages;
        let cache = std::mem::take(&mut self.cache);
        let model = self.model.clone();
        Reply::start(model, question.prompt, cache, &self.sampling, self.max_tokens).await
    }

    /// Adds the text of `reply`, whole or stopped, as the assistant's message.
    pub async fn record(&mut self, reply: Reply, content: String) -> Result<()> {
        self.messages.push(Message { role: Role::Assistant, content });
        self.cache = reply.into_cache().await?;
        Ok(())
    }

    fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.model.prompt(&[self.system.as_slice(), messages].concat())
    }
}
