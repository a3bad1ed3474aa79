//! The one error type of hlostream.

use std::fmt;
use std::sync::Arc;

/// A result whose error is hlostream's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Arc<dyn std::error::Error + Send + Sync + 'static>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program is malformed or ill-typed.
    InvalidProgram,
    /// The program or file is valid, but uses something that hlostream does not implement.
    Unsupported,
    /// An argument is missing, repeated, deleted, or of the wrong shape.
    InvalidArgument,
    /// A tensor file is truncated or corrupt.
    InvalidData,
    /// A configuration key is unknown, or its value is bad.
    InvalidConfig,
    /// An input is past one of the configured limits.
    LimitExceeded,
    /// The operating system refused to read or write.
    Io,
    /// There is not enough memory.
    OutOfMemory,
    /// The device already has as much work as it may queue.
    Overloaded,
    /// The execution was cancelled.
    Cancelled,
    /// The execution did not finish by its deadline.
    DeadlineExceeded,
    /// The client, receiver or channel has been shut down.
    Closed,
    /// A host callback failed, panicked, or returned the wrong shape.
    Callback,
    /// The program found that something it requires does not hold, such as an index's range.
    CheckFailed,
    /// The device is missing or has failed.
    Device,
    /// A bug in hlostream.
    Internal,
}

/// A failure, cheap to clone so that it can reach everything that waits on it.
///
/// The message names the cause and the place. An underlying error, such as the one a host
/// callback returned, is the [`source`](std::error::Error::source).
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<Cause>,
}

impl Error {
    /// An error of `kind`, for allocators and host locks that the application implements.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), source: None }))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The first error of type `E` in the source chain, such as a host callback's own.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        std::iter::successors(std::error::Error::source(self), |cause| cause.source())
            .find_map(|cause| cause.downcast_ref())
    }

    /// Records the underlying error.
    #[doc(hidden)]
    pub fn caused_by(
        self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync + 'static>>,
    ) -> Self {
        let source = Some(Cause::from(source.into()));
        Self(Arc::new(Details { kind: self.0.kind, message: self.0.message.clone(), source }))
    }

    /// Puts `place` (a position, an op, an argument's name) in front of the message.
    #[doc(hidden)]
    pub fn at(self, place: impl fmt::Display) -> Self {
        let message = format!("{place}: {}", self.0.message);
        Self(Arc::new(Details { kind: self.0.kind, message, source: self.0.source.clone() }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)?;
        self.0.source.as_ref().map_or(Ok(()), |source| write!(f, ": {source}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// `err!(InvalidProgram, "rank {rank} is too high")` makes an [`Error`].
#[macro_export]
macro_rules! err {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::err!($kind, $($message)+));
        }
    };
}

pub use ensure;
pub use err;
