//! Runs built programs, and leaves them for `xla.py` if `HLOSTREAM_TEST_EXPORT` names a folder.

use std::fmt::{Debug, Display};
use std::path::Path;

use hlostream::builder::{Builder, Value};
use hlostream::*;

pub type Outcome = anyhow::Result<()>;

pub fn client(devices: usize) -> Client {
    let mut config = Config::default();
    (config.devices, config.threads) = (Some(devices), Some(2));
    let backend = std::env::var("HLOSTREAM_TEST_BACKEND");
    config.backend = backend.as_deref().unwrap_or("cpu").parse().unwrap();
    Client::new(config).unwrap()
}

pub async fn download(buffers: impl IntoIterator<Item = &Buffer>) -> Result<Vec<Literal>> {
    futures::future::try_join_all(buffers.into_iter().map(Buffer::download)).await
}

/// The results of one launch, by result and then by replica.
pub fn launch(executable: &Executable, arguments: &[Literal]) -> Vec<Literal> {
    let outputs = async {
        let outputs = executable.call().args(arguments).launch_sharded()?.await?;
        download(outputs.iter().flatten()).await
    };
    executable.client().block_on(outputs).unwrap()
}

pub fn compile(client: &Client, program: impl Into<Program>) -> Executable {
    client.block_on(client.compile(program)).unwrap()
}

/// Saves a program with the results that hlostream gave, under the name of the running test.
/// Without results, XLA only compiles it.
pub fn export(program: &impl Display, arguments: &[Literal], results: &[Literal]) {
    let Some(folder) = std::env::var_os("HLOSTREAM_TEST_EXPORT") else { return };
    let name = std::thread::current().name().unwrap().replace("::", "-");
    let path = Path::new(&folder).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(path.with_extension("mlir"), program.to_string()).unwrap();
    let arguments = arguments.iter().enumerate().map(|(n, tensor)| (format!("arg{n}"), tensor));
    let results = results.iter().enumerate().map(|(n, tensor)| (format!("out{n}"), tensor));
    TensorFile::write(path.with_extension("npz"), arguments.chain(results)).unwrap();
}

/// A program whose inputs are arguments, so that nothing is folded, and the values it must give.
pub struct Case {
    pub builder: Builder,
    arguments: Vec<Literal>,
    results: Vec<Value>,
    expected: Vec<(u32, Vec<f64>)>,
}

impl Case {
    pub fn new(replicas: usize) -> Self {
        let builder = Builder::replicated("case", replicas);
        Self { builder, arguments: Vec::new(), results: Vec::new(), expected: Vec::new() }
    }

    pub fn input<T: Element>(
        &mut self,
        dims: &[usize],
        data: impl IntoIterator<Item = T>,
    ) -> Value {
        self.arguments.push(Literal::new(dims, Vec::from_iter(data)).unwrap());
        self.builder.parameter(&format!("x{}", self.arguments.len()), T::TYPE, dims)
    }

    /// `data` holds the elements of each replica in turn.
    #[track_caller]
    pub fn expect<T: Into<f64>>(
        &mut self,
        value: Value,
        dims: &[usize],
        data: impl IntoIterator<Item = T>,
    ) {
        assert_eq!(value.shape().unwrap().dims(), dims);
        self.results.push(value.astype(ElementType::F64));
        let line = std::panic::Location::caller().line();
        self.expected.push((line, data.into_iter().map(Into::into).collect()));
    }

    /// Checks the program, and the one that its text parses to.
    pub fn check(self) {
        let program = self.builder.build(&self.results).unwrap();
        let replicas = self.builder.replicas();
        let client = client(self.builder.replicas());
        let results = launch(&compile(&client, &program), &self.arguments);
        for (result, (line, expected)) in results.chunks(replicas).zip(&self.expected) {
            let found = result.iter().flat_map(|part| part.as_slice::<f64>().unwrap());
            let found = Vec::from_iter(found.copied());
            assert!(close(&found, expected, 1e-5), "line {line}: {found:?} is not {expected:?}");
        }
        let parsed = compile(&client, Program::text(program.to_string()));
        assert_eq!(launch(&parsed, &self.arguments), results);
        export(&program, &self.arguments, &results);
    }
}

pub fn close(found: &[f64], expected: &[f64], tolerance: f64) -> bool {
    let near = |(a, b): (&f64, &f64)| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() / (1.0 + b.abs()) <= tolerance
    };
    found.len() == expected.len() && found.iter().zip(expected).all(near)
}

/// Asserts that `outcome` is an error whose message has all of `words`.
#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T>, words: &[&str]) -> Error {
    let error = outcome.expect_err("it should fail");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is not in: {error}");
    }
    error
}
