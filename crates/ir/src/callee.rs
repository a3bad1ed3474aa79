//! What a call to the host names, and the attributes that go with it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::tensor::Literal;

/// What the application binds a host function to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostTarget {
    /// `stablehlo.send` on this channel.
    Send(u64),
    /// `stablehlo.recv` on this channel.
    Recv(u64),
    /// A JAX callback that returns values, by its index.
    Callback(u64),
    /// Any other custom call, by its target's name.
    Custom(Arc<str>),
}

impl From<&str> for HostTarget {
    fn from(name: &str) -> Self {
        Self::Custom(name.into())
    }
}

impl fmt::Display for HostTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send(channel) => write!(f, "send on channel {channel}"),
            Self::Recv(channel) => write!(f, "recv on channel {channel}"),
            Self::Callback(index) => write!(f, "JAX callback {index}"),
            Self::Custom(name) => write!(f, "custom call @{name}"),
        }
    }
}

/// The value of one of a custom call's attributes.
///
/// Two are equal when their bits are, so a NaN equals itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum CallAttribute {
    /// An integer of any width, or a boolean as 0 or 1. A `ui64` keeps its bits.
    Integer(i64),
    /// A float of any width.
    Float(f64),
    /// A string.
    Text(String),
    /// A string that is not UTF-8.
    Bytes(Vec<u8>),
    /// A dense tensor.
    Tensor(Literal),
    /// A list, or an array of numbers.
    List(Vec<CallAttribute>),
    /// A dictionary.
    Dictionary(BTreeMap<String, CallAttribute>),
}

/// A [`CallAttribute`] in a form whose comparison can be derived.
#[derive(PartialEq, Eq, Hash)]
enum Comparable<'a> {
    Integer(i64),
    FloatBits(u64),
    String(&'a [u8]),
    Tensor(&'a Literal),
    List(&'a [CallAttribute]),
    Dictionary(&'a BTreeMap<String, CallAttribute>),
}

impl CallAttribute {
    fn comparable(&self) -> Comparable<'_> {
        match self {
            Self::Integer(value) => Comparable::Integer(*value),
            Self::Float(value) => Comparable::FloatBits(value.to_bits()),
            Self::Text(text) => Comparable::String(text.as_bytes()),
            Self::Bytes(bytes) => Comparable::String(bytes),
            Self::Tensor(tensor) => Comparable::Tensor(tensor),
            Self::List(items) => Comparable::List(items),
            Self::Dictionary(fields) => Comparable::Dictionary(fields),
        }
    }
}

impl PartialEq for CallAttribute {
    fn eq(&self, other: &Self) -> bool {
        self.comparable() == other.comparable()
    }
}

impl Eq for CallAttribute {}

impl Hash for CallAttribute {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.comparable().hash(state);
    }
}

/// The target of one call to the host. Calls of one name may differ in their attributes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Callee {
    pub name: HostTarget,
    pub attributes: Arc<BTreeMap<String, CallAttribute>>,
}

impl From<HostTarget> for Callee {
    fn from(name: HostTarget) -> Self {
        Self { name, attributes: Arc::default() }
    }
}

impl fmt::Display for Callee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
