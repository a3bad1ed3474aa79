//! Just enough of the runtime, as Python classes, for `checks.py`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hlostream::{Buffer, Client, Config, Executable, Infeed, Literal, Program, Token, python};
use pyo3::prelude::*;

use crate::programs::{ASK, double, outfeed, repeat, sum_infeed};

/// How many runs have been waited for, which tells the watchdog a slow test from a stuck one.
pub static RESULTS: AtomicU64 = AtomicU64::new(0);

#[pyclass(frozen)]
pub struct Runtime {
    client: Client,
    asking: Executable,
    /// Asks the host about each number from its infeed.
    relaying: Executable,
}

#[pyclass(frozen)]
pub struct Run {
    client: Client,
    token: Token,
    output: Buffer,
    infeed: Mutex<Option<Infeed>>,
}

impl Runtime {
    pub fn new(py: Python<'_>) -> PyResult<Self> {
        let config = Config::from_toml("threads = 2\ngarbage.max_delay_ms = 1")?;
        let client = Client::builder(config).host_lock(python::Gil::new(py)?).build()?;
        let compile = |text: String| client.block_on(client.compile(Program::text(text)));
        let relay = sum_infeed().replace("%term, %got", "%fed, %got");
        let relay = relay.replace("%one =", &(ASK.replace("%i", "%fed") + "\n%one ="));
        let asking = compile(repeat(&(outfeed(5, 2) + ASK)))?;
        let relaying = compile(relay)?;
        Ok(Self { client, asking, relaying })
    }

    fn tensor(&self, array: &Bound<'_, PyAny>, shared: bool) -> PyResult<Literal> {
        if !shared {
            return python::to_literal(array);
        }
        // SAFETY: the checks do not write to the arrays that they share.
        unsafe { python::share(self.client.references(), array) }
    }

    fn run(&self, token: Token, mut outputs: Vec<Buffer>, infeed: Option<Infeed>) -> Run {
        Run { client: self.client.clone(), token, output: outputs.remove(0), infeed: infeed.into() }
    }
}

#[pymethods]
impl Runtime {
    fn round_trip<'py>(
        &self,
        array: &Bound<'py, PyAny>,
        shared: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.tensor(array, shared)?;
        let buffer = self.client.block_on(self.client.default_device().upload(tensor))?;
        python::to_array(array.py(), &self.client.block_on(buffer.download())?)
    }

    /// Doubles `array` once `after` has ended.
    fn double(&self, array: &Bound<'_, PyAny>, shared: bool, after: &Run) -> PyResult<Run> {
        let tensor = self.tensor(array, shared)?;
        let program =
            self.client.block_on(self.client.compile(Program::text(double(array.len()?))))?;
        let run = program.call().args([tensor]).after(after.token.clone()).launch()?;
        Ok(self.run(run.token(), run.outputs()?, None))
    }

    /// Sends each number below `count` to `report`, and sums what `ask` returns for them.
    fn ask(&self, count: i32, ask: Py<PyAny>, report: Py<PyAny>) -> PyResult<Run> {
        let references = self.client.references();
        let call = self.asking.call().args([count]);
        let run = call.function("ask", python::host_function(references, ask)).stream()?;
        let outputs = run.outputs()?;
        Ok(self.run(run.into_callback(python::outfeed_callback(references, report)), outputs, None))
    }

    /// Gives what `ask` returns for one number from the infeed.
    fn relay(&self, ask: Py<PyAny>) -> PyResult<Run> {
        let ask = python::host_function(self.client.references(), ask);
        let mut run = self.relaying.call().args([1]).function("ask", ask).launch()?;
        let infeed = run.infeed()?;
        Ok(self.run(run.token(), run.outputs()?, Some(infeed)))
    }

    fn traceback_of_compile(&self) -> PyResult<String> {
        let program = self.client.block_on(self.client.compile(Program::text(double(1))))?;
        Ok(program.traceback().to_string())
    }

    fn release(&self, object: Py<PyAny>) {
        drop(self.client.references().manage(object));
    }

    fn collect(&self) {
        self.client.references().collect_garbage();
    }
}

#[pymethods]
impl Run {
    fn feed(&self, value: i32) -> PyResult<()> {
        let mut infeed = self.infeed.lock().unwrap().take().expect("it is fed once");
        Ok(self.client.block_on(infeed.push(&[value.into()]))?)
    }

    fn result<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.token.wait()?;
        RESULTS.fetch_add(1, Relaxed);
        python::to_array(py, &self.client.block_on(self.output.download())?)
    }
}
