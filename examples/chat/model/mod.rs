//! A chat model of the Llama family, built in Rust from the files of its repository.

mod architecture;
mod files;
mod network;
mod program;
mod reply;
mod sampling;
mod template;
mod vocabulary;
mod weights;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use hlostream::{Checkpoint, Client, Executable, Literal, Quantisation, TensorFile};
use serde_json::Value as Json;
use tokio::task::spawn_blocking;

use architecture::Architecture;
use files::{Files, read_json};
use template::{Template, named_token};
use vocabulary::Vocabulary;

pub use reply::{Cache, Ending, Reply};
pub use sampling::Sampling;
pub use template::{Message, Role};

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

/// The compiled program with its weights bound. Any number of replies can share it.
pub struct Model {
    name: String,
    sizes: Architecture,
    context: usize,
    program: Executable,
    /// Zeros, for each tensor of a new cache.
    blank_cache: Literal,
    template: Template,
    vocabulary: Vocabulary,
    end_tokens: Vec<u32>,
}

impl Model {
    /// Loads the model in the folder or repository at `location`, for `context` tokens or as many
    /// as it was made for, if that is fewer.
    pub async fn load(
        client: &Client,
        location: &str,
        context: usize,
        quantisation: Option<Quantisation>,
    ) -> Result<Self> {
        let loaded =
            async { Self::from_files(client, &Files::at(location)?, context, quantisation).await };
        loaded.await.with_context(|| format!("cannot load the model {location}"))
    }

    async fn from_files(
        client: &Client,
        files: &Files<'_>,
        context: usize,
        quantisation: Option<Quantisation>,
    ) -> Result<Self> {
        // The small files come first, so that a model is refused before its weights are downloaded.
        let config: Json = read_json(&files.required("config.json").await?)?;
        let sizes = Architecture::from_config(&config).context("config.json")?;
        let context = context.min(sizes.longest_context);
        ensure!(context >= 2, "a context of {context} has no room for a prompt and a reply");
        let settings: Json = read_json(&files.required("tokenizer_config.json").await?)?;
        let template = Template::load(files, &settings).await?;
        let tokenizer = files.required("tokenizer.json").await?;
        let vocabulary = spawn_blocking(move || Vocabulary::from_file(&tokenizer)).await??;

        let mut end_tokens = listed_end_tokens(&config).context("config.json")?;
        if let Some(path) = files.optional("generation_config.json").await {
            end_tokens
                .extend(listed_end_tokens(&read_json(&path)?).context("generation_config.json")?);
        }
        end_tokens
            .extend(named_token(&settings, "eos_token").and_then(|end| vocabulary.token(end)));
        ensure!(!end_tokens.is_empty(), "no eos_token or eos_token_id says how a reply ends");

        let checkpoint = files.checkpoint().await?;
        let built = program::build(&sizes, &TensorFile::open(&checkpoint)?, context, &end_tokens)?;
        let program =
            bind_weights(&client.compile(built).await?, &checkpoint, quantisation).await?;
        let blank_cache = blank_cache(&sizes, context)?;
        let name = files.name()?;
        Ok(Self { name, sizes, context, program, blank_cache, template, vocabulary, end_tokens })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many tokens a prompt and its reply can have together.
    pub fn context(&self) -> usize {
        self.context
    }

    pub fn vocabulary_size(&self) -> usize {
        self.sizes.vocabulary
    }

    /// The tokens that ask for the assistant's answer to `messages`.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let escape = |message: &Message| Message {
            role: message.role,
            content: self.vocabulary.escape(&message.content),
        };
        let text = self.template.render(&Vec::from_iter(messages.iter().map(escape)))?;
        let tokens = self.vocabulary.encode(&text)?;
        let highest = *tokens.iter().max().context("the chat template gave no text")? as usize;
        let known = self.vocabulary_size();
        ensure!(highest < known, "the tokenizer gave token {highest}, and the model has {known}");
        Ok(tokens)
    }

    /// Fails if `prompt` leaves no room for a reply.
    pub fn check_length(&self, prompt: &[u32]) -> Result<()> {
        ensure!(
            prompt.len() < self.context,
            "the prompt has {} tokens, which leaves no room for a reply in a context of {}",
            prompt.len(),
            self.context
        );
        Ok(())
    }
}

/// Reads the weights onto the device, where all replies share them.
async fn bind_weights(
    program: &Executable,
    path: &Path,
    quantisation: Option<Quantisation>,
) -> Result<Executable> {
    let mut checkpoint = Checkpoint::new(path);
    if let Some(quantisation) = quantisation {
        checkpoint = checkpoint.quantise(quantisation);
    }
    Ok(program.load(&program.client().default_device(), [checkpoint]).await?)
}

/// The `eos_token_id` of a configuration, which is one token, a list, or missing.
fn listed_end_tokens(config: &Json) -> Result<Vec<u32>> {
    let list = match &config["eos_token_id"] {
        Json::Null => Vec::new(),
        Json::Array(several) => several.clone(),
        one => vec![one.clone()],
    };
    serde_json::from_value(list.into()).context("eos_token_id")
}

fn blank_cache(sizes: &Architecture, context: usize) -> Result<Literal> {
    let dims = program::cache_dims(sizes, context);
    let count = dims.iter().product();
    let mut zeros = Vec::new();
    zeros
        .try_reserve_exact(count)
        .with_context(|| format!("a context of {context} is too large"))?;
    zeros.resize(count, 0f32);
    Ok(Literal::new(dims, zeros)?)
}
