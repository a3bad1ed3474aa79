//! One reply: launching the program, reading its tokens as text, and taking the cache back.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hlostream::{Argument, Buffer, Streaming};

use super::vocabulary::Decoder;
use super::{Model, Sampling, program};

/// What the model has computed for some tokens. A prompt that starts with them skips that work.
#[derive(Default)]
pub struct Cache {
    tokens: Vec<u32>,
    /// None before the first reply.
    tensors: Vec<Buffer>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The model ended its message.
    Complete,
    /// It has as many tokens as were asked for.
    TokenLimit,
    ContextFull,
    /// [`Reply::stop`] was called.
    Stopped,
}

/// Text as a running program produces it. Dropping this cancels the program, and loses the cache.
pub struct Reply {
    model: Arc<Model>,
    execution: Streaming,
    decoder: Decoder,
    prompt: Vec<u32>,
    reused_tokens: usize,
    max_tokens: usize,
    generated: Vec<u32>,
}

impl Reply {
    /// Launches one execution, which continues `prompt` by at most `max_tokens`.
    pub async fn start(
        model: Arc<Model>,
        prompt: Vec<u32>,
        cache: Cache,
        sampling: &Sampling,
        max_tokens: Option<usize>,
    ) -> Result<Self> {
        model.check_length(&prompt)?;
        let (&last_token, earlier) = prompt.split_last().context("the prompt is empty")?;
        let max_tokens = max_tokens.unwrap_or(usize::MAX).min(model.context - prompt.len());
        ensure!(max_tokens > 0, "a reply needs at least one token");
        let shared = cache.tokens.iter().zip(earlier).take_while(|(cached, new)| cached == new);
        let reused_tokens = shared.count();

        let mut call = (sampling.pass_to(model.program.call(), model.vocabulary_size()))
            .arg("cached", reused_tokens as i32)
            .arg("last_position", earlier.len() as i32)
            .arg("last_token", last_token as i32)
            .arg("max_tokens", max_tokens as i32);
        // Passing a buffer by value donates it, so the program updates the cache where it lies.
        let mut tensors = cache.tensors.into_iter();
        for name in (0..model.sizes.layers).flat_map(program::cache_names) {
            let tensor = tensors.next().map_or_else(|| (&model.blank_cache).into(), Argument::from);
            call = call.arg(name.as_str(), tensor);
        }
        let mut execution = call.stream()?;

        let mut infeed = execution.infeed()?;
        for chunk in program::chunks(earlier, reused_tokens, model.context) {
            // The infeed closes if the execution fails, and then the stream has the cause.
            if infeed.push(&chunk).await.is_err() {
                break;
            }
        }
        Ok(Self {
            model,
            execution,
            decoder: Decoder::default(),
            prompt,
            reused_tokens,
            max_tokens,
            generated: Vec::new(),
        })
    }

    /// The next whole characters, or `None` at the end. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Option<String>> {
        while let Some(message) = self.execution.next().await {
            let token = message?.scalar::<i32>()? as u32;
            self.generated.push(token);
            if !self.model.end_tokens.contains(&token)
                && let Some(text) = self.decoder.push(&self.model.vocabulary, token)?
            {
                return Ok(Some(text));
            }
        }
        self.decoder.flush(&self.model.vocabulary)
    }

    /// Asks the program to end after the token or the chunk of the prompt that it is working on.
    pub fn stop(&self) -> Result<()> {
        Ok(self.execution.finish_early()?)
    }

    pub fn prompt(&self) -> &[u32] {
        &self.prompt
    }

    /// How many tokens of the prompt were in the cache.
    pub fn reused_tokens(&self) -> usize {
        self.reused_tokens
    }

    /// The tokens that have arrived.
    pub fn generated(&self) -> &[u32] {
        &self.generated
    }

    /// Why it ended, once [`next`](Self::next) has given `None`.
    pub fn ending(&self) -> Ending {
        if self.generated.last().is_some_and(|last| self.model.end_tokens.contains(last)) {
            Ending::Complete
        } else if self.prompt.len() + self.generated.len() == self.model.context {
            Ending::ContextFull
        } else if self.generated.len() == self.max_tokens {
            Ending::TokenLimit
        } else {
            Ending::Stopped
        }
    }

    /// Waits for the end, and gives the cache for the next reply.
    pub async fn into_cache(mut self) -> Result<Cache> {
        while self.next().await?.is_some() {}
        let mut tensors = self.execution.await?;
        let filled = tensors.pop().context("the program has no results")?;
        let mut tokens = [self.prompt, self.generated].concat();
        tokens.truncate(filled.download().await?.scalar::<i32>()? as usize);
        Ok(Cache { tokens, tensors })
    }
}
