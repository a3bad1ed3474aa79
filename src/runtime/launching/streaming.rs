//! An execution together with the stream of its own outfeed.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Stream;

use super::execution::{Execution, ShardedExecution};
use crate::channel::{BoxError, Message, Token};
use crate::error::{Result, err};
use crate::outfeed::Subscription;

/// An execution and the [`Stream`] of its outfeed, from [`Call::stream`](crate::Call::stream).
///
/// The stream ends after the last message, with the error as its last item if the execution failed.
/// Dropping it cancels the execution, even a detached one. Awaiting it gives the outputs, and
/// discards the messages that are unread. It dereferences to the execution.
///
/// ```
/// # async fn generate(model: hlostream::Executable) -> hlostream::Result<()> {
/// let mut run = model.call().arg("new_tokens", 32).stream()?;
/// while let Some(message) = run.next().await {
///     println!("{}", message?.scalar::<i32>()?);
/// }
/// let outputs = run.await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping the stream cancels its execution"]
pub struct Streaming<E = Execution> {
    // The order of fields makes the stream the stated reason for a cancellation.
    watch: CancelOnDrop,
    messages: Subscription,
    execution: E,
    ended: bool,
}

#[derive(Debug)]
struct CancelOnDrop(Token);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel_with(|| err!(Cancelled, "the execution's outfeed stream was dropped"));
    }
}

impl<E> Streaming<E> {
    pub(crate) fn new(messages: Subscription, token: Token, execution: E) -> Self {
        Self { watch: CancelOnDrop(token), messages, execution, ended: false }
    }

    /// The next message, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Message>> {
        poll_fn(|cx| self.poll_message(cx)).await
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Message>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        if let Some(message) = ready!(Pin::new(&mut self.messages).poll_next(cx)) {
            return Poll::Ready(Some(Ok(message)));
        }
        let outcome = ready!(Pin::new(&mut self.watch.0).poll(cx));
        self.ended = true;
        Poll::Ready(outcome.and_then(|()| self.messages.check_complete()).err().map(Err))
    }

    fn spawn_callback(
        self,
        token: Token,
        callback: impl FnMut(Message) -> Result<(), BoxError> + Send + 'static,
    ) -> Token {
        let Self { mut watch, messages, .. } = self;
        watch.0 = Token::ready();
        messages.spawn_callback(callback, move |calls| {
            if let Err(error) = &calls {
                token.cancel_with(|| error.clone());
            }
            async move { token.await.and(calls) }
        })
    }
}

impl Streaming {
    /// Hands the messages to `callback`, like [`Subscription::into_callback`], and detaches.
    ///
    /// The token resolves once the execution has ended and the callback has had every message. An
    /// error in the callback cancels the execution, as does cancelling the token.
    pub fn into_callback(
        self,
        callback: impl FnMut(Message) -> Result<(), BoxError> + Send + 'static,
    ) -> Token {
        let token = self.token();
        self.spawn_callback(token, callback)
    }
}

impl Streaming<ShardedExecution> {
    /// The same as for an execution that is not sharded.
    pub fn into_callback(
        self,
        callback: impl FnMut(Message) -> Result<(), BoxError> + Send + 'static,
    ) -> Token {
        let token = self.token().into();
        self.spawn_callback(token, callback)
    }
}

impl<E: Unpin> Stream for Streaming<E> {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_message(cx)
    }
}

impl<E: Future> IntoFuture for Streaming<E> {
    type Output = E::Output;
    type IntoFuture = E;

    fn into_future(mut self) -> E {
        self.watch.0 = Token::ready();
        self.execution
    }
}

impl<E> Deref for Streaming<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.execution
    }
}

impl<E> DerefMut for Streaming<E> {
    fn deref_mut(&mut self) -> &mut E {
        &mut self.execution
    }
}
