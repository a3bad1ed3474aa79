//! A tensor on a device.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::device::{INLINE_COPY_BYTES, Origin};
use super::state::next_id;
use super::{BufferInfo, Device};
use crate::channel::Token;
use crate::error::{Result, err};
use crate::host::background::offload;
use crate::memory::Allocation;
use crate::tensor::{Literal, Shape};

/// An immutable tensor on a device. Clones share the memory, which is freed after the last clone
/// and the last execution that reads it.
///
/// An execution's output can be passed to further launches before it is ready. Passing the last
/// handle by value donates it: if the program lets a result take over that argument's memory, no
/// copy is made.
///
/// ```
/// use hlostream::{Client, Config};
///
/// # #[tokio::main] async fn main() -> hlostream::Result<()> {
/// let client = Client::new(Config::default())?;
/// let buffer = client.default_device().upload(vec![1i32, 2, 3]).await?;
/// assert_eq!(buffer.download().await?.as_slice::<i32>()?, [1, 2, 3]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Buffer(Arc<Inner>);

struct Inner {
    id: u64,
    device: Device,
    shape: Shape,
    /// `None` once deleted.
    contents: Mutex<Option<Contents>>,
    file_notes: OnceLock<FileNotes>,
}

/// What binding must know about a buffer that [`Device::load`] has made.
#[derive(Clone, Copy, Default)]
pub(super) struct FileNotes {
    /// It holds the bytes of a type that the file does not record.
    pub is_untyped: bool,
    /// It is a second name for another buffer's tensor.
    pub is_alias: bool,
}

#[derive(Clone)]
pub(super) enum Contents {
    Ready(Arc<Allocation>),
    Promised(Arc<Promise>),
}

/// The output of a launch, which sets the memory before its token succeeds.
pub(super) struct Promise {
    token: Token,
    ordinal: usize,
    memory: OnceLock<Arc<Allocation>>,
}

impl Contents {
    pub(super) fn promised(token: &Token, ordinal: usize) -> Self {
        Self::Promised(Arc::new(Promise { token: token.clone(), ordinal, memory: OnceLock::new() }))
    }

    pub(super) fn keep_promise(self, memory: Arc<Allocation>) {
        if let Self::Promised(promise) = self {
            promise.memory.get_or_init(|| memory);
        }
    }

    pub(super) fn ordinal(&self) -> usize {
        match self {
            Self::Ready(memory) => memory.ordinal(),
            Self::Promised(promise) => promise.ordinal,
        }
    }

    /// Lets go of a promise that has been kept, and returns the token of one that has not.
    pub(super) fn settle(&mut self) -> Option<Token> {
        let Self::Promised(promise) = self else { return None };
        match promise.memory.get().filter(|_| promise.token.has_succeeded()) {
            Some(memory) => *self = Self::Ready(memory.clone()),
            None => return Some(promise.token.clone()),
        }
        None
    }

    /// The memory of contents whose token has succeeded.
    pub(super) fn into_memory(self) -> Arc<Allocation> {
        match self {
            Self::Ready(memory) => memory,
            Self::Promised(promise) => promise.memory.get().expect("the promise is kept").clone(),
        }
    }

    async fn ready(mut self) -> Result<Arc<Allocation>> {
        if let Some(token) = self.settle() {
            token.await?;
        }
        Ok(self.into_memory())
    }
}

impl Buffer {
    pub(super) fn new(device: Device, shape: Shape, contents: Contents, origin: Origin) -> Self {
        let id = next_id();
        let info = BufferInfo { device: device.ordinal(), shape: shape.clone(), origin };
        device.state().buffers.insert(id, info);
        let contents = Mutex::new(Some(contents));
        Self(Arc::new(Inner { id, device, shape, contents, file_notes: OnceLock::new() }))
    }

    pub(super) fn with_file_notes(self, notes: FileNotes) -> Self {
        self.0.file_notes.get_or_init(|| notes);
        self
    }

    pub(super) fn file_notes(&self) -> FileNotes {
        self.0.file_notes.get().copied().unwrap_or_default()
    }

    pub(super) fn contents(&self) -> Result<Contents> {
        let mut contents = self.0.contents.lock();
        let contents = contents.as_mut();
        let contents = contents.ok_or_else(|| err!(InvalidArgument, "the buffer was deleted"))?;
        contents.settle();
        Ok(contents.clone())
    }

    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.0.shape
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Resolves when the buffer holds its value. It fails if the execution that makes the buffer
    /// does, or if the buffer was deleted. Cancelling it cancels that execution.
    pub fn token(&self) -> Token {
        self.contents().map_or_else(Token::failed, |mut c| c.settle().unwrap_or_default())
    }

    /// Whether [`token`](Self::token) has resolved, well or badly.
    pub fn is_ready(&self) -> bool {
        self.token().is_ready()
    }

    /// Waits until the buffer is ready, then copies it to the host, off the executor. Dropping the
    /// future cancels nothing.
    pub fn download(&self) -> impl Future<Output = Result<Literal>> + Send + use<> {
        let contents = self.contents();
        let shape = self.shape().clone();
        let device = self.device().clone();
        async move {
            let memory = contents?.ready().await?;
            let state = device.state().clone();
            let inline = state.backend.is_host() && shape.size_bytes() <= INLINE_COPY_BYTES;
            let work = move || state.staging.literal(&shape, |to| state.backend.read(&memory, to));
            if inline { work() } else { offload(work).await }
        }
    }

    /// Waits until the buffer is ready, then copies it to `device`, which may be another client's.
    /// Dropping the future loses only the copy.
    #[track_caller]
    pub fn copy_to(&self, device: &Device) -> impl Future<Output = Result<Buffer>> + Send + use<> {
        let this = self.clone();
        let device = device.clone();
        let origin = Location::caller();
        let contents = self.contents();
        async move {
            let shape = this.shape().clone();
            if device.client() != this.device().client() {
                let staged = this.download().await?;
                return device
                    .create(shape, origin, true, move |b, to| b.upload(&staged, to))
                    .await;
            }
            let from = contents?.ready().await?;
            device.create(shape, origin, true, move |backend, to| backend.copy(&from, to)).await
        }
    }

    /// Lets go of the memory for all clones, whose later uses fail. Executions and transfers that
    /// have begun still read it, as do executables that it is bound to.
    pub fn delete(&self) {
        let contents = self.0.contents.lock().take();
        self.0.device.state().buffers.remove(&self.0.id);
        drop(contents);
    }

    /// Whether [`delete`](Self::delete) was called.
    pub fn is_deleted(&self) -> bool {
        self.0.contents.lock().is_none()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.device.state().buffers.remove(&self.id);
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} on {})", self.shape(), self.device())
    }
}
