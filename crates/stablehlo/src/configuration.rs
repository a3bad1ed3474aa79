//! A custom call's `backend_config`, as its host function receives it.

use std::collections::BTreeMap;

use hlostream_ir::CallAttribute;
use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::tensor::Literal;

use super::attribute::{AttributeValue, Attributes, TensorAttribute, TensorContents};
use super::syntax::Syntax;

/// The key of a configuration that is a string, not a dictionary.
const KEY: &str = "backend_config";

/// A few bytes can stand for a splat of any size, and inlining repeats a call, so what is written
/// out for all the calls of a program is bounded.
const MOST_BYTES: usize = 256 << 20;

type Fields = BTreeMap<String, CallAttribute>;

/// Converts the configurations of one program's calls.
pub(crate) struct Configurations<'s> {
    syntax: &'s Syntax,
    used_bytes: usize,
}

impl<'s> Configurations<'s> {
    pub(crate) fn new(syntax: &'s Syntax) -> Self {
        Self { syntax, used_bytes: 0 }
    }

    /// The configuration among a call's `attributes`.
    pub(crate) fn of_call(&mut self, attributes: &Attributes) -> Result<Fields> {
        let mut all = Fields::new();
        for (_, value) in attributes.0.iter().filter(|(name, _)| name.ends_with(KEY)) {
            match self.convert(value)? {
                Some(CallAttribute::Dictionary(fields)) => all.extend(fields),
                // An artifact writes an absent one as empty.
                Some(CallAttribute::Text(text)) if text.is_empty() => {}
                other => all.extend(other.map(|value| (KEY.to_owned(), value))),
            }
        }
        Ok(all)
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.used_bytes = self.used_bytes.saturating_add(bytes);
        ensure!(
            self.used_bytes <= MOST_BYTES,
            LimitExceeded,
            "the attributes of the program's custom calls expand past {MOST_BYTES} bytes"
        );
        Ok(())
    }

    /// `None` for what is not data, such as a type.
    fn convert(&mut self, attribute: &AttributeValue) -> Result<Option<CallAttribute>> {
        self.charge(size_of::<CallAttribute>() + copied_bytes(attribute))?;
        Ok(Some(match attribute {
            AttributeValue::Integer(value) => CallAttribute::Integer(*value),
            AttributeValue::Float(value) => CallAttribute::Float(*value),
            AttributeValue::Text(text) => CallAttribute::Text(text.to_string()),
            AttributeValue::Bytes(bytes) => CallAttribute::Bytes(bytes.to_vec()),
            AttributeValue::Tensor(tensor) => CallAttribute::Tensor(self.literal(tensor)?),
            AttributeValue::Integers(values) => {
                CallAttribute::List(values.iter().copied().map(CallAttribute::Integer).collect())
            }
            AttributeValue::List(items) => {
                let mut converted = Vec::new();
                for item in items {
                    let Some(item) = self.convert(item)? else { return Ok(None) };
                    converted.push(item);
                }
                CallAttribute::List(converted)
            }
            AttributeValue::Dictionary(fields) => {
                let mut converted = Fields::new();
                for (name, field) in &fields.0 {
                    converted.extend(self.convert(field)?.map(|field| (name.to_string(), field)));
                }
                CallAttribute::Dictionary(converted)
            }
            _ => return Ok(None),
        }))
    }

    fn literal(
        &mut self,
        TensorAttribute { shape, contents }: &TensorAttribute,
    ) -> Result<Literal> {
        let repeated = match contents {
            TensorContents::Elements(elements) => return Ok(elements.clone()),
            TensorContents::Splat(scalar) => scalar,
            TensorContents::Resource(name) => {
                let stored = self.syntax.resources.get(name);
                let stored = stored.filter(|stored| stored.as_bytes().len() == shape.size_bytes());
                stored.ok_or_else(|| err!(InvalidProgram, "the file lacks the data of `{name}`"))?
            }
        };
        self.charge(shape.size_bytes())?;
        let source = repeated.as_bytes();
        Literal::build(shape.clone(), |bytes| {
            for copy in bytes.chunks_exact_mut(source.len().max(1)) {
                copy.copy_from_slice(source);
            }
            shape.element_type().clear_spare_bits(bytes);
            Ok(())
        })
    }
}

/// The size of the strings and lists of numbers that `attribute` itself holds.
fn copied_bytes(attribute: &AttributeValue) -> usize {
    match attribute {
        AttributeValue::Text(text) => text.len(),
        AttributeValue::Bytes(bytes) => bytes.len(),
        AttributeValue::Integers(values) => values.len() * size_of::<CallAttribute>(),
        AttributeValue::Dictionary(fields) => fields.0.iter().map(|(name, _)| name.len()).sum(),
        _ => 0,
    }
}
