//! One compile, from input to code, and the two ways into it through the cache.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::cache::Outcome;
use super::compiled::{Body, Compiled, Form, Key, Parts};
use super::demand::Waiter;
use super::program::{HostParts, Input};
use super::signature::Signature;
use super::state::State;
use super::{Fingerprint, Parameter, Program};
use crate::channel::list_shapes;
use crate::compile::{self, plan::Plan};
use crate::error::{Result, ensure, err};
use crate::host::background::{DropElsewhere, offload, panic_message};
use crate::ir::Module;
use crate::pool;
use crate::stablehlo::Source;
use crate::tensor::{Blocks, ElementType, Shape};

/// A stage of a compile, and the key of its result in a [`Compilation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Reading and hashing the input. Its result is the fingerprint.
    Input,
    /// Parsing. Its result is the declared arguments.
    Parse,
    /// Inferring and verifying shapes, and lowering to the core ops. Its result is StableHLO.
    Graph,
    /// Wrapping the graph in a loop, for a program with a [sink](Program::sink). The loop takes
    /// the step's place as the result of [`Graph`](Self::Graph), and is this stage's too.
    Sink,
    /// The portable passes. Their result is StableHLO.
    OptimisedGraph,
    /// What each device runs. All run the optimised graph, so this has the same text.
    DeviceGraph,
    /// Fusion and buffer planning. Their result is the list of steps.
    Plan,
    /// The back end's code generation. Its result is the size of the code.
    Code,
    /// The shapes of the results, which come with the graph.
    OutputTypes,
    /// A hash of the optimised graph, which formatting and locations do not change.
    GraphId,
}

/// The resources of one compile: its input and options, and each stage's result and time.
///
/// [`Client::compile`](crate::Client::compile) uses one and drops each result when it can. To look
/// inside, give your own to [`Client::compile_with`](crate::Client::compile_with).
///
/// ```
/// use hlostream::{Client, Compilation, Config, Program, Stage};
///
/// # #[tokio::main] async fn main() -> hlostream::Result<()> {
/// let client = Client::new(Config::default())?;
/// let mut compilation = Compilation::new(Program::text(
///     "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
///        %y = stablehlo.tanh %x : tensor<4xf32>
///        return %y : tensor<4xf32>
///      }",
/// ));
/// client.compile_with(&mut compilation).await?;
/// assert_eq!(compilation.result(Stage::OutputTypes).unwrap(), "(tensor<4xf32>)");
/// compilation.clean();
/// assert!(compilation.timings().is_empty());
/// # Ok(()) }
/// ```
#[derive(Default)]
pub struct Compilation {
    program: Option<Program>,
    keeps_stages: bool,
    key: Option<Key>,
    text: Option<Arc<Cow<'static, [u8]>>>,
    text_bytes: usize,
    source: Option<Arc<DropElsewhere<Source>>>,
    signature: Option<Arc<Signature>>,
    graph: Option<Arc<Module>>,
    optimised: Option<Arc<Module>>,
    plan: Option<Arc<Plan>>,
    code_bytes: Option<usize>,
    host_steps: Vec<usize>,
    timings: Vec<(Stage, Duration)>,
}

impl Compilation {
    /// A compile of `program` that has not begun.
    pub fn new(program: impl Into<Program>) -> Self {
        Self { program: Some(program.into()), ..Self::default() }
    }

    /// Drops the input and every result, ready for [`set_program`](Self::set_program). Executables
    /// that it made stay usable.
    pub fn clean(&mut self) {
        *self = Self::default();
    }

    /// Cleans it, and makes `program` the input of the next compile.
    pub fn set_program(&mut self, program: impl Into<Program>) {
        *self = Self::new(program);
    }

    /// The input and its options, unless it is clean.
    pub fn program(&self) -> Option<&Program> {
        self.program.as_ref()
    }

    /// The program's arguments, once it has been parsed.
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.signature.as_ref().map(|signature| &*signature.parameters)
    }

    /// The result of `stage` as text, if the compile got that far. One with symbolic shapes and no
    /// [`argument_shapes`](Program::argument_shapes) ends after parsing.
    pub fn result(&self, stage: Stage) -> Option<String> {
        Some(match stage {
            Stage::Input => self.key.as_ref()?.fingerprint().to_string(),
            Stage::Parse => {
                let parameters: Vec<_> = self.parameters()?.iter().map(|p| p.to_string()).collect();
                format!("({})", parameters.join(", "))
            }
            Stage::Graph => self.graph.as_ref()?.to_string(),
            Stage::Sink => {
                self.key.as_ref()?.options.sink.as_ref().and(self.graph.as_ref())?.to_string()
            }
            Stage::OptimisedGraph | Stage::DeviceGraph => self.optimised.as_ref()?.to_string(),
            Stage::Plan => self.plan.as_ref()?.describe(&self.host_steps),
            Stage::Code => format!("{} bytes", self.code_bytes?),
            Stage::OutputTypes => {
                let graph = &self.graph.as_ref()?.graph;
                list_shapes(&graph.shapes(&graph.main().results))
            }
            Stage::GraphId => Fingerprint::of(&self.optimised.as_ref()?.graph).to_string(),
        })
    }

    /// How long each stage that does work of its own took, in order.
    pub fn timings(&self) -> &[(Stage, Duration)] {
        &self.timings
    }

    pub(super) async fn run_keeping_stages(
        &mut self,
        state: &Arc<State>,
    ) -> Result<(Form, HostParts)> {
        let program = std::mem::take(self).program;
        let program = program.ok_or_else(|| err!(InvalidArgument, "the compilation is clean"))?;
        let host = program.host.clone();
        let mut this = Self { keeps_stages: true, ..Self::new(program.clone()) };
        let (sender, receiver) = oneshot::channel();
        let waiter = Waiter::first();
        waiter.demand().queue(state, move |state| {
            let form = this.read(state, program).and_then(|key| this.run(state, key));
            let _ = sender.send((this, form));
        })?;
        let form;
        (*self, form) = receiver.await.map_err(|_| err!(Internal, "the compiler panicked"))?;
        Ok((form?, host))
    }

    fn timed<T>(&mut self, stage: Stage, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _span = tracing::debug_span!("stage", ?stage).entered();
        pool::check()?;
        let start = Instant::now();
        let result = work()?;
        self.timings.push((stage, start.elapsed()));
        Ok(result)
    }

    /// Gets the input into memory and identifies it.
    fn read(&mut self, state: &State, program: Program) -> Result<Key> {
        let Program { input, name, options, .. } = program;
        let mut text = None;
        let mut graph = None;
        let input = self.timed(Stage::Input, || {
            Ok(match input {
                Input::File(path) => {
                    let bytes = read_file(&path, state.config.limits.program_bytes);
                    let bytes = bytes.map_err(|error| error.at(&name))?;
                    Fingerprint::of(text.insert(Arc::new(bytes.into())))
                }
                Input::Bytes(bytes) => Fingerprint::of(text.insert(bytes)),
                Input::Module(module) => Fingerprint::of(graph.insert(module)),
            })
        })?;
        (self.text, self.graph) = (text, graph);
        Ok(self.key.insert(Key { input, name, options }).clone())
    }

    /// Runs the remaining stages. A panic in one is a bug, but fails only this compile.
    fn run(&mut self, state: &State, key: Key) -> Result<Form> {
        let _span = tracing::info_span!("compile", program = &*key.name).entered();
        catch_unwind(AssertUnwindSafe(|| self.run_stages(state, key))).unwrap_or_else(|panic| {
            Err(err!(Internal, "the compiler panicked: {}", panic_message(&*panic)))
        })
    }

    fn run_stages(&mut self, state: &State, key: Key) -> Result<Form> {
        // A program that is compiled again, for other stored types, begins as its optimised graph.
        if self.optimised.is_some() {
            let stored_types = key.options.stored_types.clone();
            return self.generate(state, key, stored_types);
        }
        let limits = &state.config.limits;
        let entry = &key.options.entry;
        if let Some(text) = self.text.take() {
            self.text_bytes = text.len();
            let source = self.timed(Stage::Parse, || match Arc::try_unwrap(text) {
                Ok(own) => Source::parse(own, &key.name, limits),
                Err(shared) => Source::parse(&**shared, &key.name, limits),
            })?;
            self.source = Some(Arc::new(DropElsewhere::new(source)));
        }
        let source = self.source.take();
        let mut signature = match (&source, &self.graph) {
            (Some(source), _) => Signature::of_source(source, entry)?,
            (None, Some(module)) => Signature::of_module(module),
            (None, None) => return Err(err!(Internal, "the compilation has no input")),
        };
        let mut stored_types = key.options.stored_types.clone();
        if let Some(mut shapes) = key.options.shapes.clone() {
            if key.options.sink.is_none() {
                signature.check_all(&shapes, Signature::check_widening)?;
                stored_types = stored_types.or(signature.take_stored_types(&mut shapes));
            }
            signature.specialise(&shapes)?;
        }
        let signature = self.signature.insert(Arc::new(signature)).clone();
        if let Some(source) = source {
            let Some(shapes) = signature.shapes() else {
                ensure!(
                    key.options.sink.is_none(),
                    InvalidArgument,
                    "loop sink: {} has symbolic shapes, and no `argument_shapes` are given",
                    key.name
                );
                let body = Body::Symbolic(source);
                return Ok(Form { key, signature, size_bytes: self.text_bytes, body });
            };
            let graph = self.timed(Stage::Graph, || source.import(entry, &shapes, limits))?;
            self.graph = Some(Arc::new(graph));
        }
        if let Some(sink) = &key.options.sink
            && let Some(step) = self.graph.take()
        {
            let sink = sink.resolve(&step.parameter_names, &signature.result_names)?;
            let sunk = self.timed(Stage::Sink, || sink.apply(&step))?;
            self.signature = Some(Arc::new(signature.without(&sink.fed)));
            self.graph = Some(Arc::new(sunk));
        }
        let graph = if self.keeps_stages { self.graph.clone() } else { self.graph.take() };
        let graph = graph.ok_or_else(|| err!(Internal, "the compilation has no graph"))?;
        let optimise = move || compile::optimise(&graph, limits).map(Arc::new);
        self.optimised = Some(self.timed(Stage::OptimisedGraph, optimise)?);
        self.generate(state, key, stored_types)
    }

    /// From the optimised graph to code.
    fn generate(
        &mut self,
        state: &State,
        key: Key,
        stored_types: Option<Vec<ElementType>>,
    ) -> Result<Form> {
        let ready = self.optimised.clone().zip(self.signature.clone());
        let (mut module, mut signature) =
            ready.ok_or_else(|| err!(Internal, "the compilation has no optimised graph"))?;
        if let Some(types) = &stored_types {
            module = Arc::new(compile::with_stored_types(&module, types)?);
            signature = Arc::new(signature.with_element_types(types));
        }
        let plan = || compile::plan(&module, &state.config, &key.options.blocks).map(Arc::new);
        let plan = self.timed(Stage::Plan, plan)?;
        self.plan = Some(plan.clone());
        let code = self.timed(Stage::Code, || state.backend.compile(&plan))?;
        self.code_bytes = Some(code.size_bytes());
        self.host_steps = code.host_steps();
        let compiled = Compiled::new(Parts { module, plan, code }, state)?;
        let size_bytes = compiled.memory.constant_bytes + compiled.memory.code_bytes;
        Ok(Form { key, signature, size_bytes, body: Body::Compiled(Arc::new(compiled)) })
    }
}

impl fmt::Debug for Compilation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compilation").field(&self.program).field(&self.timings).finish()
    }
}

fn read_file(path: &Path, limit_bytes: usize) -> Result<Vec<u8>> {
    let io = |error: std::io::Error| err!(Io, "{error}").caused_by(error);
    let file = File::open(path).map_err(io)?;
    let limit = limit_bytes as u64;
    let length = file.metadata().map_err(io)?.len();
    let mut text = Vec::new();
    if length <= limit {
        let room = text.try_reserve_exact(length as usize);
        room.map_err(|_| err!(OutOfMemory, "no host memory for its {length} bytes"))?;
        // A pipe has no length, so the limit must also hold while reading.
        file.take(limit.saturating_add(1)).read_to_end(&mut text).map_err(io)?;
    }
    ensure!(
        length <= limit && text.len() <= limit_bytes,
        LimitExceeded,
        "the program is longer than `limits.program_bytes` ({limit_bytes})"
    );
    Ok(text)
}

/// Compiles `program` on a blocking thread, unless the cache has it.
pub(super) async fn through_cache(state: &Arc<State>, program: Program) -> Result<Form> {
    let state = state.clone();
    let span = tracing::Span::current();
    let started = offload(move || {
        let _span = span.enter();
        let mut compilation = Compilation::default();
        let key = compilation.read(&state, program)?;
        Ok(start(&state, key, compilation))
    });
    started.await?.wait().await
}

/// Queues the rest of `compilation`, unless the cache has `key` or is waiting for it.
fn start(state: &Arc<State>, key: Key, mut compilation: Compilation) -> Outcome {
    let (outcome, claimed) = state.cache.claim(&key);
    if !claimed {
        if compilation.text.is_some() || compilation.graph.is_some() {
            // Freeing a large input is slow.
            drop(DropElsewhere::new(compilation));
        }
        return outcome;
    }
    let demand = outcome.demand();
    let own_key = key.clone();
    let own_demand = demand.clone();
    let queued = demand.queue(state, move |state| {
        let form = compilation.run(state, own_key.clone());
        state.cache.complete(&own_key, &own_demand, form);
    });
    if let Err(error) = queued {
        state.cache.complete(&key, demand, Err(error));
    }
    outcome
}

/// Starts compiling a program for arguments of `shapes`, which fix its symbolic sizes and may have
/// the element types of stored weights, unless the cache has that. It never blocks.
pub(super) fn specialise(state: &Arc<State>, form: &Form, mut shapes: Vec<Shape>) -> Outcome {
    let mut key = form.key.clone();
    key.options.stored_types = form.signature.take_stored_types(&mut shapes);
    let mut compilation = Compilation::default();
    match &form.body {
        Body::Symbolic(source) => {
            key.options.shapes = Some(shapes);
            compilation.source = Some(source.clone());
        }
        Body::Compiled(compiled) => {
            key.options
                .stored_types
                .get_or_insert_with(|| shapes.iter().map(Shape::element_type).collect());
            compilation.optimised = Some(compiled.parts.module.clone());
            compilation.signature = Some(form.signature.clone());
        }
    }
    start(state, key, compilation)
}

/// A program as it is for arguments that are held in these blocks, as well as any that already are.
pub(super) async fn with_blocks(
    state: &Arc<State>,
    form: &Form,
    mut blocks: Vec<Option<Blocks>>,
) -> Result<Form> {
    let mut key = form.key.clone();
    blocks.iter_mut().zip(&key.options.blocks).for_each(|(new, old)| *new = old.or(*new));
    key.options.blocks = blocks;
    let Body::Compiled(compiled) = &form.body else { return Ok(Form { key, ..form.clone() }) };
    let compilation = Compilation {
        optimised: Some(compiled.parts.module.clone()),
        signature: Some(form.signature.clone()),
        ..Compilation::default()
    };
    start(state, key, compilation).wait().await
}
