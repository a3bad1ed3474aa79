//! The values of a program under construction.

use std::fmt;
use std::sync::Arc;

use super::Builder;
use super::axes::axis_below;
use crate::error::{Error, Result, err};
use crate::ir::{GraphBuilder, Op, ValueId};
use crate::tensor::{ElementType, Shape};

/// A tensor, tuple or token in a program that is being built. Clones are the same value.
///
/// Binary operations broadcast as NumPy's do. Their tensors must have one element type, since
/// nothing is promoted; a Rust number [takes the type](super::Operand) of the tensor that it meets.
/// A negative axis counts from the end. The operators are `+ - * / % & | ^ << >>`, `-` and `!`, on
/// values and on references, with StableHLO's meaning: integers divide toward zero, as in Rust.
///
/// An operation that fails records the mistake in the [`Builder`], and gives an invalid value.
#[derive(Clone)]
#[must_use]
pub struct Value {
    builder: Builder,
    pub(super) kind: ValueKind,
}

#[derive(Clone)]
pub(super) enum ValueKind {
    Tensor(TensorValue),
    Tuple(Arc<[Value]>),
    /// Effects keep their program order, so a token holds nothing.
    Token,
    Invalid(Error),
}

#[derive(Clone)]
pub(super) struct TensorValue {
    pub id: ValueId,
    pub shape: Shape,
    /// The serial number of the block in which it may be used.
    pub scope: usize,
}

/// What a [`Value`] is. Each type has a table of [methods](Self::method) and one of
/// [attributes](Self::attribute), for a host language to call by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ValueType {
    /// An array of numbers.
    Tensor,
    /// A sequence of values.
    Tuple,
    /// A mark in the order of effects.
    Token,
}

impl ValueType {
    /// `tensor`, `tuple` or `token`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tensor => "tensor",
            Self::Tuple => "tuple",
            Self::Token => "token",
        }
    }

    /// The type of this [name](Self::name), if it is known.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Tensor, Self::Tuple, Self::Token].into_iter().find(|known| known.name() == name)
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Value {
    pub(super) fn new(builder: &Builder, kind: ValueKind) -> Self {
        Self { builder: builder.clone(), kind }
    }

    /// The builder whose program it belongs to.
    pub fn builder(&self) -> &Builder {
        &self.builder
    }

    /// What it is. An invalid value counts as a tensor.
    pub fn value_type(&self) -> ValueType {
        match self.kind {
            ValueKind::Tensor(_) | ValueKind::Invalid(_) => ValueType::Tensor,
            ValueKind::Tuple(_) => ValueType::Tuple,
            ValueKind::Token => ValueType::Token,
        }
    }

    /// The error for a value that should have been of another type.
    pub(super) fn not_a(&self, expected: ValueType) -> Error {
        match &self.kind {
            ValueKind::Invalid(mistake) => mistake.clone(),
            _ => err!(InvalidProgram, "expected a {expected}, found {self:?}"),
        }
    }

    pub(super) fn tensor(&self) -> Result<&TensorValue> {
        match &self.kind {
            ValueKind::Tensor(tensor) => Ok(tensor),
            _ => Err(self.not_a(ValueType::Tensor)),
        }
    }

    /// The shape of a tensor. For an invalid value, the error is the mistake behind it.
    pub fn shape(&self) -> Result<&Shape> {
        Ok(&self.tensor()?.shape)
    }

    pub(super) fn dims(&self) -> Result<&[usize]> {
        self.shape().map(Shape::dims)
    }

    pub(super) fn element(&self) -> Result<ElementType> {
        self.shape().map(Shape::element_type)
    }

    /// The position of `axis` among this tensor's dimensions.
    pub(super) fn axis(&self, axis: isize) -> Result<usize> {
        axis_below(axis, self.shape()?.rank(), self.shape()?)
    }

    /// The size of one dimension, or 0 after recording a mistake if there is none such.
    #[track_caller]
    pub fn dim(&self, axis: isize) -> usize {
        let size = self.axis(axis).and_then(|axis| Ok(self.dims()?[axis]));
        let _ = self.builder.edit(|_| size.clone());
        size.unwrap_or(0)
    }

    /// The values of a tuple. Fails for any other type.
    pub fn elements(&self) -> Result<&[Value]> {
        match &self.kind {
            ValueKind::Tuple(elements) => Ok(elements),
            _ => Err(self.not_a(ValueType::Tuple)),
        }
    }

    /// One value of a tuple. A negative position counts from the end.
    #[track_caller]
    pub fn get(&self, position: isize) -> Value {
        self.compose(|| {
            let elements = self.elements()?;
            let at = axis_below(position, elements.len(), "");
            let at = at.map_err(|_| err!(InvalidProgram, "{self:?} has no element {position}"))?;
            Ok(elements[at].clone())
        })
    }

    /// A token that comes after both this token and `other`.
    #[track_caller]
    pub fn join(&self, other: &Value) -> Value {
        self.compose(|| self.check_token().and(other.check_token()).map(|()| self.clone()))
    }

    pub(super) fn check_token(&self) -> Result<()> {
        matches!(self.kind, ValueKind::Token)
            .then_some(())
            .ok_or_else(|| self.not_a(ValueType::Token))
    }

    /// See [`Builder::compose`].
    #[track_caller]
    pub(super) fn compose(&self, operations: impl FnOnce() -> Result<Value>) -> Value {
        self.builder.compose(operations)
    }

    /// Appends a core op on this tensor alone.
    #[track_caller]
    pub(super) fn op(&self, op: Op) -> Value {
        self.builder.op(op, std::slice::from_ref(self))
    }

    /// Appends what one of the IR's lowerings makes of this tensor.
    #[track_caller]
    pub(super) fn lower(
        &self,
        lowering: impl FnOnce(&mut GraphBuilder, ValueId) -> Result<ValueId>,
    ) -> Value {
        self.builder.tensor(|draft| {
            let id = draft.id(self)?;
            lowering(&mut draft.graph, id)
        })
    }
}

/// Writes its type: `tuple<tensor<2xf32>, token>`.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            ValueKind::Tensor(tensor) => write!(f, "{}", tensor.shape),
            ValueKind::Tuple(elements) => {
                let elements = Vec::from_iter(elements.iter().map(|value| format!("{value:?}")));
                write!(f, "tuple<{}>", elements.join(", "))
            }
            ValueKind::Token => f.write_str("token"),
            ValueKind::Invalid(_) => f.write_str("invalid"),
        }
    }
}
