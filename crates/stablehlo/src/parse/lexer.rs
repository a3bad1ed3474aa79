//! Tokens, read straight from the text as the parser asks for them.
//!
//! After each token the cursor is past the space and comments that follow it. It only ever stops
//! next to an ASCII byte, so slicing the text is safe.

use std::borrow::Cow;
use std::fmt::Display;

use hlostream_ir::error::{Error, ErrorKind, Result};

use crate::syntax::Position;

const START: Position = Position { line: 1, column: 1 };

pub(super) struct Lexer<'t> {
    text: &'t str,
    file: &'t str,
    pub offset: usize,
    /// The last place that was located, from which the next one is counted.
    located: (usize, Position),
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'t> Lexer<'t> {
    pub(super) fn new(text: &'t str, file: &'t str) -> Self {
        let mut lexer = Self { text, file, offset: 0, located: (0, START) };
        lexer.advance(0);
        lexer
    }

    pub(super) fn rest(&self) -> &'t [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    /// The text from `start` to here.
    pub(super) fn since(&self, start: usize) -> &'t str {
        self.text[start..self.offset].trim_end()
    }

    /// The next byte, or 0 at the end.
    #[inline]
    pub(super) fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.offset).copied().unwrap_or(0)
    }

    /// Passes `count` bytes, and any space after them.
    #[inline]
    pub(super) fn advance(&mut self, count: usize) {
        self.offset += count;
        loop {
            match self.peek() {
                b' ' | b'\n' | b'\t' | b'\r' => self.offset += 1,
                b'/' if self.rest().starts_with(b"//") => self.offset += self.line_length(),
                _ => return,
            }
        }
    }

    fn line_length(&self) -> usize {
        memchr::memchr2(b'\n', b'\r', self.rest()).unwrap_or(self.rest().len())
    }

    /// Whether the next token is the first on its line.
    pub(super) fn starts_line(&self) -> bool {
        self.text[..self.offset].trim_end_matches([' ', '\t']).ends_with(['\n', '\r'])
    }

    /// Passes `token` if it is next.
    #[inline]
    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        if found {
            self.advance(token.len());
        }
        found
    }

    #[inline]
    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(format_args!("`{token}`"))) }
    }

    #[inline]
    pub(super) fn peek_while(&self, belongs: impl Fn(u8) -> bool) -> &'t str {
        let length = self.rest().iter().take_while(|&&byte| belongs(byte)).count();
        &self.text[self.offset..self.offset + length]
    }

    /// The next run of ASCII bytes that `belongs` accepts, which must not be empty.
    #[inline]
    pub(super) fn take_while(
        &mut self,
        what: &str,
        belongs: impl Fn(u8) -> bool,
    ) -> Result<&'t str> {
        let token = self.peek_while(belongs);
        if token.is_empty() {
            return Err(self.expected(what));
        }
        self.advance(token.len());
        Ok(token)
    }

    pub(super) fn peek_word(&self) -> &'t str {
        self.peek_while(is_word_byte)
    }

    pub(super) fn word(&mut self) -> Result<&'t str> {
        self.take_while("a name", is_word_byte)
    }

    /// Passes `keyword` if it is the next whole word.
    #[inline]
    pub(super) fn keyword(&mut self, keyword: &str) -> bool {
        self.rest().get(keyword.len()).is_none_or(|&byte| !is_word_byte(byte)) && self.eat(keyword)
    }

    /// The name after a `%`, `^` or `#`.
    pub(super) fn sigil_name(&mut self, sigil: &str) -> Result<&'t str> {
        self.expect(sigil)?;
        self.take_while("a name", |byte| is_word_byte(byte) || byte == b'-')
    }

    /// A word or a string.
    pub(super) fn name(&mut self) -> Result<Cow<'t, str>> {
        if self.peek() == b'"' { self.string() } else { self.word().map(Cow::Borrowed) }
    }

    pub(super) fn symbol(&mut self) -> Result<Cow<'t, str>> {
        self.expect("@")?;
        self.name()
    }

    /// The characters of a number, or of `true` or `false`.
    pub(super) fn numeral(&mut self) -> Result<&'t str> {
        self.take_while("a number", |byte| is_word_byte(byte) || matches!(byte, b'-' | b'+'))
    }

    pub(super) fn integer<T: std::str::FromStr>(&mut self) -> Result<T> {
        let start = self.offset;
        let digits = self.take_while("an integer", |byte| byte.is_ascii_digit() || byte == b'-')?;
        digits.parse().map_err(|_| self.invalid(start, "this integer is out of range"))
    }

    /// What lies between two quotes, with its escapes still in it.
    pub(super) fn raw_string(&mut self) -> Result<&'t str> {
        if self.peek() != b'"' {
            return Err(self.expected("a string"));
        }
        let rest = self.rest();
        let mut end = 1;
        while let Some(found) = rest.get(end..).and_then(|s| memchr::memchr2(b'"', b'\\', s)) {
            // An escape is followed by one more byte of the string, which must be on this line too.
            let is_escape = rest[end + found] == b'\\';
            let passed = rest.get(end..=end + found + usize::from(is_escape));
            if passed.is_none_or(|passed| memchr::memchr2(b'\n', b'\r', passed).is_some()) {
                break;
            }
            end += found;
            if !is_escape {
                let contents = &self.text[self.offset + 1..self.offset + end];
                self.advance(end + 1);
                return Ok(contents);
            }
            end += 2;
        }
        Err(self.invalid(self.offset, "this string never ends"))
    }

    pub(super) fn string_bytes(&mut self) -> Result<Cow<'t, [u8]>> {
        let start = self.offset;
        let raw = self.raw_string()?.as_bytes();
        if !raw.contains(&b'\\') {
            return Ok(raw.into());
        }
        unescape(raw)
            .map(Cow::Owned)
            .ok_or_else(|| self.invalid(start, "bad escape in this string"))
    }

    pub(super) fn string(&mut self) -> Result<Cow<'t, str>> {
        Ok(match self.string_bytes()? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    /// Passes one token, or a whole bracketed group.
    pub(super) fn skip(&mut self) -> Result<()> {
        let start = self.offset;
        let mut depth = 0usize;
        loop {
            match self.rest() {
                [] => return Err(self.invalid(start, "the file ends before this does")),
                [b'"', ..] => drop(self.raw_string()?),
                [b'-', b'>', ..] => self.advance(2),
                [b'(' | b'[' | b'{' | b'<', ..] => {
                    depth += 1;
                    self.advance(1);
                }
                [b')' | b']' | b'}' | b'>', ..] => {
                    depth = depth.saturating_sub(1);
                    self.advance(1);
                }
                [_, rest @ ..] => {
                    let tail =
                        rest.iter().take_while(|&&b| is_word_byte(b) || !b.is_ascii()).count();
                    self.advance(1 + tail);
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Where the next token is. Calls in text order take linear time all together.
    pub(super) fn position(&mut self) -> Position {
        self.located = (self.offset, self.locate(self.offset));
        self.located.1
    }

    fn locate(&self, offset: usize) -> Position {
        let (from, mut position) = if self.located.0 <= offset { self.located } else { (0, START) };
        let mut line_start = from;
        let bytes = self.text.as_bytes();
        let ends = memchr::memchr2_iter(b'\n', b'\r', &bytes[from..offset]);
        for newline in ends.filter(|&at| !bytes[from + at..].starts_with(b"\r\n")) {
            position = Position { line: position.line.saturating_add(1), column: 1 };
            line_start = from + newline + 1;
        }
        let columns = self.text[line_start..offset].chars().count() as u32;
        Position { column: position.column.saturating_add(columns), ..position }
    }

    /// Puts the file, line and column of `offset` in front of an error.
    #[cold]
    pub(super) fn place(&self, offset: usize, error: Error) -> Error {
        error.at(format_args!("{}:{}", self.file, self.locate(offset)))
    }

    #[cold]
    pub(super) fn invalid(&self, offset: usize, message: impl Display) -> Error {
        self.place(offset, Error::new(ErrorKind::InvalidProgram, message.to_string()))
    }

    #[cold]
    pub(super) fn expected(&self, what: impl Display) -> Error {
        let next =
            self.text[self.offset..].chars().take_while(|c| !c.is_ascii_whitespace()).take(24);
        let found = match next.collect::<String>() {
            _ if self.rest().is_empty() => "the end of the file".to_owned(),
            // Escaped, since such characters may be invisible or look like others.
            token if token.contains(|c: char| !c.is_ascii_graphic()) => {
                format!("\"{}\"", token.escape_default())
            }
            token => format!("`{token}`"),
        };
        self.invalid(self.offset, format_args!("expected {what}, found {found}"))
    }
}

fn unescape(mut raw: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *raw {
            [] => return Some(bytes),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
            [b'\\', high, low, ..] => (digit(high)? << 4 | digit(low)?, 3),
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        raw = &raw[length..];
    }
}
