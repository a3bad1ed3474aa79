//! Compiled programs, and their launches.

use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;
use hlostream::python::to_dtype;
use hlostream::{Call, Error, ErrorKind, HostFunction, HostTarget, Priority};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arguments::{Helpers, Reader};
use crate::buffer::Buffer;
use crate::conversions::{Array, device, duration};
use crate::error::{OrRaise, invalid_argument};
use crate::function::{self, Requests};
use crate::outfeed::Subscription;
use crate::pending::Pending;
use crate::run::{Launched, Run};
use crate::token::Token;
use crate::trees::{Paths, Place};
use crate::weights::Files;

/// An executable, with the options that Rust gives to each call instead.
#[pyclass(frozen, module = "hlostream._native")]
#[derive(Clone)]
pub struct Executable {
    inner: hlostream::Executable,
    /// The package sets them before it makes any call.
    paths: Arc<OnceLock<Paths>>,
    device: Option<hlostream::Device>,
    after: Vec<hlostream::Token>,
    donates: Vec<bool>,
    carries_state: bool,
}

/// A parameter's name, dimensions and dtype. One that the program ignores has no dtype.
type Parameter<'py> = (Option<String>, Bound<'py, PyTuple>, Option<Bound<'py, PyAny>>);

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

fn carries_state(executable: &hlostream::Executable) -> bool {
    executable.updated_arguments().into_iter().flatten().any(|index| executable.is_bound(index))
}

impl Executable {
    pub fn new(inner: hlostream::Executable) -> Self {
        Self {
            carries_state: carries_state(&inner),
            inner,
            paths: Arc::default(),
            device: None,
            after: Vec::new(),
            donates: Vec::new(),
        }
    }

    fn with_inner(&self, inner: hlostream::Executable) -> Self {
        Self { carries_state: carries_state(&inner), inner, ..self.clone() }
    }

    fn reader<'r, 'py>(
        &'r self,
        helpers: &'r Helpers,
        children: &'r Bound<'py, PyAny>,
        is_sharded: bool,
    ) -> PyResult<Reader<'r, 'py>> {
        Ok(Reader {
            helpers,
            parameters: self.inner.parameters(),
            paths: self.paths.get().ok_or_else(|| invalid_argument("the paths are not set"))?,
            donates: &self.donates,
            children,
            is_sharded,
            donated: Vec::new(),
        })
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

    /// The recorded names of all its parameters, and of its results.
    fn names(&self) -> (Vec<Option<&str>>, Vec<Option<String>>) {
        let parameters = self.inner.parameters().iter().map(hlostream::Parameter::name);
        (parameters.collect(), self.inner.result_names().to_vec())
    }

    fn updated_arguments(&self) -> Vec<Option<usize>> {
        self.inner.updated_arguments()
    }

    /// Sets the dotted path of each parameter, and further names for some.
    fn set_paths(&self, paths: Vec<String>, aliases: Vec<(String, usize)>) {
        self.paths.get_or_init(|| Paths::new(paths, aliases));
    }

    /// The whole of a result, from what each device has of it.
    fn assemble(&self, result: usize, shards: Vec<PyRef<'_, Buffer>>) -> PyResult<Pending> {
        let layout = self.inner.result_layouts().or_raise()?.into_iter().nth(result);
        let downloads = try_join_all(shards.iter().map(|shard| shard.0.download()));
        Ok(Pending::new(async move {
            let missing = || Error::new(ErrorKind::InvalidArgument, "there is no such result");
            let layout = layout.ok_or_else(missing)?;
            let mut shards = downloads.await?;
            if !layout.is_split() {
                shards.truncate(1);
            }
            layout.assemble(&shards).map(Array)
        }))
    }

    fn bind<'py>(
        &self,
        helpers: &Helpers,
        children: &Bound<'py, PyAny>,
        arguments: &Bound<'py, PyDict>,
        is_sharded: bool,
    ) -> PyResult<Self> {
        let mut reader = self.reader(helpers, children, is_sharded)?;
        let mut bound = self.inner.clone();
        for (place, value) in reader.named(arguments)? {
            let tensor = reader.tensor(&place, &value)?;
            bound = match &place {
                Place::Parameter(index) => bound.bind_arg(*index, tensor),
                Place::Unknown(path) => bound.bind_arg(path.as_str(), tensor),
            }
            .or_raise()?;
        }
        Ok(self.with_inner(bound))
    }

    fn load(&self, files: Files, ordinal: usize) -> PyResult<Pending> {
        let device = device(self.inner.client(), ordinal)?;
        let loaded = self.inner.load(&device, files.checkpoints()?);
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
        donates: Option<Vec<bool>>,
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
        if let Some(donates) = donates {
            changed.donates = donates;
        }
        Ok(changed)
    }

    fn subscribe(&self, consumer: u32) -> PyResult<Subscription> {
        let client = self.inner.client();
        let messages = client.receiver().subscribe_to(&self.inner, consumer).or_raise()?;
        Ok(Subscription::new(client, messages))
    }

    fn launch<'py>(
        &self,
        helpers: &Helpers,
        children: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
        is_streamed: bool,
        is_sharded: bool,
    ) -> PyResult<Run> {
        let call = self.reader(helpers, children, is_sharded)?.fill(self.call(), args, kwargs)?;
        let launched = match (is_streamed, is_sharded) {
            (false, false) => call.launch().map(Launched::Whole),
            (false, true) => call.launch_sharded().map(Launched::Sharded),
            (true, false) => call.stream().map(Launched::WholeStream),
            (true, true) => call.stream_sharded().map(Launched::ShardedStream),
        };
        let run = Run::new(self.inner.client(), launched.or_raise()?);
        // A step that is called for its updates alone must happen, though nothing keeps its result.
        if self.carries_state {
            run.detach();
        }
        Ok(run)
    }
}
