//! A compiled program, with what has been bound to it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::binding::BoundArguments;
use super::compiled::{Body, Compiled, Form};
use super::program::HostParts;
use super::signature::Signature;
use super::state::next_id;
use super::{
    Call, Client, Consumer, Device, ExecutableInfo, ExecuteOptions, Fingerprint, MemoryUsage,
    Parameter, compilation,
};
use crate::channel::{Functions, HostFunction};
use crate::error::{Result, err};
use crate::host::Traceback;
use crate::ir::HostTarget;
use crate::tensor::Shape;
use crate::tensor::path::result_keys;

/// A device's place in a program for several devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LogicalId {
    /// What `replica_id` gives there.
    pub replica: usize,
    /// What `partition_id` gives there.
    pub partition: usize,
}

/// A compiled program. It keeps its client alive, and any number of tasks can call it at once.
///
/// Binding weights, host functions or options gives a new handle to the same program, and leaves
/// this one as it was. The methods that describe the compiled code fail if the executable was
/// [deleted](Self::delete), or [is symbolic](Self::is_symbolic).
///
/// ```
/// # use hlostream::*;
/// # async fn example(client: Client) -> Result<()> {
/// let model = client.compile(Program::file("model.mlir")).await?;
/// println!("{}: {:?}", model.fingerprint(), model.memory_usage()?);
/// let weights = client.default_device().load("model.safetensors").await?;
/// let model = model.bind(&weights)?;
/// let outputs = model.call().arg("x", vec![1.0f32, 2.0]).await?;
/// model.delete();
/// assert!(model.call().launch().is_err());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Executable {
    shared: Arc<Shared>,
    pub(super) bindings: Arc<Bindings>,
}

struct Shared {
    id: u64,
    client: Client,
    name: Arc<str>,
    fingerprint: Fingerprint,
    signature: Arc<Signature>,
    symbolic: bool,
    traceback: Traceback,
    /// `None` once deleted.
    live: Mutex<Option<Arc<Live>>>,
}

/// What deleting lets go of, and what executions in flight hold on to.
pub(super) struct Live {
    pub form: Form,
    kept: Mutex<Vec<Arc<dyn Send + Sync>>>,
}

#[derive(Clone)]
pub(super) struct Bindings {
    pub arguments: BoundArguments,
    pub functions: Arc<Functions>,
    pub options: ExecuteOptions,
}

impl Executable {
    pub(super) fn new(client: Client, form: Form, host: HostParts, traceback: Traceback) -> Self {
        let id = next_id();
        let name = form.key.name.clone();
        let fingerprint = form.key.fingerprint();
        let info = ExecutableInfo {
            name: name.to_string(),
            fingerprint,
            size_bytes: form.size_bytes,
            origin: traceback.clone(),
        };
        client.state().executables.insert(id, info);
        let bindings = Bindings {
            arguments: BoundArguments::none(form.signature.parameters.len()),
            functions: Arc::new(host.functions),
            options: ExecuteOptions::default(),
        };
        let signature = form.signature.clone();
        let symbolic = matches!(form.body, Body::Symbolic(_));
        let live = Mutex::new(Some(Arc::new(Live { form, kept: Mutex::new(host.kept) })));
        let shared = Shared { id, client, name, fingerprint, signature, symbolic, traceback, live };
        Self { shared: Arc::new(shared), bindings: Arc::new(bindings) }
    }

    pub(super) fn id(&self) -> u64 {
        self.shared.id
    }

    pub(super) fn signature(&self) -> &Signature {
        &self.shared.signature
    }

    pub(super) fn live(&self) -> Result<Arc<Live>> {
        let live = self.shared.live.lock().clone();
        live.ok_or_else(|| err!(InvalidArgument, "the executable {} was deleted", self.name()))
    }

    fn compiled(&self) -> Result<Arc<Compiled>> {
        self.live()?.form.compiled().cloned()
    }

    /// Begins a launch.
    #[track_caller]
    pub fn call(&self) -> Call<'_> {
        Call::new(self)
    }

    /// A handle whose bound arguments `change` has changed.
    pub(super) fn with_arguments(
        &self,
        change: impl FnOnce(&mut BoundArguments) -> Result<()>,
    ) -> Result<Self> {
        let mut changed = self.clone();
        change(&mut Arc::make_mut(&mut changed.bindings).arguments)?;
        Ok(changed)
    }

    /// Binds the function that the program calls through `target`, in place of any bound before.
    #[must_use]
    pub fn with_function(&self, target: impl Into<HostTarget>, function: HostFunction) -> Self {
        let mut changed = self.clone();
        let bindings = Arc::make_mut(&mut changed.bindings);
        Arc::make_mut(&mut bindings.functions).insert(target.into(), function);
        changed
    }

    /// Sets the options that its calls start from.
    #[must_use]
    pub fn with_options(&self, options: ExecuteOptions) -> Self {
        let mut changed = self.clone();
        Arc::make_mut(&mut changed.bindings).options = options;
        changed
    }

    /// The options that its calls start from.
    pub fn options(&self) -> &ExecuteOptions {
        &self.bindings.options
    }

    /// Whether the program has symbolic dimensions, and so is compiled for each launch's shapes.
    pub fn is_symbolic(&self) -> bool {
        self.shared.symbolic
    }

    /// A new executable for arguments of just these shapes (bound ones included), with the same
    /// bindings. It compiles off the executor, through the cache. Dropping the future is as for
    /// [`Client::compile`].
    ///
    /// A shape may have `bf16` or `f16` for a wider float, which the program then takes as it is.
    #[track_caller]
    pub fn specialise<S: IntoIterator<Item = Shape>>(
        &self,
        shapes: S,
    ) -> impl Future<Output = Result<Self>> + Send + 'static + use<S> {
        let this = self.clone();
        let traceback = self.client().traceback();
        let mut shapes: Vec<_> = shapes.into_iter().collect();
        async move {
            let live = this.live()?;
            let state = this.client().state();
            state.check_open()?;
            let signature = this.signature();
            signature.check_all(&shapes, Signature::check_widening)?;
            this.bindings.arguments.apply_stored_types(&mut shapes);
            if !this.is_symbolic()
                && shapes.iter().zip(this.parameters()).all(|(s, p)| p.accepts(s))
            {
                return Ok(this.clone());
            }
            let form = compilation::specialise(state, &live.form, shapes).wait().await?;
            for index in 0..signature.parameters.len() {
                if let Some(bound) = this.bindings.arguments.get(index) {
                    form.signature.check(index, &bound.given.shape)?;
                }
            }
            this.with_form(form, traceback)
        }
    }

    /// A new executable with the same bindings, for another form of the same program.
    pub(super) fn with_form(&self, form: Form, traceback: Traceback) -> Result<Self> {
        let host = HostParts { kept: self.live()?.kept.lock().clone(), ..HostParts::default() };
        let other = Self::new(self.client().clone(), form, host, traceback);
        Ok(Self { bindings: self.bindings.clone(), ..other })
    }

    /// The client that compiled it.
    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    /// The [name](crate::Program::name) of its program.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Identifies its program, options and argument shapes.
    pub fn fingerprint(&self) -> Fingerprint {
        self.shared.fingerprint
    }

    /// Where it was created.
    pub fn traceback(&self) -> &Traceback {
        &self.shared.traceback
    }

    /// Its arguments, bound ones included. Tokens are left out, and tuples are flattened.
    pub fn parameters(&self) -> &[Parameter] {
        &self.signature().parameters
    }

    /// The shapes of its results.
    pub fn result_shapes(&self) -> Result<Vec<Shape>> {
        Ok(self.compiled()?.plan().results.clone())
    }

    /// The name that the program records for each result, if any, such as `result['loss']`.
    pub fn result_names(&self) -> &[Option<String>] {
        &self.signature().result_names
    }

    /// A different key for each result, by which a file of them binds to arguments of the same
    /// structure: its name's parts joined with dots, or else `outN`.
    pub fn result_keys(&self) -> Vec<String> {
        result_keys(self.result_names())
    }

    /// Its outfeed consumers, by rising id.
    pub fn consumers(&self) -> Result<Vec<Consumer>> {
        Ok(self.compiled()?.consumers.clone())
    }

    /// The different lists of shapes that its infeeds take. Empty if it has none.
    pub fn infeed_shapes(&self) -> Result<Vec<Vec<Shape>>> {
        Ok(self.compiled()?.infeeds.to_vec())
    }

    /// What it calls [host functions](Self::with_function) through. A launch must bind them all,
    /// but for JAX callbacks inside branches, which fail the execution if it reaches them unbound.
    pub fn host_targets(&self) -> Result<Vec<HostTarget>> {
        Ok(self.compiled()?.targets.iter().map(|target| target.name.clone()).collect())
    }

    /// The memory that an execution needs on each device, and the size of the generated code.
    pub fn memory_usage(&self) -> Result<MemoryUsage> {
        Ok(self.compiled()?.memory)
    }

    /// Its optimised modules, as StableHLO text that compiles again. All devices run the same one.
    /// Printing takes time in proportion to the program's constants.
    pub fn modules(&self) -> Result<Vec<String>> {
        Ok(vec![self.compiled()?.parts.module.to_string()])
    }

    /// The steps that it runs, a line for each, for people to read.
    pub fn plan(&self) -> Result<String> {
        let compiled = self.compiled()?;
        Ok(compiled.plan().describe(&compiled.parts.code.host_steps()))
    }

    /// How many replicas it runs. With more than one, each has its own arguments and results.
    pub fn replicas(&self) -> Result<usize> {
        Ok(self.compiled()?.parts.module.replicas)
    }

    /// How many partitions each replica has. They all take and return whole arrays.
    pub fn partitions(&self) -> Result<usize> {
        Ok(self.compiled()?.parts.module.partitions)
    }

    /// The devices that it runs on, unless a call [chooses](Call::on) others. Fails if the client
    /// has too few.
    pub fn addressable_devices(&self) -> Result<Vec<Device>> {
        let range = self.compiled()?.devices_from(self.client().state(), 0)?;
        Ok(range.map(|ordinal| Device::new(self.client().clone(), ordinal)).collect())
    }

    /// The replica and partition of each of its [devices](Self::addressable_devices).
    pub fn logical_ids(&self) -> Result<Vec<LogicalId>> {
        let partitions = self.partitions()?;
        let id = |index| LogicalId { replica: index / partitions, partition: index % partitions };
        let compiled = self.compiled()?;
        let local = compiled.devices_from(self.client().state(), 0)?;
        Ok(local.map(|index| id(compiled.rank.unwrap_or(index))).collect())
    }

    /// Keeps `object` until the executable is dropped or deleted and its executions have ended,
    /// then destroys it under the host lock.
    pub fn keep_alive(&self, object: impl Send + 'static) {
        let object = self.client().references().manage(Mutex::new(object));
        if let Ok(live) = self.live() {
            live.kept.lock().push(Arc::new(object));
        }
    }

    /// Frees the compiled program, for this handle and all that were cloned or bound from the same
    /// compile. Executions in flight finish, and later calls fail.
    pub fn delete(&self) {
        let state = self.client().state();
        let live = self.shared.live.lock().take();
        state.executables.remove(&self.id());
        if let Some(live) = live {
            state.cache.forget(&live.form.key);
        }
    }

    /// Whether [`delete`](Self::delete) was called.
    pub fn is_deleted(&self) -> bool {
        self.shared.live.lock().is_none()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.client.state().executables.remove(&self.id);
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Executable({}, {})", self.name(), self.fingerprint())
    }
}
