//! Errors as Python's exceptions. Only the crate that defines [`Error`] can convert it.

use std::fmt;

use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyTimeoutError, PyValueError};

use crate::error::{Error, ErrorKind};

/// An exception that can be displayed and dropped without the GIL, which a `PyErr` would take.
pub struct Exception {
    pub text: String,
    /// Gives the exception itself, unless the interpreter has ended.
    pub raise: Box<dyn Fn() -> Option<PyErr> + Send + Sync>,
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exception").field(&self.text).finish()
    }
}

impl std::error::Error for Exception {}

/// The exception that a Python callback raised, with its traceback; otherwise the built-in one
/// that fits the error's kind.
impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        if let Some(exception) = error.downcast_ref::<Exception>()
            && let Some(raised) = (exception.raise)()
        {
            return raised;
        }
        let message = error.to_string();
        match error.kind() {
            ErrorKind::InvalidProgram
            | ErrorKind::InvalidArgument
            | ErrorKind::InvalidData
            | ErrorKind::InvalidConfig
            | ErrorKind::LimitExceeded => PyValueError::new_err(message),
            ErrorKind::Io => PyOSError::new_err(message),
            ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
            ErrorKind::DeadlineExceeded => PyTimeoutError::new_err(message),
            _ => PyRuntimeError::new_err(message),
        }
    }
}
