//! A program's parameters, and the values that are given for them.

use std::fmt;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::buffer::Contents;
use super::{Buffer, Client};
use crate::error::{Result, ensure, err};
use crate::ir::Module;
use crate::stablehlo::Declared;
use crate::tensor::{ElementType, Literal, Shape, argument_keys};

/// An argument as a program declares it. It displays as its type: `tensor<?x3xf32>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter(Declared);

impl Parameter {
    /// The name that the program records for it, if any.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.0.element
    }

    /// Its dimensions, with `None` for a symbolic one.
    pub fn dims(&self) -> &[Option<usize>] {
        &self.0.dims
    }

    /// Its shape, unless a dimension is symbolic.
    pub fn shape(&self) -> Option<Shape> {
        let dims: Option<Vec<_>> = self.dims().iter().copied().collect();
        Some(Shape::new(self.element_type(), dims?))
    }

    /// Whether a tensor of this shape can be given for it.
    pub fn accepts(&self, shape: &Shape) -> bool {
        let mut dims = self.dims().iter().zip(shape.dims());
        shape.element_type() == self.element_type()
            && shape.rank() == self.dims().len()
            && dims.all(|(wanted, found)| wanted.is_none_or(|wanted| wanted == *found))
    }

    fn exact(name: Option<String>, shape: &Shape) -> Self {
        let dims = shape.dims().iter().copied().map(Some).collect();
        Self(Declared { name, element: shape.element_type(), dims, leaf: None })
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        self.dims().iter().try_for_each(|dim| match dim {
            Some(dim) => write!(f, "{dim}x"),
            None => f.write_str("?x"),
        })?;
        write!(f, "{}>", self.element_type())
    }
}

pub(super) struct Signature {
    pub parameters: Vec<Parameter>,
    /// The parameters that each key binds to, worked out on first use.
    keys: OnceLock<FxHashMap<String, SmallVec<[usize; 1]>>>,
}

impl Signature {
    pub(super) fn declared(arguments: Vec<Declared>) -> Self {
        Self { parameters: arguments.into_iter().map(Parameter).collect(), keys: OnceLock::new() }
    }

    pub(super) fn of_module(module: &Module) -> Self {
        let values = module.graph.main().parameters.iter().zip(&module.parameter_names);
        let exact = |(&value, name): (_, &Option<_>)| {
            Parameter::exact(name.clone(), module.graph.shape(value))
        };
        Self { parameters: values.map(exact).collect(), keys: OnceLock::new() }
    }

    pub(super) fn check_all(&self, shapes: &[Shape]) -> Result<()> {
        let (wanted, found) = (self.parameters.len(), shapes.len());
        ensure!(wanted == found, InvalidArgument, "expected {wanted} arguments, found {found}");
        shapes.iter().enumerate().try_for_each(|(index, shape)| self.check(index, shape))
    }

    pub(super) fn specialise(&mut self, shapes: &[Shape]) -> Result<()> {
        self.check_all(shapes)?;
        for (parameter, shape) in self.parameters.iter_mut().zip(shapes) {
            *parameter = Parameter::exact(parameter.0.name.take(), shape);
        }
        Ok(())
    }

    /// The shapes of all parameters, unless one is symbolic.
    pub(super) fn shapes(&self) -> Option<Vec<Shape>> {
        self.parameters.iter().map(Parameter::shape).collect()
    }

    /// How errors refer to a parameter.
    pub(super) fn label(&self, index: usize) -> String {
        match self.parameters[index].name() {
            Some(name) => format!("argument {index} ({name})"),
            None => format!("argument {index}"),
        }
    }

    pub(super) fn check(&self, index: usize, shape: &Shape) -> Result<()> {
        let parameter = &self.parameters[index];
        ensure!(
            parameter.accepts(shape),
            InvalidArgument,
            "{}: expected {parameter}, found {shape}",
            self.label(index)
        );
        Ok(())
    }

    /// The parameters that a tensor called `key` binds to.
    pub(super) fn matches(&self, key: &str) -> &[usize] {
        let keys = self.keys.get_or_init(|| {
            let mut keys = FxHashMap::<_, SmallVec<_>>::default();
            for (index, parameter) in self.parameters.iter().enumerate() {
                for key in argument_keys(index, parameter.name()) {
                    keys.entry(key).or_default().push(index);
                }
            }
            keys
        });
        keys.get(key).map_or(&[], |indices| indices)
    }

    pub(super) fn find(&self, key: ArgumentKey<'_>) -> Result<usize> {
        let count = self.parameters.len();
        let name = match key {
            ArgumentKey::Index(index) if index < count => return Ok(index),
            ArgumentKey::Index(index) => {
                return Err(err!(
                    InvalidArgument,
                    "there is no argument {index}: there are {count}"
                ));
            }
            ArgumentKey::Name(name) => name,
        };
        match self.matches(name) {
            [] => Err(err!(InvalidArgument, "the program has no argument called `{name}`")),
            [only] => Ok(*only),
            several => {
                let is_whole_name = |&index: &usize| self.parameters[index].name() == Some(name);
                let index = several.iter().copied().find(is_whole_name);
                index.ok_or_else(|| err!(InvalidArgument, "`{name}` fits arguments {several:?}"))
            }
        }
    }

    /// Checks `argument` against the parameter `index`, and takes its contents.
    pub(super) fn accept(
        &self,
        client: &Client,
        index: usize,
        argument: Argument,
    ) -> Result<Given> {
        let contents = |buffer: &Buffer| {
            self.check(index, buffer.shape())?;
            let at_label = |error: crate::Error| error.at(self.label(index));
            if buffer.device().client() != client {
                return Err(at_label(err!(InvalidArgument, "the buffer is another client's")));
            }
            buffer.contents().map_err(at_label)
        };
        match argument.0 {
            Value::Host(tensor) => {
                self.check(index, tensor.shape())?;
                Ok(Given { shape: tensor.shape().clone(), input: Input::Host(Box::new(tensor)) })
            }
            Value::Device(buffer) => Ok(Given {
                input: Input::Device(contents(&buffer)?),
                shape: buffer.shape().clone(),
            }),
            Value::Shards(buffers) => {
                let shards = buffers.iter().map(contents).collect::<Result<_>>()?;
                let shape = buffers.first().map(Buffer::shape);
                let shape = shape.filter(|&shape| buffers.iter().all(|b| b.shape() == shape));
                let shape = shape.ok_or_else(|| {
                    err!(InvalidArgument, "{}: expected buffers of one shape", self.label(index))
                })?;
                Ok(Given { shape: shape.clone(), input: Input::Shards(shards) })
            }
        }
    }
}

/// Says which argument a value is for. It converts from `usize` and `&str`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentKey<'a> {
    /// Its position, not counting tokens.
    Index(usize),
    /// Its recorded name, the keys in that name's brackets joined with dots, or `argN`.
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
pub struct Argument(Value);

#[derive(Clone, Debug)]
enum Value {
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

/// An argument that has been checked.
#[derive(Clone)]
pub(super) struct Given {
    pub shape: Shape,
    pub input: Input,
}

/// An argument's data. It holds no handle, so it does not keep the client alive.
#[derive(Clone)]
pub(super) enum Input {
    Host(Box<Literal>),
    Device(Contents),
    /// Only until the launch has dealt them to its devices.
    Shards(Vec<Contents>),
}
