//! Python callables as callbacks, and their exceptions as errors.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::gil::attach;
use super::{to_array, to_literal};
use crate::channel::{BoxError, HostFunction, Message};
use crate::host::ReferenceManager;
use crate::ir::exception::Exception;
use crate::tensor::Literal;

fn call<T>(
    references: &ReferenceManager,
    work: impl FnOnce(Python<'_>) -> PyResult<T>,
) -> Result<T, BoxError> {
    let keep = |raised: PyErr| {
        let text = raised.to_string();
        let raised = references.manage(raised);
        Exception { text, raise: Box::new(move || attach(|py| raised.clone_ref(py)).ok()) }
    };
    Ok(attach(|py| work(py).map_err(keep))??)
}

fn to_arrays<'py>(py: Python<'py>, tensors: &[Literal]) -> PyResult<Bound<'py, PyTuple>> {
    let arrays: PyResult<Vec<_>> = tensors.iter().map(|tensor| to_array(py, tensor)).collect();
    PyTuple::new(py, arrays?)
}

/// A host function that calls `callable` with a NumPy array for each operand. That returns `None`,
/// an array, or a tuple or list of arrays, of exactly the types that the program expects.
///
/// An exception fails the execution, and converting the error to a `PyErr` gives it back.
pub fn host_function(references: &ReferenceManager, callable: Py<PyAny>) -> HostFunction {
    let manager = references.clone();
    HostFunction::locked(references, move |operands| {
        call(&manager, |py| {
            let reply = callable.bind(py).call1(to_arrays(py, &operands.arguments)?)?;
            if reply.is_none() {
                Ok(Vec::new())
            } else if reply.is_instance_of::<PyTuple>() || reply.is_instance_of::<PyList>() {
                reply.try_iter()?.map(|array| to_literal(&array?)).collect()
            } else {
                Ok(vec![to_literal(&reply)?])
            }
        })
    })
}

/// A callback for [`Subscription::into_callback`](crate::Subscription::into_callback) or
/// [`Streaming::into_callback`](crate::Streaming::into_callback) that calls
/// `callable(device, consumer, arrays)`, with a tuple of NumPy arrays.
///
/// An exception ends the subscription, and converting the error to a `PyErr` gives it back.
pub fn outfeed_callback(
    references: &ReferenceManager,
    callable: Py<PyAny>,
) -> impl FnMut(Message) -> Result<(), BoxError> + Send + use<> {
    let callable = references.manage(callable);
    let references = references.clone();
    move |message| {
        call(&references, |py| {
            let arrays = to_arrays(py, message.tensors())?;
            callable.bind(py).call1((message.device(), message.consumer(), arrays)).map(drop)
        })
    }
}
