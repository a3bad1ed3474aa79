//! The runtime's errors as exceptions, and the exceptions of callbacks as errors.

use std::fmt;

use hlostream::{BoxError, ErrorKind, Managed, ReferenceManager};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(
    hlostream,
    Error,
    PyRuntimeError,
    "A failure of the runtime. Its `kind` says of which sort, such as \"cancelled\"."
);

/// What a callback raised, in a form that can be displayed and dropped without the GIL.
#[derive(Debug)]
struct Raised {
    text: String,
    exception: Managed<PyErr>,
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}

/// The error with which a callback that raised `exception` fails. It needs the GIL.
pub fn from_exception(references: &ReferenceManager, exception: PyErr) -> BoxError {
    Box::new(Raised { text: exception.to_string(), exception: references.manage(exception) })
}

/// `InvalidArgument` becomes `invalid_argument`.
fn kind_name(kind: ErrorKind) -> String {
    let mut name = String::new();
    for letter in format!("{kind:?}").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// The builder blames the line of Rust that called it. Python's traceback has the line that matters.
fn without_own_location(message: &str) -> &str {
    let own_folder = file!().trim_end_matches("error.rs");
    let rest = message.strip_prefix(own_folder).and_then(|rest| rest.split_once(": "));
    rest.map_or(message, |(_location, text)| text)
}

/// A new exception for `error`.
///
/// What a callback raised is its cause. Raising that again would add the waiter's frames to an
/// object that the runtime holds, in a cycle that Python's collector cannot see.
pub fn to_exception(error: &hlostream::Error) -> PyErr {
    Python::attach(|py| {
        let exception = Error::new_err(without_own_location(&error.to_string()).to_owned());
        if let Err(failure) = exception.value(py).setattr("kind", kind_name(error.kind())) {
            return failure;
        }
        if let Some(raised) = error.downcast_ref::<Raised>() {
            exception.set_cause(py, Some(raised.exception.clone_ref(py)));
        }
        exception
    })
}

pub fn invalid_argument(message: impl Into<String>) -> PyErr {
    to_exception(&hlostream::Error::new(ErrorKind::InvalidArgument, message))
}

pub trait OrRaise<T> {
    /// Turns the runtime's error into the package's exception.
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for hlostream::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| to_exception(&error))
    }
}
