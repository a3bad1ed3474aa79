//! The builder's values, whose methods and attributes are looked up in its tables.

use hlostream::builder::{self, Axes, Dynamic, Index};
use hlostream::python::{to_dtype, to_element};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyFloat, PyInt, PyList, PySlice, PyTuple};

use crate::error::OrRaise;

#[pyclass(frozen, from_py_object, module = "hlostream._native")]
#[derive(Clone)]
pub struct Value(pub builder::Value);

fn is_sequence(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>()
}

fn to_dynamic(object: &Bound<'_, PyAny>) -> PyResult<Dynamic> {
    if object.is_none() {
        Ok(Dynamic::None)
    } else if let Ok(value) = object.cast::<Value>() {
        Ok(Dynamic::Value(value.get().0.clone()))
    } else if object.is_instance_of::<PyBool>() {
        object.extract().map(Dynamic::Bool)
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Dynamic::Int)
    } else if object.is_instance_of::<PyFloat>() {
        object.extract().map(Dynamic::Float)
    } else if is_sequence(object) {
        object.try_iter()?.map(|item| to_dynamic(&item?)).collect()
    } else {
        Err(PyTypeError::new_err(format!("expected a value or a number, found {object:?}")))
    }
}

fn to_index(object: &Bound<'_, PyAny>) -> PyResult<Dynamic> {
    if object.is_none() {
        Ok(Index::new_axis().into())
    } else if object.is_instance_of::<PyEllipsis>() {
        Ok(Index::ellipsis().into())
    } else if object.is_instance_of::<PySlice>() {
        let part = |name| object.getattr(name)?.extract::<Option<isize>>();
        Ok(Index::slice(part("start")?, part("stop")?, part("step")?.unwrap_or(1)).into())
    } else if object.is_instance_of::<PyTuple>() {
        object.try_iter()?.map(|entry| to_index(&entry?)).collect()
    } else if object.is_instance_of::<PyList>() {
        Err(PyTypeError::new_err("give positions as a NumPy array or a value, not as a list"))
    } else {
        to_dynamic(object)
    }
}

fn to_kept_axes(object: &Bound<'_, PyAny>) -> PyResult<Dynamic> {
    let axes = if object.is_none() {
        Axes::from(..)
    } else if is_sequence(object) {
        Axes::from(object.extract::<Vec<isize>>()?)
    } else {
        Axes::from(object.extract::<isize>()?)
    };
    Ok(Axes::keep(axes).into())
}

fn to_object(py: Python<'_>, dynamic: Dynamic) -> PyResult<Bound<'_, PyAny>> {
    match dynamic {
        Dynamic::Bool(truth) => truth.into_bound_py_any(py),
        Dynamic::Int(number) => number.into_bound_py_any(py),
        Dynamic::Float(number) => number.into_bound_py_any(py),
        Dynamic::ElementType(element) => to_dtype(py, element),
        Dynamic::Value(value) => Value(value).into_bound_py_any(py),
        Dynamic::List(items) => {
            let items: PyResult<Vec<_>> =
                items.into_iter().map(|item| to_object(py, item)).collect();
            Ok(PyTuple::new(py, items?)?.into_any())
        }
        other => Err(PyTypeError::new_err(format!("Python has no form for {other:?}"))),
    }
}

impl Value {
    fn lacks(&self, name: &str) -> PyErr {
        PyAttributeError::new_err(format!("a {} has no attribute '{name}'", self.0.value_type()))
    }
}

#[pymethods]
impl Value {
    /// The names in both of its type's tables.
    fn names(&self) -> Vec<&'static str> {
        let kind = self.0.value_type();
        let methods = kind.methods().iter().map(|method| method.name());
        methods.chain(kind.attributes().iter().map(|attribute| attribute.name())).collect()
    }

    /// The parameters of the method `name`, or `None` if there is no such method.
    fn parameters(&self, name: &str) -> Option<Vec<&'static str>> {
        Some(self.0.value_type().method(name)?.parameters().to_vec())
    }

    fn attribute<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let attribute = self.0.value_type().attribute(name).ok_or_else(|| self.lacks(name))?;
        to_object(py, attribute.get(&self.0).or_raise()?)
    }

    fn call<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        arguments: Vec<Bound<'py, PyAny>>,
        keepdims: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let method = self.0.value_type().method(name).ok_or_else(|| self.lacks(name))?;
        let convert = |(&parameter, argument)| match parameter {
            "index" => to_index(argument),
            "element" => to_element(argument).map(Dynamic::from),
            "axes" if keepdims => to_kept_axes(argument),
            _ => to_dynamic(argument),
        };
        let arguments: PyResult<Vec<_>> =
            method.parameters().iter().zip(&arguments).map(convert).collect();
        to_object(py, method.call(&self.0, &arguments?).or_raise()?)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
