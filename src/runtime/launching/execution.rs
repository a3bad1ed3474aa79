//! The handle of a launch.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use tokio::task::coop;

use crate::channel::{Infeed, ShardedToken, Token};
use crate::error::{Error, Result, ensure, err};
use crate::runtime::handles::buffer::{Buffer, CallerLocation};
use crate::runtime::handles::client::Client;
use crate::runtime::handles::device::Device;
use crate::runtime::running::contents::BufferContents;
use crate::runtime::running::job::PromisedOutputs;
use crate::runtime::state::client_state::next_id;
use crate::tensor::Shape;

pub(crate) enum Outputs {
    Known(Vec<Buffer>),
    /// Their shapes come with the specialised program.
    Symbolic(oneshot::Receiver<PromisedOutputs>, CallerLocation),
}

pub(crate) fn into_buffers(
    client: &Client,
    outputs: PromisedOutputs,
    origin: CallerLocation,
) -> Vec<Buffer> {
    let buffer = |(shape, contents): (Shape, BufferContents)| {
        Buffer::new(Device::new(client.clone(), contents.ordinal()), shape, contents, origin)
    };
    outputs.into_iter().map(buffer).collect()
}

/// A launched program: a future of its outputs.
///
/// Dropping it cancels the execution, unless it is detached. Taking its [`token`](Self::token) or
/// its [`outputs`](Self::outputs) detaches it, so this chains two launches without waiting:
///
/// ```
/// # async fn chain(step: hlostream::Executable, x: hlostream::Buffer) -> hlostream::Result<()> {
/// let first = step.call().args([x]).launch()?.outputs()?;
/// let second = step.call().args(first).await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping an execution cancels it: await it, or call `detach`"]
pub struct Execution {
    pub(crate) id: u64,
    pub(crate) token: Token,
    pub(crate) outputs: Outputs,
    /// A token for each device, if several have outputs.
    pub(crate) device_tokens: Vec<Token>,
    /// Whether it runs on several devices, in this process or in a group.
    pub(crate) has_partners: bool,
    pub(crate) infeed: Option<Box<Infeed>>,
    pub(crate) detached: AtomicBool,
    pub(crate) client: Client,
}

impl Execution {
    pub(crate) fn new(client: Client, id: u64, token: Token, outputs: Outputs) -> Self {
        Self {
            id,
            token,
            outputs,
            device_tokens: Vec::new(),
            has_partners: false,
            infeed: None,
            detached: false.into(),
            client,
        }
    }

    pub(crate) fn failed(client: Client, error: Error) -> Self {
        Self::new(client, next_id(), Token::failed(error), Outputs::Known(Vec::new()))
    }

    /// The number that its messages and host calls carry, unique in this process.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its token. This detaches it: it now runs until it ends or is cancelled.
    pub fn token(&self) -> Token {
        self.detached.store(true, Relaxed);
        self.token.clone()
    }

    /// Its outputs, which need not be ready yet. This detaches it.
    ///
    /// Fails for an executable with symbolic shapes, whose outputs have no shapes yet: await the
    /// execution, or launch a [specialised](crate::Executable::specialise) one.
    pub fn outputs(&self) -> Result<Vec<Buffer>> {
        let Outputs::Known(outputs) = &self.outputs else {
            return Err(err!(
                InvalidArgument,
                "the outputs' shapes are symbolic: await the execution, or specialise first"
            ));
        };
        self.detached.store(true, Relaxed);
        Ok(outputs.clone())
    }

    /// Lets it run to its end unattended, as long as its client lives.
    pub fn detach(self) {
        self.detached.store(true, Relaxed);
    }

    /// Like [`Token::cancel`].
    pub fn cancel(&self) {
        self.token.cancel();
    }

    /// Asks its loop to end after the turn that is under way, as if the loop's condition had become
    /// false. The rest of the program then runs, so unlike [`cancel`](Self::cancel) this keeps the
    /// results and the donated buffers in them. The program needs no change for it.
    ///
    /// It ends each outermost loop that has outfeed, infeed or a host call within it, and one that
    /// has not begun takes no turn. Other loops, such as those over a model's layers, run to their
    /// ends, unless one is the program's only outermost loop. A GPU first finishes the two time
    /// slices of turns that it may have queued.
    ///
    /// The turn still waits for its infeed and for room in its stream. The loop may be ahead of the
    /// stream's reader, so read to the end to learn what the results hold.
    ///
    /// Fails with `Unsupported`, and changes nothing, if it runs on several devices.
    ///
    /// ```
    /// # use hlostream::*;
    /// # async fn example(model: Executable, cache: Buffer) -> Result<()> {
    /// let mut run = model.call().arg("cache", cache).stream()?;
    /// while let Some(message) = run.next().await {
    ///     if message?.scalar::<i32>()? == 0 {
    ///         run.finish_early()?;
    ///     }
    /// }
    /// let cache = run.await?.remove(0);
    /// # Ok(()) }
    /// ```
    pub fn finish_early(&self) -> Result<()> {
        ensure!(!self.has_partners, Unsupported, "a run on several devices cannot finish early");
        self.token.finish_early();
        Ok(())
    }

    /// Takes the sink that feeds it, on all its devices alike.
    ///
    /// Fails if the program has no infeed or the sink is gone: awaiting or dropping the execution
    /// closes a sink that was not taken, so that the program cannot wait on it for ever.
    pub fn infeed(&mut self) -> Result<Infeed> {
        let infeed = self.infeed.take().map(|infeed| *infeed);
        infeed.ok_or_else(|| err!(InvalidArgument, "the execution has no infeed left to take"))
    }

    /// Blocks until it ends, like [`Client::block_on`].
    pub fn wait(self) -> Result<Vec<Buffer>> {
        self.client.clone().block_on(self)
    }
}

impl Future for Execution {
    type Output = Result<Vec<Buffer>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = &mut *self;
        this.infeed = None;
        // A loop of launches that all run inline must still let the executor's other tasks run.
        let turn = ready!(coop::poll_proceed(cx));
        let outcome = ready!(Pin::new(&mut this.token).poll(cx));
        turn.made_progress();
        Poll::Ready(outcome.map(|()| match &mut this.outputs {
            Outputs::Known(outputs) => std::mem::take(outputs),
            Outputs::Symbolic(outputs, origin) => {
                into_buffers(&this.client, outputs.try_recv().unwrap_or_default(), origin)
            }
        }))
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        if !*self.detached.get_mut() {
            self.token.cancel_with(|| err!(Cancelled, "the execution was dropped"));
        }
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Execution").field(&self.id).field(&self.token).finish()
    }
}

/// An [`Execution`] whose outputs are indexed `[result][device]`. A device's outputs are ready
/// when that device has finished. A failure stops all the devices that have not.
///
/// ```
/// # use hlostream::*;
/// # async fn example(client: Client, replicated: Executable) -> Result<()> {
/// let mut shards = Vec::new();
/// for device in replicated.addressable_devices()? {
///     shards.push(device.upload(device.ordinal() as f32).await?);
/// }
/// let outputs = replicated.call().args([shards]).launch_sharded()?.await?;
/// let first_result_on_second_device = &outputs[0][1];
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping an execution cancels it: await it, or call `detach`"]
pub struct ShardedExecution(Execution);

impl ShardedExecution {
    pub(crate) fn new(execution: Execution) -> Self {
        Self(execution)
    }

    fn by_result(&self, outputs: Vec<Buffer>) -> Vec<Vec<Buffer>> {
        outputs.chunks(self.0.device_tokens.len().max(1)).map(<[Buffer]>::to_vec).collect()
    }

    /// Like [`Execution::id`].
    pub fn id(&self) -> u64 {
        self.0.id()
    }

    /// Like [`Execution::token`], which detaches it.
    pub fn token(&self) -> ShardedToken {
        let whole = self.0.token();
        let devices = match &self.0.device_tokens[..] {
            [] => vec![whole.clone()],
            several => several.to_vec(),
        };
        ShardedToken::new(whole, devices)
    }

    /// Like [`Execution::outputs`], which detaches it.
    pub fn outputs(&self) -> Result<Vec<Vec<Buffer>>> {
        self.0.outputs().map(|outputs| self.by_result(outputs))
    }

    /// Like [`Execution::detach`].
    pub fn detach(self) {
        self.0.detach();
    }

    /// Like [`Execution::cancel`].
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Like [`Execution::infeed`], with a sink for each device.
    pub fn infeeds(&mut self) -> Result<Vec<Infeed>> {
        self.0.infeed().map(Infeed::split)
    }

    /// Like [`Execution::wait`].
    pub fn wait(self) -> Result<Vec<Vec<Buffer>>> {
        self.0.client.clone().block_on(self)
    }
}

impl Future for ShardedExecution {
    type Output = Result<Vec<Vec<Buffer>>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map_ok(|outputs| self.by_result(outputs))
    }
}
