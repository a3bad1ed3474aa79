//! Python's values as the runtime's, and back.

use std::time::Duration;

use hlostream::python::{self, to_array, to_dtype, to_element, to_literal};
use hlostream::{Device, Literal, Shape};
use pyo3::prelude::*;

use crate::error::invalid_argument;

pub fn device(client: &hlostream::Client, ordinal: usize) -> PyResult<Device> {
    let devices = client.devices();
    let count = devices.len();
    let missing = || invalid_argument(format!("there is no device {ordinal}: there are {count}"));
    devices.into_iter().nth(ordinal).ok_or_else(missing)
}

pub fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| invalid_argument(format!("expected a timeout in seconds, found {seconds}")))
}

/// A shape as Python writes it: its dimensions and its dtype.
pub type Described<'py> = (Vec<usize>, Bound<'py, PyAny>);

pub fn describe<'py>(py: Python<'py>, shapes: &[Shape]) -> PyResult<Vec<Described<'py>>> {
    let one = |shape: &Shape| Ok((shape.dims().to_vec(), to_dtype(py, shape.element_type())?));
    shapes.iter().map(one).collect()
}

pub fn to_shapes(described: &[Described<'_>]) -> PyResult<Vec<Shape>> {
    described.iter().map(|(dims, dtype)| Ok(Shape::new(to_element(dtype)?, dims))).collect()
}

/// A tensor that reaches Python as a new NumPy array.
pub struct Array(pub Literal);

impl<'py> IntoPyObject<'py> for Array {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        to_array(py, &self.0)
    }
}

pub fn to_arrays(tensors: Vec<Literal>) -> Vec<Array> {
    tensors.into_iter().map(Array).collect()
}

pub fn to_literals(arrays: &Bound<'_, PyAny>) -> PyResult<Vec<Literal>> {
    arrays.try_iter()?.map(|array| to_literal(&array?)).collect()
}

/// A tensor that reads a NumPy array in place.
pub fn share(client: &hlostream::Client, array: &Bound<'_, PyAny>) -> PyResult<Literal> {
    // SAFETY: Python cannot be kept from writing the array, so the package's manual forbids it.
    unsafe { python::share(client.references(), array) }
}
