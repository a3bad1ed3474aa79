//! A program's two ends: its parameters and constants, and its results.

use std::fmt;
use std::sync::Arc;

use super::draft::DraftParameter;
use super::tree::tensors;
use super::value::ValueKind;
use super::{Builder, Operand, Tree, Value};
use crate::error::{Result, ensure, err};
use crate::ir::{Graph, Module, Op};
use crate::runtime::{HostParts, Program};
use crate::tensor::{ElementType, Literal, Shape};

impl Builder {
    /// Adds the program's next argument, which calls and tensor files can give by `name`.
    #[track_caller]
    pub fn parameter(&self, name: &str, element: ElementType, dims: impl AsRef<[usize]>) -> Value {
        let shape = Shape::new(element, dims);
        self.tensor(|draft| {
            let outside = draft.graph.depth() == 0;
            ensure!(outside, InvalidProgram, "a loop or branch cannot add the parameter `{name}`");
            let taken = draft.parameters.iter().any(|parameter| parameter.name == name);
            ensure!(!taken, InvalidProgram, "there already is a parameter called `{name}`");
            shape.check_size()?;
            let value = draft.graph.parameter(shape);
            draft.parameters.push(DraftParameter { value, name: name.to_owned(), donated: false });
            Ok(value)
        })
    }

    /// Lets the first free result of the same shape take over the memory of `parameter`, in the
    /// launches that donate its buffer.
    #[track_caller]
    pub fn donate(&self, parameter: &Value) {
        let _ = self.edit(|draft| {
            let id = draft.id(parameter)?;
            let found = draft.parameters.iter_mut().find(|parameter| parameter.value == id);
            let found = found.ok_or_else(|| err!(InvalidProgram, "only a parameter is donated"))?;
            found.donated = true;
            Ok(())
        });
    }

    /// A tensor that is part of the program: a scalar, a `Vec` of elements or a [`Literal`].
    #[track_caller]
    pub fn constant(&self, tensor: impl Into<Literal>) -> Value {
        self.op(Op::Constant(tensor.into()), &[])
    }

    /// A tensor of these dimensions, filled by broadcasting `value`.
    #[track_caller]
    pub fn full(
        &self,
        element: ElementType,
        dims: impl AsRef<[usize]>,
        value: impl Into<Operand>,
    ) -> Value {
        value.into().of_type(self, element).astype(element).broadcast_to(dims)
    }

    /// A tensor of zeros.
    #[track_caller]
    pub fn zeros(&self, element: ElementType, dims: impl AsRef<[usize]>) -> Value {
        self.full(element, dims, 0)
    }

    /// The vector of the numbers from 0 up to but not including `length`.
    #[track_caller]
    pub fn arange(&self, element: ElementType, length: usize) -> Value {
        self.iota(Shape::new(element, [length]), 0)
    }

    #[track_caller]
    pub(super) fn iota(&self, shape: Shape, axis: usize) -> Value {
        self.op(Op::Iota { shape, axis }, &[])
    }

    /// A tuple of values. The program itself sees only their tensors, in order.
    pub fn tuple(&self, elements: impl IntoIterator<Item = Value>) -> Value {
        Value::new(self, ValueKind::Tuple(elements.into_iter().collect()))
    }

    /// Ends the program, which returns the tensors of `results` in order.
    ///
    /// Fails with the first mistake that was made in building it, or if it was built before.
    #[track_caller]
    pub fn build(&self, results: &impl Tree) -> Result<BuiltProgram> {
        let results = tensors(results);
        let results = self.edit(|draft| {
            let outside = draft.graph.depth() == 0;
            ensure!(outside, InvalidProgram, "a program cannot end inside a loop or branch");
            draft.ids(&results)
        })?;
        let draft = self.take()?;
        let graph = draft.graph.finish(results.into_vec());
        let module = Module {
            name: self.name().to_owned(),
            aliases: aliases(&graph, &draft.parameters),
            parameter_names: draft.parameters.into_iter().map(|p| Some(p.name)).collect(),
            graph,
            replicas: self.replicas(),
            partitions: 1,
        };
        Ok(BuiltProgram { module: Arc::new(module), host: draft.host })
    }
}

fn aliases(graph: &Graph, parameters: &[DraftParameter]) -> Vec<(usize, usize)> {
    let mut free = Vec::from_iter(graph.main().results.iter().map(|&v| Some(graph.shape(v))));
    let donated = parameters.iter().enumerate().filter(|(_, parameter)| parameter.donated);
    let pair = |(index, parameter): (usize, &DraftParameter)| {
        let result = free.iter().position(|&shape| shape == Some(graph.shape(parameter.value)))?;
        free[result] = None;
        Some((index, result))
    };
    donated.filter_map(pair).collect()
}

/// A finished program. It converts to a [`Program`], and displays as StableHLO text.
///
/// It holds the host functions and primitives that it calls, and passes them on to its executables.
/// In the text they are custom calls, to be bound again by whoever loads it.
#[derive(Clone)]
pub struct BuiltProgram {
    module: Arc<Module>,
    host: HostParts,
}

impl From<BuiltProgram> for Program {
    fn from(built: BuiltProgram) -> Self {
        Self::module(built.module, built.host)
    }
}

impl From<&BuiltProgram> for Program {
    fn from(built: &BuiltProgram) -> Self {
        built.clone().into()
    }
}

impl fmt::Display for BuiltProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.module, f)
    }
}

impl fmt::Debug for BuiltProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BuiltProgram").field(&self.module.name).finish()
    }
}
