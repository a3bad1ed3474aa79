//! CPython as the host, through [`pyo3`]: its GIL, its arrays and its callables.
//!
//! Give a client the [`Gil`] as its host lock. It then destroys Python objects and calls Python
//! functions only with the GIL held, gives the GIL up in every blocking wait, and leaves the
//! interpreter alone once that starts to exit. An [`Error`](crate::Error) converts to a `PyErr`,
//! which is the original exception if a callable raised one.
//!
//! ```
//! use hlostream::{Client, Config, python};
//! use pyo3::prelude::*;
//!
//! Python::initialize();
//! Python::attach(|py| {
//!     let client = Client::builder(Config::default()).host_lock(python::Gil::new(py)?).build()?;
//!     let array = py.import("numpy")?.call_method1("arange", (6.0,))?;
//!     let buffer = client.block_on(client.default_device().upload(python::to_literal(&array)?))?;
//!     let copy = python::to_array(py, &client.block_on(buffer.download())?)?;
//!     assert_eq!(copy.call_method0("sum")?.extract::<f64>()?, 15.0);
//!     PyResult::Ok(())
//! })?;
//! # PyResult::Ok(())
//! ```

mod array;
mod callable;
mod dtype;
mod gil;

pub use array::{share, to_array, to_literal};
pub use callable::{host_function, outfeed_callback};
pub use dtype::{to_dtype, to_element};
pub use gil::Gil;
