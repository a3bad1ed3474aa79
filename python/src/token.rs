//! The end of some work.

use pyo3::prelude::*;

use crate::pending::Pending;

#[pyclass(frozen, module = "hlostream._native")]
pub struct Token(pub hlostream::Token);

#[pymethods]
impl Token {
    fn outcome(&self) -> Pending {
        Pending::new(self.0.clone())
    }

    fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}
