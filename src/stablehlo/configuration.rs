//! A custom call's `backend_config`, as its host function receives it.

use std::collections::BTreeMap;

use super::attribute::{Attribute, Attributes, Contents, Tensor};
use super::syntax::Syntax;
use crate::error::{Result, ensure, err};
use crate::ir::CallAttribute;
use crate::tensor::Literal;

/// The key of a configuration that is a string, not a dictionary.
const KEY: &str = "backend_config";

/// A few bytes can stand for a splat of any size, which the function gets written out.
const MOST_SPLAT_BYTES: usize = 64 << 10;

pub(super) fn call_attributes(
    attributes: &Attributes,
    syntax: &Syntax,
) -> Result<BTreeMap<String, CallAttribute>> {
    let mut all = BTreeMap::new();
    for (_, value) in attributes.0.iter().filter(|(name, _)| name.ends_with(KEY)) {
        match convert(value, syntax)? {
            Some(CallAttribute::Dictionary(fields)) => all.extend(fields),
            // An artifact writes an absent one as empty.
            Some(CallAttribute::Text(text)) if text.is_empty() => {}
            other => all.extend(other.map(|value| (KEY.to_owned(), value))),
        }
    }
    Ok(all)
}

/// `None` for what is not data, such as a type.
fn convert(attribute: &Attribute, syntax: &Syntax) -> Result<Option<CallAttribute>> {
    Ok(Some(match attribute {
        Attribute::Integer(value) => CallAttribute::Integer(*value),
        Attribute::Float(value) => CallAttribute::Float(*value),
        Attribute::Text(text) => CallAttribute::Text(text.to_string()),
        Attribute::Bytes(bytes) => CallAttribute::Bytes(bytes.to_vec()),
        Attribute::Tensor(tensor) => CallAttribute::Tensor(literal(tensor, syntax)?),
        Attribute::Integers(values) => {
            CallAttribute::List(values.iter().copied().map(CallAttribute::Integer).collect())
        }
        Attribute::List(items) => {
            let mut converted = Vec::new();
            for item in items {
                let Some(item) = convert(item, syntax)? else { return Ok(None) };
                converted.push(item);
            }
            CallAttribute::List(converted)
        }
        Attribute::Dictionary(fields) => {
            let mut converted = BTreeMap::new();
            for (name, field) in &fields.0 {
                converted.extend(convert(field, syntax)?.map(|field| (name.to_string(), field)));
            }
            CallAttribute::Dictionary(converted)
        }
        _ => return Ok(None),
    }))
}

fn literal(Tensor { shape, contents }: &Tensor, syntax: &Syntax) -> Result<Literal> {
    let repeated = match contents {
        Contents::Elements(elements) => return Ok(elements.clone()),
        Contents::Splat(scalar) => {
            ensure!(
                shape.size_bytes() <= MOST_SPLAT_BYTES,
                LimitExceeded,
                "an attribute of {shape} is over the limit of {MOST_SPLAT_BYTES} bytes for a splat"
            );
            scalar
        }
        Contents::Resource(name) => {
            let stored = syntax.resources.get(name);
            let stored = stored.filter(|stored| stored.as_bytes().len() == shape.size_bytes());
            stored.ok_or_else(|| err!(InvalidProgram, "the file lacks the data of `{name}`"))?
        }
    };
    Literal::build(shape.clone(), |bytes| {
        bytes.iter_mut().zip(repeated.as_bytes().iter().cycle()).for_each(|(to, from)| *to = *from);
        shape.element_type().clear_spare_bits(bytes);
        Ok(())
    })
}
