//! Compiled programs, and their launches.

use std::path::PathBuf;

use hlostream::{Argument, Call, HostFunction, HostTarget, Priority};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::array::{to_dtype, to_literal};
use crate::buffer::Buffer;
use crate::conversions::{device, duration};
use crate::error::{OrRaise, invalid_argument};
use crate::function::{self, Requests};
use crate::outfeed::Subscription;
use crate::pending::Pending;
use crate::run::{Launched, Run};
use crate::token::Token;

/// An executable, with the options that Rust gives to each call instead.
#[pyclass(frozen, module = "hlostream._native")]
#[derive(Clone)]
pub struct Executable {
    inner: hlostream::Executable,
    device: Option<hlostream::Device>,
    after: Vec<hlostream::Token>,
}

/// A parameter's name, dimensions and dtype. One that the program ignores has no dtype.
type Parameter<'py> = (Option<String>, Bound<'py, PyTuple>, Option<Bound<'py, PyAny>>);

/// A buffer, a list with a buffer for each device, or a NumPy array.
fn argument(value: &Bound<'_, PyAny>) -> PyResult<Argument> {
    if let Ok(buffer) = value.cast_exact::<Buffer>() {
        return Ok(Argument::from(&buffer.get().0));
    }
    if let Ok(shards) = value.cast_exact::<PyList>() {
        let shard = |shard: Bound<'_, PyAny>| Ok(shard.cast::<Buffer>()?.get().0.clone());
        return shards.iter().map(shard).collect::<PyResult<Vec<_>>>().map(Argument::from);
    }
    to_literal(value).map(Argument::from)
}

/// Reads a custom call's name, or `send:1`, `recv:1` or `callback:1`.
fn host_target(name: &str) -> HostTarget {
    let numbered = name.split_once(':').and_then(|(kind, rest)| Some((kind, rest.parse().ok()?)));
    match numbered {
        Some(("send", channel)) => HostTarget::Send(channel),
        Some(("recv", channel)) => HostTarget::Recv(channel),
        Some(("callback", index)) => HostTarget::Callback(index),
        _ => name.into(),
    }
}

impl Executable {
    pub fn new(inner: hlostream::Executable) -> Self {
        Self { inner, device: None, after: Vec::new() }
    }

    fn with_inner(&self, inner: hlostream::Executable) -> Self {
        Self { inner, ..self.clone() }
    }

    fn with_host_function(&self, target: &str, function: HostFunction) -> Self {
        self.with_inner(self.inner.with_function(host_target(target), function))
    }

    fn call(&self) -> Call<'_> {
        let mut call = self.inner.call();
        if let Some(device) = &self.device {
            call = call.on(device);
        }
        self.after.iter().cloned().fold(call, Call::after)
    }
}

#[pymethods]
impl Executable {
    /// The parameters that have no value yet.
    fn parameters<'py>(&self, py: Python<'py>) -> PyResult<Vec<Parameter<'py>>> {
        let mut parameters = Vec::new();
        for (index, parameter) in self.inner.parameters().iter().enumerate() {
            if self.inner.is_bound(index) {
                continue;
            }
            let name = parameter.name().map(str::to_owned);
            let dtype = to_dtype(py, parameter.element_type())?;
            let dtype = (!parameter.is_ignored()).then_some(dtype);
            parameters.push((name, PyTuple::new(py, parameter.dims())?, dtype));
        }
        Ok(parameters)
    }

    fn result_keys(&self) -> Vec<String> {
        self.inner.result_keys()
    }

    fn bind(&self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(self.with_inner(self.inner.bind_arg(name, argument(value)?).or_raise()?))
    }

    fn load(&self, files: Vec<PathBuf>, ordinal: usize) -> PyResult<Pending> {
        let loaded = self.inner.load(&device(self.inner.client(), ordinal)?, files);
        let this = self.clone();
        Ok(Pending::new(async move { Ok(this.with_inner(loaded.await?)) }))
    }

    fn with_function(&self, target: &str, adapter: Py<PyAny>) -> Self {
        self.with_host_function(target, function::locked(self.inner.client().references(), adapter))
    }

    /// Binds `target` to a queue of requests, which Python answers in its own time.
    fn with_requests(&self, target: &str) -> (Self, Requests) {
        let (function, requests) = function::queued(self.inner.client().references());
        (self.with_host_function(target, function), requests)
    }

    /// Changes the options that are given.
    fn with_options(
        &self,
        priority: Option<&str>,
        timeout_seconds: Option<f64>,
        discard_outfeed: Option<bool>,
        ordinal: Option<usize>,
        after: Vec<PyRef<'_, Token>>,
    ) -> PyResult<Self> {
        let mut options = *self.inner.options();
        options.priority = match priority {
            None => options.priority,
            Some("low") => Priority::Low,
            Some("normal") => Priority::Normal,
            Some("high") => Priority::High,
            Some(other) => {
                let expected = "expected the priority low, normal or high";
                return Err(invalid_argument(format!("{expected}, found {other}")));
            }
        };
        options.timeout = timeout_seconds.map(duration).transpose()?.or(options.timeout);
        options.discard_outfeed = discard_outfeed.unwrap_or(options.discard_outfeed);

        let mut changed = self.with_inner(self.inner.with_options(options));
        if let Some(ordinal) = ordinal {
            changed.device = Some(device(self.inner.client(), ordinal)?);
        }
        changed.after.extend(after.iter().map(|token| token.0.clone()));
        Ok(changed)
    }

    fn subscribe(&self, consumer: u32) -> PyResult<Subscription> {
        let client = self.inner.client();
        let messages = client.receiver().subscribe_to(&self.inner, consumer).or_raise()?;
        Ok(Subscription::new(client, messages))
    }

    fn launch(
        &self,
        positional: &Bound<'_, PyList>,
        named: Option<Vec<(String, Bound<'_, PyAny>)>>,
        is_streamed: bool,
        is_sharded: bool,
    ) -> PyResult<Run> {
        let mut call = self.call();
        for (name, value) in named.iter().flatten() {
            call = call.arg(name.as_str(), argument(value)?);
        }
        let values: PyResult<Vec<_>> = positional.iter().map(|value| argument(&value)).collect();
        let call = call.args(values?);
        let launched = match (is_streamed, is_sharded) {
            (false, false) => call.launch().map(Launched::Whole),
            (false, true) => call.launch_sharded().map(Launched::Sharded),
            (true, false) => call.stream().map(Launched::WholeStream),
            (true, true) => call.stream_sharded().map(Launched::ShardedStream),
        };
        Ok(Run::new(self.inner.client(), launched.or_raise()?))
    }
}
