//! The builder. Every method reports a mistake at once, so that Python's traceback shows its line.

use std::cell::OnceCell;

use hlostream::builder;
use hlostream::python::{to_element, to_literal};
use pyo3::prelude::*;

use crate::client::Source;
use crate::conversions::{Described, to_shapes};
use crate::error::{OrRaise, invalid_argument};
use crate::primitive::Primitive;
use crate::value::Value;

fn unwrap(values: Vec<Value>) -> Vec<builder::Value> {
    values.into_iter().map(|value| value.0).collect()
}

fn wrap(values: Vec<builder::Value>) -> Vec<Value> {
    values.into_iter().map(Value).collect()
}

/// Calls the Python functions that write the blocks of one op, until one raises.
#[derive(Default)]
struct Blocks {
    raised: OnceCell<PyErr>,
}

impl Blocks {
    fn write(
        &self,
        function: &Bound<'_, PyAny>,
        parameters: Vec<builder::Value>,
    ) -> Vec<builder::Value> {
        if self.raised.get().is_some() {
            return parameters;
        }
        let returned = function.call1((wrap(parameters.clone()),));
        returned.and_then(|values| values.extract()).map(unwrap).unwrap_or_else(|exception| {
            let _ = self.raised.set(exception);
            parameters
        })
    }

    fn check(self) -> PyResult<()> {
        self.raised.into_inner().map_or(Ok(()), Err)
    }
}

#[pyclass(frozen, module = "hlostream._native")]
pub struct Builder(builder::Builder);

impl Builder {
    fn checked(&self, value: builder::Value) -> PyResult<Value> {
        self.0.check().or_raise()?;
        Ok(Value(value))
    }

    fn all_checked(&self, values: Vec<builder::Value>) -> PyResult<Vec<Value>> {
        self.0.check().or_raise()?;
        Ok(wrap(values))
    }
}

#[pymethods]
impl Builder {
    #[new]
    fn new(name: &str, replicas: usize) -> PyResult<Self> {
        let builder = builder::Builder::replicated(name, replicas);
        builder.check().or_raise()?;
        Ok(Self(builder))
    }

    fn parameter(&self, name: &str, dims: Vec<usize>, dtype: &Bound<'_, PyAny>) -> PyResult<Value> {
        self.checked(self.0.parameter(name, to_element(dtype)?, dims))
    }

    fn constant(&self, array: &Bound<'_, PyAny>) -> PyResult<Value> {
        self.checked(self.0.constant(to_literal(array)?))
    }

    fn replica_id(&self) -> PyResult<Value> {
        self.checked(self.0.replica_id())
    }

    fn concatenate(&self, values: Vec<Value>, axis: isize) -> PyResult<Value> {
        self.checked(self.0.concatenate(&unwrap(values), axis))
    }

    fn outfeed(&self, consumer: u32, values: Vec<Value>) -> PyResult<()> {
        self.0.outfeed(consumer, &unwrap(values));
        self.0.check().or_raise()
    }

    fn infeed(&self, shapes: Vec<Described<'_>>) -> PyResult<Vec<Value>> {
        self.all_checked(self.0.infeed(&to_shapes(&shapes)?))
    }

    fn custom_call(
        &self,
        target: &str,
        operands: Vec<Value>,
        shapes: Vec<Described<'_>>,
    ) -> PyResult<Vec<Value>> {
        self.all_checked(self.0.custom_call(target, &unwrap(operands), &to_shapes(&shapes)?))
    }

    fn apply(&self, primitive: &Primitive, operands: Vec<Value>) -> PyResult<Vec<Value>> {
        let results = self.checked(self.0.apply(&primitive.0, &unwrap(operands)))?;
        Ok(wrap(results.0.elements().or_raise()?.to_vec()))
    }

    fn while_loop(
        &self,
        state: Vec<Value>,
        condition: &Bound<'_, PyAny>,
        body: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<Value>> {
        let blocks = Blocks::default();
        let write_condition = |state| {
            let written = blocks.write(condition, state);
            <[_; 1]>::try_from(written).map(|[only]| only).unwrap_or_else(|_| {
                let _ = blocks.raised.set(invalid_argument("a condition must return one value"));
                self.0.constant(false)
            })
        };
        let last =
            self.0.while_loop(unwrap(state), write_condition, |state| blocks.write(body, state));
        blocks.check()?;
        self.all_checked(last)
    }

    fn cond(
        &self,
        predicate: &Value,
        on_true: &Bound<'_, PyAny>,
        on_false: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<Value>> {
        let blocks = Blocks::default();
        let results = self.0.cond(
            &predicate.0,
            || blocks.write(on_true, Vec::new()),
            || blocks.write(on_false, Vec::new()),
        );
        blocks.check()?;
        self.all_checked(results)
    }

    /// The program, and its text.
    fn build(&self, results: Vec<Value>) -> PyResult<(Source, String)> {
        let built = self.0.build(&unwrap(results)).or_raise()?;
        Ok((Source((&built).into()), built.to_string()))
    }
}
