//! The model's own chat template, rendered as the transformers library renders it.

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, context};
use serde::Serialize;
use serde_json::Value as Json;

use super::files::{Files, read_text};

const FILE: &str = "chat_template.jinja";
const NAME: &str = "chat_template";

/// A template is a program, and is stopped after this many instructions.
const MOST_INSTRUCTIONS: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
}

pub struct Template(Environment<'static>);

impl Template {
    /// `settings` is the model's `tokenizer_config.json`.
    pub async fn load(files: &Files<'_>, settings: &Json) -> Result<Self> {
        let source = match (files.local(FILE), embedded_source(settings)) {
            (Some(path), _) => read_text(&path)?,
            (None, Some(source)) => source.to_owned(),
            (None, None) => {
                let advice = "there is no chat template; choose a model that is tuned for chat";
                read_text(&files.required(FILE).await.context(advice)?)?
            }
        };
        Self::new(source, settings)
    }

    pub fn new(source: String, settings: &Json) -> Result<Self> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(MOST_INSTRUCTIONS));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", raise_exception);
        jinja.add_function("strftime_now", strftime_now);
        for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            if let Some(token) = named_token(settings, name) {
                jinja.add_global(name, token.to_owned());
            }
        }
        jinja.add_template_owned(NAME, source).context("the chat template is not valid")?;
        Ok(Self(jinja))
    }

    /// The text that the assistant's next message continues.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let variables = context! {
            messages => Serde(messages),
            add_generation_prompt => true,
            tools => (),
            documents => (),
        };
        self.0.get_template(NAME)?.render(variables).context("the chat template failed")
    }
}

/// The text of a token that `tokenizer_config.json` names, such as `eos_token`.
pub fn named_token<'a>(settings: &'a Json, name: &str) -> Option<&'a str> {
    settings[name].as_str().or(settings[name]["content"].as_str())
}

/// The settings hold one template, or a list of named ones.
fn embedded_source(settings: &Json) -> Option<&str> {
    match &settings["chat_template"] {
        Json::Array(all) => all.iter().find(|each| each["name"] == "default")?["template"].as_str(),
        one => one.as_str(),
    }
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

/// The time in UTC.
fn strftime_now(format: String) -> Result<String, Error> {
    let formatted = jiff::fmt::strtime::format(format, jiff::Timestamp::now());
    formatted.or_else(|error| raise_exception(error.to_string()))
}
