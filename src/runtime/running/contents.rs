//! The memory of buffers and arguments, which may still be a launch's promise.

use std::sync::{Arc, OnceLock};

use crate::channel::Token;
use crate::error::Result;
use crate::memory::Allocation;
use crate::tensor::Literal;

#[derive(Clone)]
pub(crate) enum BufferContents {
    Ready(Arc<Allocation>),
    Promised(Arc<Promise>),
}

/// The output of a launch, which sets the memory before its token succeeds.
pub(crate) struct Promise {
    token: Token,
    ordinal: usize,
    memory: OnceLock<Arc<Allocation>>,
}

impl BufferContents {
    pub(crate) fn promised(token: &Token, ordinal: usize) -> Self {
        Self::Promised(Arc::new(Promise { token: token.clone(), ordinal, memory: OnceLock::new() }))
    }

    pub(crate) fn keep_promise(self, memory: Arc<Allocation>) {
        if let Self::Promised(promise) = self {
            promise.memory.get_or_init(|| memory);
        }
    }

    pub(crate) fn ordinal(&self) -> usize {
        match self {
            Self::Ready(memory) => memory.ordinal(),
            Self::Promised(promise) => promise.ordinal,
        }
    }

    /// Lets go of a promise that has been kept, and returns the token of one that has not.
    pub(crate) fn settle(&mut self) -> Option<Token> {
        let Self::Promised(promise) = self else { return None };
        match promise.memory.get().filter(|_| promise.token.has_succeeded()) {
            Some(memory) => *self = Self::Ready(memory.clone()),
            None => return Some(promise.token.clone()),
        }
        None
    }

    /// The memory of contents whose token has succeeded.
    pub(crate) fn into_memory(self) -> Arc<Allocation> {
        match self {
            Self::Ready(memory) => memory,
            Self::Promised(promise) => promise.memory.get().expect("the promise is kept").clone(),
        }
    }

    pub(crate) async fn ready(mut self) -> Result<Arc<Allocation>> {
        if let Some(token) = self.settle() {
            token.await?;
        }
        Ok(self.into_memory())
    }
}

/// An argument's data. It holds no handle, so it does not keep the client alive.
#[derive(Clone)]
pub(crate) enum ArgumentData {
    Host(Box<Literal>),
    Device(BufferContents),
    /// Only until the launch has dealt them to its devices.
    Shards(Vec<BufferContents>),
}
