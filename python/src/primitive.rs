//! Ops that Python defines, whose functions the cleaner releases.

use hlostream::builder::{self, Cleaner, PhaseGuard};
use hlostream::python::Gil;
use hlostream::{Config, ReferenceManager, Shape};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::conversions::{describe, to_shapes};
use crate::error::from_exception;
use crate::function::invoke;

/// Primitives belong to no client, so the process has one cleaner for them.
fn cleaner(py: Python<'_>) -> PyResult<&'static (Cleaner, ReferenceManager)> {
    static CLEANER: PyOnceLock<(Cleaner, ReferenceManager)> = PyOnceLock::new();
    CLEANER.get_or_try_init(py, || {
        let references = ReferenceManager::new(Gil::new(py)?, Config::default().garbage);
        Ok((Cleaner::new(&references), references))
    })
}

struct Functions {
    shape_rule: Py<PyAny>,
    implementation: Py<PyAny>,
    references: ReferenceManager,
}

impl Functions {
    fn result_shapes(&self, py: Python<'_>, operands: &[Shape]) -> PyResult<Vec<Shape>> {
        let results = self.shape_rule.bind(py).call1((describe(py, operands)?,))?;
        to_shapes(&results.extract::<Vec<_>>()?)
    }
}

#[pyclass(frozen, module = "hlostream._native")]
pub struct Primitive(pub builder::Primitive);

#[pymethods]
impl Primitive {
    #[new]
    fn new(
        py: Python<'_>,
        name: &str,
        shape_rule: Py<PyAny>,
        implementation: Py<PyAny>,
    ) -> PyResult<Self> {
        let (cleaner, references) = cleaner(py)?;
        Ok(Self(cleaner.primitive(
            name,
            Functions { shape_rule, implementation, references: references.clone() },
            |functions, operands| {
                let shapes = Python::attach(|py| functions.result_shapes(py, operands));
                shapes.map_err(|exception| from_exception(&functions.references, exception))
            },
            |functions, call| invoke(&functions.references, &functions.implementation, &call),
        )))
    }

    fn release(&self, py: Python<'_>) -> PyResult<()> {
        cleaner(py)?.0.release(&self.0);
        Ok(())
    }

    fn is_released(&self) -> bool {
        self.0.is_released()
    }
}

/// The time during which this thread constructs a program.
#[pyclass(unsendable, module = "hlostream._native")]
pub struct Phase(Option<PhaseGuard>);

#[pymethods]
impl Phase {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        Ok(Self(Some(cleaner(py)?.0.enter(builder::Phase::Constructing))))
    }

    fn end(&mut self) {
        self.0 = None;
    }
}
