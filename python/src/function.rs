//! Host functions that Python implements.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};
use hlostream::{BoxError, CallAttribute, HostCall, HostFunction, Literal, ReferenceManager};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tokio::sync::{Mutex as AsyncMutex, mpsc, oneshot};

use crate::conversions::{Array, describe, to_arrays, to_literals};
use crate::error::from_exception;
use crate::pending::Pending;
use crate::token::Token;

type Reply = Result<Vec<Literal>, BoxError>;

fn to_object<'py>(py: Python<'py>, attribute: &CallAttribute) -> PyResult<Bound<'py, PyAny>> {
    match attribute {
        CallAttribute::Integer(number) => number.into_bound_py_any(py),
        CallAttribute::Float(number) => number.into_bound_py_any(py),
        CallAttribute::Text(text) => text.into_bound_py_any(py),
        CallAttribute::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        CallAttribute::Tensor(tensor) => Array(tensor.clone()).into_pyobject(py),
        CallAttribute::List(items) => {
            let items: PyResult<Vec<_>> = items.iter().map(|item| to_object(py, item)).collect();
            items?.into_bound_py_any(py)
        }
        CallAttribute::Dictionary(fields) => Ok(to_dict(py, fields)?.into_any()),
        other => Err(PyTypeError::new_err(format!("Python has no form for {other:?}"))),
    }
}

fn to_dict<'py>(
    py: Python<'py>,
    fields: &BTreeMap<String, CallAttribute>,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, field) in fields {
        dict.set_item(name, to_object(py, field)?)?;
    }
    Ok(dict)
}

/// A call's operands, its attributes, and the shapes that its results must have.
fn to_fields<'py>(py: Python<'py>, call: &HostCall) -> PyResult<Bound<'py, PyAny>> {
    let operands = to_arrays(call.arguments.clone());
    let attributes = to_dict(py, &call.attributes)?;
    (operands, attributes, describe(py, &call.result_shapes)?).into_bound_py_any(py)
}

/// Gives `adapter` the fields of `call`, for which it returns a list of arrays. The GIL is held.
pub fn invoke(references: &ReferenceManager, adapter: &Py<PyAny>, call: &HostCall) -> Reply {
    Python::attach(|py| {
        let reply = || to_literals(&adapter.bind(py).call1((to_fields(py, call)?,))?);
        reply().map_err(|exception| from_exception(references, exception))
    })
}

/// A function that calls `adapter` on a thread of the runtime's.
pub fn locked(references: &ReferenceManager, adapter: Py<PyAny>) -> HostFunction {
    let manager = references.clone();
    HostFunction::locked(references, move |call| invoke(&manager, &adapter, &call))
}

/// A function whose calls wait in a queue for an event loop to answer them.
pub fn queued(references: &ReferenceManager) -> (HostFunction, Requests) {
    const UNANSWERED: &str = "the event loop that was to answer has stopped";

    // Each device makes one call at a time, which bounds the queue.
    let (sender, receiver) = mpsc::unbounded_channel();
    let references = references.clone();
    let function = HostFunction::new(move |call| {
        let (reply, answer) = oneshot::channel();
        let request = Request { call, reply: Some(reply), references: references.clone() };
        // A request that is refused is dropped, which the wait for its answer reports.
        let _ = sender.send(request);
        async move { answer.await.map_err(|_| UNANSWERED)? }
    });
    (function, Requests(Arc::new(AsyncMutex::new(receiver))))
}

#[pyclass(frozen, module = "hlostream._native")]
pub struct Requests(Arc<AsyncMutex<mpsc::UnboundedReceiver<Request>>>);

#[pymethods]
impl Requests {
    /// Waits for the next request, or for `None` once `until` has resolved.
    fn next(&self, until: &Token) -> Pending {
        let receiver = self.0.clone();
        let until = until.0.clone();
        Pending::new(async move {
            let mut receiver = receiver.lock().await;
            Ok(match select(until, pin!(receiver.recv())).await {
                Either::Left(_) => None,
                Either::Right((request, _)) => request,
            })
        })
    }
}

#[pyclass(module = "hlostream._native")]
pub struct Request {
    call: HostCall,
    reply: Option<oneshot::Sender<Reply>>,
    references: ReferenceManager,
}

impl Request {
    fn send(&mut self, reply: Reply) {
        if let Some(sender) = self.reply.take() {
            // The execution may have been cancelled meanwhile.
            let _ = sender.send(reply);
        }
    }
}

#[pymethods]
impl Request {
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_fields(py, &self.call)
    }

    fn answer(&mut self, arrays: &Bound<'_, PyAny>) -> PyResult<()> {
        self.send(Ok(to_literals(arrays)?));
        Ok(())
    }

    fn fail(&mut self, exception: Bound<'_, PyAny>) {
        self.send(Err(from_exception(&self.references, PyErr::from_value(exception))));
    }
}
