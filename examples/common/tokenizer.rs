//! A model's `tokenizer.json`.

use std::path::Path;

use anyhow::{Context, Error, Result};
use tokenizers::Tokenizer;

/// `Tokenizer::from_file` is generic, and would compile the whole reader again in each example.
pub fn read_tokenizer(path: &Path) -> Result<Tokenizer> {
    let read = || std::fs::read_to_string(path)?.parse().map_err(Error::from_boxed);
    read().with_context(|| path.display().to_string())
}
