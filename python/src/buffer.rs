//! A tensor on a device.

use futures::TryFutureExt;
use hlostream::python::to_dtype;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::conversions::{Array, device};
use crate::pending::Pending;

#[pyclass(frozen, module = "hlostream._native")]
pub struct Buffer(pub hlostream::Buffer);

#[pymethods]
impl Buffer {
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape().dims())
    }

    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_dtype(py, self.0.shape().element_type())
    }

    fn device(&self) -> usize {
        self.0.device().ordinal()
    }

    fn download(&self) -> Pending {
        Pending::new(self.0.download().map_ok(Array))
    }

    fn copy_to(&self, ordinal: usize) -> PyResult<Pending> {
        let device = device(self.0.device().client(), ordinal)?;
        Ok(Pending::new(self.0.copy_to(&device).map_ok(Self)))
    }

    fn delete(&self) {
        self.0.delete();
    }
}
