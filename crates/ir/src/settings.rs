//! Readers for settings: sizes, and values that may be `"auto"`.

use std::path::PathBuf;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub fn size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    let value = Value::deserialize(input)?;
    as_size(&value).ok_or_else(|| refuse(&value, "a size such as \"256 MiB\""))
}

pub fn size_or_auto<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    or_auto(input, as_size, "\"auto\" or a size such as \"256 MiB\"")
}

pub fn count_or_auto<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    or_auto(input, as_count, "\"auto\" or a count")
}

pub fn path_or_auto<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    let as_path = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(PathBuf::from);
    or_auto(input, as_path, "\"auto\" or a path")
}

fn or_auto<'de, D: Deserializer<'de>, T>(
    input: D,
    read: fn(&Value) -> Option<T>,
    expected: &str,
) -> Result<Option<T>, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) if text == "auto" => Ok(None),
        value => read(&value).map(Some).ok_or_else(|| refuse(&value, expected)),
    }
}

fn as_count(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

fn as_size(value: &Value) -> Option<usize> {
    match value {
        Value::String(text) => text.parse::<ByteSize>().ok()?.as_u64().try_into().ok(),
        other => as_count(other),
    }
}

fn refuse<E: Error>(found: &Value, expected: &str) -> E {
    E::custom(format_args!("expected {expected}, found {found}"))
}
