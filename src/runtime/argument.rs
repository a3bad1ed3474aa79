//! The values that are given for a program's parameters.

use super::buffer::Contents;
use super::{Buffer, Executable};
use crate::tensor::{Literal, Shape};

/// Says which argument a value is for. It converts from `usize` and `&str`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentKey<'a> {
    /// Its position, not counting tokens.
    Index(usize),
    /// Its recorded name, that name's parts joined with dots (the first may be left out), or `argN`.
    Name(&'a str),
}

impl From<usize> for ArgumentKey<'_> {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl<'a> From<&'a str> for ArgumentKey<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

/// A value for an argument. It converts from:
///
/// - a scalar, a `Vec` of elements or a [`Literal`], which the launch uploads;
/// - a `&Buffer`, which is read;
/// - a [`Buffer`], which is donated if it is the last handle;
/// - a `Vec<Buffer>` or a `&[Buffer]`, with one buffer for each device of the program.
///
/// In a program for several devices, every device gets a value that is not given for each.
#[derive(Clone, Debug)]
pub struct Argument(pub(super) Value);

#[derive(Clone, Debug)]
pub(super) enum Value {
    Host(Literal),
    Device(Buffer),
    Shards(Vec<Buffer>),
}

impl<T: Into<Literal>> From<T> for Argument {
    fn from(tensor: T) -> Self {
        Self(Value::Host(tensor.into()))
    }
}

impl From<&Literal> for Argument {
    fn from(tensor: &Literal) -> Self {
        tensor.clone().into()
    }
}

impl From<Buffer> for Argument {
    fn from(buffer: Buffer) -> Self {
        Self(Value::Device(buffer))
    }
}

impl From<&Buffer> for Argument {
    fn from(buffer: &Buffer) -> Self {
        buffer.clone().into()
    }
}

impl From<Vec<Buffer>> for Argument {
    fn from(buffers: Vec<Buffer>) -> Self {
        Self(Value::Shards(buffers))
    }
}

impl From<&Vec<Buffer>> for Argument {
    fn from(buffers: &Vec<Buffer>) -> Self {
        buffers.clone().into()
    }
}

impl From<&[Buffer]> for Argument {
    fn from(buffers: &[Buffer]) -> Self {
        buffers.to_vec().into()
    }
}

impl Executable {
    /// Whether it has a value for the [parameter](Self::parameters) at `index`, so that a call need
    /// not give one.
    pub fn is_bound(&self, index: usize) -> bool {
        index < self.parameters().len() && self.bindings.arguments.get(index).is_some()
    }
}

/// An argument that has been checked.
#[derive(Clone)]
pub(super) struct Given {
    pub shape: Shape,
    pub input: Input,
}

impl Given {
    /// What the program gets for an argument that it ignores.
    pub(super) fn nothing() -> Self {
        let empty = Literal::from(Vec::<bool>::new());
        Self { shape: empty.shape().clone(), input: Input::Host(Box::new(empty)) }
    }
}

/// An argument's data. It holds no handle, so it does not keep the client alive.
#[derive(Clone)]
pub(super) enum Input {
    Host(Box<Literal>),
    Device(Contents),
    /// Only until the launch has dealt them to its devices.
    Shards(Vec<Contents>),
}
