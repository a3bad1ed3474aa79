//! The routes of DistilGPT-2, and the server's life from listening to drained.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::{FutureExt, Stream, stream};
use hlostream::{Client, ErrorKind};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::model::{Generation, Model, Request};

/// Room for the longest prompt that fits the model, even with its characters escaped.
const MOST_BODY_BYTES: usize = 32 << 10;

/// How long responses get to say that they were cut short, once the drain is over.
const FAREWELL: Duration = Duration::from_secs(1);

pub const PAGE: &str = include_str!("page.html");

pub fn routes(model: Model) -> Router {
    Router::new()
        .route("/", get(Html(PAGE)))
        .route("/generate", post(generate))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .with_state(Arc::new(model))
}

/// Serves until `stop`, then gives the responses in progress `drain` to end. Returns how many
/// generations had to be cancelled.
pub async fn serve(
    listener: TcpListener,
    routes: Router,
    client: &Client,
    stop: impl Future<Output = ()> + Send + 'static,
    drain: Duration,
) -> io::Result<u64> {
    // Otherwise TCP holds each token back until the one before is acknowledged.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let stop = stop.shared();
    let mut server =
        pin!(axum::serve(listener, routes).with_graceful_shutdown(stop.clone()).into_future());
    let drained = tokio::select! {
        outcome = &mut server => outcome.map(|()| true)?,
        () = stop.then(|()| tokio::time::sleep(drain)) => false,
    };
    let report = client.shutdown_timeout(Duration::ZERO).await;
    if !drained {
        timeout(FAREWELL, server).await.unwrap_or(Ok(()))?;
    }
    Ok(report.cancelled_executions)
}

async fn generate(State(model): State<Arc<Model>>, Json(request): Json<Request>) -> Response {
    // Tokenizing a long prompt takes milliseconds, for which the other streams should not pause.
    let launched = tokio::task::spawn_blocking(move || model.generate(request)).await;
    match launched {
        Ok(Ok(generation)) => {
            Sse::new(events(generation)).keep_alive(KeepAlive::default()).into_response()
        }
        Ok(Err(error)) => refusal(&error),
        Err(_panic) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn refusal(error: &anyhow::Error) -> Response {
    let message = error.to_string();
    match error.downcast_ref().map(hlostream::Error::kind) {
        None => (StatusCode::UNPROCESSABLE_ENTITY, message).into_response(),
        Some(ErrorKind::Overloaded | ErrorKind::Closed) => {
            (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], message).into_response()
        }
        Some(_) => (StatusCode::INTERNAL_SERVER_ERROR, message).into_response(),
    }
}

/// `text` events, then one `done` or `error`. Their data is JSON, so that no text can end an event.
///
/// The connection polls this only when it has room, and drops it when the client goes away: that is
/// all it takes for a slow client to slow only its own run, and for a departed one to cancel it.
fn events(generation: Generation) -> impl Stream<Item = Result<Event, axum::Error>> {
    stream::unfold(Some(generation), async |generation| {
        let mut generation = generation?;
        let (name, data, rest) = match generation.next().await {
            Ok(Some(text)) => ("text", json!({"text": text}), Some(generation)),
            Ok(None) => ("done", json!({"tokens": generation.token_count()}), None),
            Err(error) => ("error", json!({"message": error.to_string()}), None),
        };
        Some((Event::default().event(name).json_data(data), rest))
    })
}
