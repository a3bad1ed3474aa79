//! Waiting until a deadline, and cancelling at one.

use std::pin::pin;
use std::time::Instant;

use futures::future::{Either, select};

use crate::channel::Token;
use crate::error::err;
use crate::host::background;

/// Whether `work` ends by the deadline.
pub(crate) async fn within(deadline: Option<Instant>, work: impl Future) -> bool {
    let late = match deadline {
        Some(deadline) => Either::Left(background::sleep_until(deadline)),
        None => Either::Right(std::future::pending()),
    };
    matches!(select(pin!(work), pin!(late)).await, Either::Left(_))
}

/// Cancels the work of `token` unless it has ended by `deadline`.
pub(super) fn cancel_at(deadline: Instant, token: Token) {
    let late = || err!(DeadlineExceeded, "the execution did not end by its deadline");
    if Instant::now() >= deadline {
        token.cancel_with(late);
    }
    background::spawn(async move {
        if !within(Some(deadline), token.clone()).await {
            token.cancel_with(late);
        }
    });
}
