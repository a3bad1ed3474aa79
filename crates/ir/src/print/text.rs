//! Strings, lists and tensors as MLIR writes them.

use std::fmt::{self, Display, Write};

use crate::eval::Scalar;
use crate::tensor::{ElementType, Literal};

/// A tensor with more elements than this is printed in hex.
const MOST_DECIMAL_ELEMENTS: usize = 16;

/// A string literal. All but printable ASCII is escaped.
pub(super) struct Quoted<'a>(pub &'a str);

/// The same, for a string that need not be UTF-8.
pub(super) struct QuotedBytes<'a>(pub &'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        QuotedBytes(self.0.as_bytes()).fmt(f)
    }
}

impl Display for QuotedBytes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => f.write_char(byte.into()),
            _ => write!(f, "\\{byte:02X}"),
        })?;
        f.write_char('"')
    }
}

pub(super) fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(super) fn array(items: impl IntoIterator<Item = impl Display>) -> String {
    match join(items) {
        none if none.is_empty() => "array<i64>".to_owned(),
        some => format!("array<i64: {some}>"),
    }
}

/// Rows of `width` integers; short ones are padded with -1.
pub(super) fn table(rows: &[Vec<i64>], width: usize) -> String {
    let padded =
        |row: &Vec<i64>| format!("[{}]", join((0..width).map(|i| row.get(i).unwrap_or(&-1))));
    let contents = if rows.is_empty() {
        String::new()
    } else {
        format!("[{}]", join(rows.iter().map(padded)))
    };
    format!("dense<{contents}> : tensor<{}x{width}xi64>", rows.len())
}

pub(super) fn dense(literal: &Literal) -> String {
    let shape = literal.shape();
    let bytes = literal.as_bytes();
    let element = shape.element_type();
    // Versions of MLIR disagree on how types narrower than a byte are written in hex.
    let contents = match shape.element_count() {
        0 => String::new(),
        count if count <= MOST_DECIMAL_ELEMENTS || element.bits() < 8 => {
            nested(element, shape.dims(), bytes)
        }
        _ => format!("\"{}\"", const_hex::encode_prefixed(bytes)),
    };
    format!("dense<{contents}> : {shape}")
}

/// The values of a small tensor, and otherwise its shape.
pub fn brief(literal: &Literal) -> String {
    let shape = literal.shape();
    match shape.element_count() {
        1..=MOST_DECIMAL_ELEMENTS => nested(shape.element_type(), shape.dims(), literal.as_bytes()),
        _ => shape.to_string(),
    }
}

fn nested(element: ElementType, dims: &[usize], bytes: &[u8]) -> String {
    let parts = |count: usize, element, dims| {
        join(bytes.chunks(bytes.len() / count).map(|part| nested(element, dims, part)))
    };
    match (dims, Scalar::load(element, bytes, 0)) {
        ([count, inner @ ..], _) => format!("[{}]", parts(*count, element, inner)),
        (_, Scalar::Complex(_)) => format!("({})", parts(2, element.real(), &[])),
        (_, Scalar::Int(value)) if element == ElementType::Bool => (value != 0).to_string(),
        (_, Scalar::Int(value)) if element == ElementType::U64 => value.cast_unsigned().to_string(),
        (_, Scalar::Int(value)) => value.to_string(),
        (_, Scalar::Float(value)) => decimal(element, value).unwrap_or_else(|| {
            const_hex::encode_prefixed(Vec::from_iter(bytes.iter().rev().copied()))
        }),
    }
}

/// The shortest text that reads back as `value`, if it is finite. MLIR needs a point in it.
fn decimal(element: ElementType, value: f64) -> Option<String> {
    let short = format!("{:?}", value as f32);
    let exact = element != ElementType::F64
        && short.parse::<f64>().is_ok_and(|read| read as f32 == value as f32);
    let text = if exact { short } else { format!("{value:?}") };
    value.is_finite().then(|| if text.contains('.') { text } else { text.replace('e', ".0e") })
}
