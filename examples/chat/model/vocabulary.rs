//! Text to tokens and back.

use std::path::Path;

use anyhow::{Error, Result};
use tokenizers::Tokenizer;

use crate::tokenizer::read_tokenizer;

/// Marks where a text is cut before it is encoded. Unicode reserves it for such private use.
const CUT: char = '\u{fdd0}';

pub struct Vocabulary {
    tokenizer: Tokenizer,
    /// The spellings of the tokens that give a conversation its structure.
    special: Vec<String>,
}

impl Vocabulary {
    pub fn from_file(path: &Path) -> Result<Self> {
        let mut tokenizer = read_tokenizer(path)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        let added = tokenizer.get_added_tokens_decoder().into_values();
        let mut special = Vec::from_iter(added.filter(|token| token.special).map(|t| t.content));
        special.sort();
        Ok(Self { tokenizer, special })
    }

    pub fn token(&self, spelling: &str) -> Option<u32> {
        self.tokenizer.token_to_id(spelling)
    }

    /// Marks `text` so that [`encode`](Self::encode) finds no special token in it. Otherwise a
    /// message that spells one could end its own turn, and speak as someone else.
    pub fn escape(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for spelling in &self.special {
            if text.contains(spelling) {
                let mut broken = spelling.clone();
                broken.insert(spelling.ceil_char_boundary(1), CUT);
                text = text.replace(spelling, &broken);
            }
        }
        text
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for piece in text.split(CUT) {
            let encoding = self.tokenizer.encode_fast(piece, false).map_err(Error::from_boxed)?;
            tokens.extend(encoding.get_ids());
        }
        Ok(tokens)
    }

    /// Special tokens are left out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(Error::from_boxed)
    }
}

/// Turns tokens into text as they come.
///
/// A token can end within a character, and its spelling can depend on the token before. So new
/// tokens are decoded together with the last that were given out, whose text is then taken off.
#[derive(Default)]
pub struct Decoder {
    tokens: Vec<u32>,
    /// How many of them have been given out.
    given: usize,
}

impl Decoder {
    /// The whole characters that `token` completes.
    pub fn push(&mut self, vocabulary: &Vocabulary, token: u32) -> Result<Option<String>> {
        self.tokens.push(token);
        let text = self.pending(vocabulary)?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(None);
        }
        self.tokens.drain(..self.given);
        self.given = self.tokens.len();
        Ok(Some(text))
    }

    /// Whatever was held back.
    pub fn flush(&mut self, vocabulary: &Vocabulary) -> Result<Option<String>> {
        let text = self.pending(vocabulary)?;
        *self = Self::default();
        Ok((!text.is_empty()).then_some(text))
    }

    fn pending(&self, vocabulary: &Vocabulary) -> Result<String> {
        let (given, pending) = self.tokens.split_at(self.given);
        match vocabulary.decode(&self.tokens)?.strip_prefix(&vocabulary.decode(given)?) {
            Some(text) => Ok(text.to_owned()),
            None => vocabulary.decode(pending),
        }
    }
}
