//! The values that are given for a program's parameters.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::buffer::Buffer;
use super::client::Client;
use crate::error::{Result, ensure, err};
use crate::runtime::program::signature::Signature;
use crate::runtime::running::contents::{ArgumentData, BufferContents};
use crate::tensor::{Element, Literal, Shape};

/// A value for an argument. It converts from:
///
/// - a scalar, a `Vec` of elements or a [`Literal`], which the launch uploads;
/// - a `&Buffer`, which is read;
/// - a [`Buffer`], which is donated if it is the last handle;
/// - a `Vec<Buffer>` or a `&[Buffer]`, with one buffer for each device of the program.
///
/// In a program for several devices, every device gets a value that is not given for each, or its
/// [shard](crate::Program::keep_shards) of it. In a group of processes, one value may also be this
/// process's shard.
#[derive(Clone, Debug)]
pub struct Argument(pub(crate) ArgumentValue);

#[derive(Clone, Debug)]
pub(crate) enum ArgumentValue {
    Host(Literal),
    Device(Buffer),
    Shards(Vec<Buffer>),
}

impl From<Literal> for Argument {
    fn from(tensor: Literal) -> Self {
        Self(ArgumentValue::Host(tensor))
    }
}

/// One for each [`Element`], since a blanket implementation would rule out those for references.
macro_rules! from_scalars {
    ($($element:ty),+) => {$(
        impl From<$element> for Argument {
            fn from(scalar: $element) -> Self {
                Literal::from(scalar).into()
            }
        }
    )+};
}

from_scalars!(
    bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, Complex32, Complex64
);

impl<T: Element> From<Vec<T>> for Argument {
    fn from(elements: Vec<T>) -> Self {
        Literal::from(elements).into()
    }
}

impl From<&Literal> for Argument {
    fn from(tensor: &Literal) -> Self {
        tensor.clone().into()
    }
}

impl From<Buffer> for Argument {
    fn from(buffer: Buffer) -> Self {
        Self(ArgumentValue::Device(buffer))
    }
}

impl From<&Buffer> for Argument {
    fn from(buffer: &Buffer) -> Self {
        buffer.clone().into()
    }
}

impl From<Vec<Buffer>> for Argument {
    fn from(buffers: Vec<Buffer>) -> Self {
        Self(ArgumentValue::Shards(buffers))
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

/// An argument that has been checked.
#[derive(Clone)]
pub(crate) struct CheckedArgument {
    /// That of the whole tensor, even if it is given in shards.
    pub shape: Shape,
    pub input: ArgumentData,
}

impl CheckedArgument {
    /// What the program gets for an argument that it ignores.
    pub(crate) fn nothing() -> Self {
        let empty = Literal::from(Vec::<bool>::new());
        Self { shape: empty.shape().clone(), input: ArgumentData::Host(Box::new(empty)) }
    }
}

impl Signature {
    pub(crate) fn contents(
        &self,
        client: &Client,
        index: usize,
        buffer: &Buffer,
    ) -> Result<BufferContents> {
        let at_label = |error: crate::Error| error.at(self.label(index));
        if buffer.device().client() != client {
            return Err(at_label(err!(InvalidArgument, "the buffer is another client's")));
        }
        buffer.contents().map_err(at_label)
    }

    /// Like [`accept`](Self::accept), for a weight that the program can convert without loss: a
    /// narrower float, or the untyped bytes of a file.
    pub(crate) fn accept_stored(
        &self,
        client: &Client,
        index: usize,
        argument: Argument,
    ) -> Result<CheckedArgument> {
        let check = match &argument.0 {
            ArgumentValue::Device(buffer) if buffer.file_notes().is_untyped => Self::check_untyped,
            _ => Self::check_widening,
        };
        self.accept_checked(client, index, argument, check)
    }

    /// Checks `argument` against the parameter `index`, and takes its contents.
    pub(crate) fn accept(
        &self,
        client: &Client,
        index: usize,
        argument: Argument,
    ) -> Result<CheckedArgument> {
        self.accept_checked(client, index, argument, Self::check)
    }

    /// Refuses a shard of a result that is split otherwise than the parameter `index`. Its shape
    /// may fit all the same.
    fn check_layout(&self, index: usize, buffer: &Buffer) -> Result<()> {
        let (Some(shards), Some(found)) = (&self.shards, buffer.shard_layout()) else {
            return Ok(());
        };
        let expected = &shards.arguments[index];
        ensure!(
            found == expected,
            InvalidArgument,
            "{}: the shards are split in another way, as {found:?}, or among other devices; \
             expected {expected:?}: assemble them, and pass the whole tensor",
            self.label(index)
        );
        Ok(())
    }

    fn accept_checked(
        &self,
        client: &Client,
        index: usize,
        argument: Argument,
        check: impl Fn(&Self, usize, &Shape) -> Result<()>,
    ) -> Result<CheckedArgument> {
        if self.parameters[index].is_ignored() {
            return Ok(CheckedArgument::nothing());
        }
        let is_for_one_device =
            matches!(argument.0, ArgumentValue::Shards(_)) || client.state().group.is_some();
        let layout = self.split_layout(index).filter(|_| is_for_one_device);
        let checked_shape = |given: &Shape| {
            let shape = match layout.filter(|layout| layout.shard_dims() == given.dims()) {
                Some(layout) => given.with_dims(layout.dims()),
                None => given.clone(),
            };
            check(self, index, &shape).map(|()| shape)
        };

        match argument.0 {
            ArgumentValue::Host(tensor) => Ok(CheckedArgument {
                shape: checked_shape(tensor.shape())?,
                input: ArgumentData::Host(Box::new(tensor)),
            }),
            ArgumentValue::Device(buffer) => {
                if is_for_one_device {
                    self.check_layout(index, &buffer)?;
                }
                Ok(CheckedArgument {
                    shape: checked_shape(buffer.shape())?,
                    input: ArgumentData::Device(self.contents(client, index, &buffer)?),
                })
            }
            ArgumentValue::Shards(buffers) => {
                let contents = |buffer: &Buffer| {
                    self.check_layout(index, buffer)?;
                    checked_shape(buffer.shape())?;
                    self.contents(client, index, buffer)
                };
                let shards = buffers.iter().map(contents).collect::<Result<_>>()?;

                let shape = buffers.first().map(Buffer::shape);
                let shape = shape.filter(|&shape| buffers.iter().all(|b| b.shape() == shape));
                let shape = shape.ok_or_else(|| {
                    err!(InvalidArgument, "{}: expected buffers of one shape", self.label(index))
                })?;
                Ok(CheckedArgument {
                    shape: checked_shape(shape)?,
                    input: ArgumentData::Shards(shards),
                })
            }
        }
    }
}
