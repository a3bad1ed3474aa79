//! OpenAI's routes for chat: `/v1/chat/completions` and `/v1/models`.

mod completion;
mod failure;
mod request;
mod response;
mod stop;

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::chat::{Cache, Model, Reply};
use completion::Completion;
use failure::Failure;
use request::Request;
use response::Heading;

const PREFIX: &str = "/v1";

/// Room for a context of over a hundred thousand tokens.
const MOST_BODY_BYTES: usize = 1 << 20;

#[derive(Clone)]
struct Served {
    model: Arc<Model>,
    /// When it was loaded, in seconds since 1970.
    created: i64,
}

impl Served {
    fn check_name(&self, name: &str) -> Result<(), Failure> {
        let served = self.model.name();
        if name == served {
            return Ok(());
        }
        let message = format!("the model {name:?} is not served here; {served:?} is");
        Err(Failure::new(StatusCode::NOT_FOUND, message).about("model").coded("model_not_found"))
    }

    fn description(&self) -> Value {
        let id = self.model.name();
        let owner = id.split_once('/').map_or("local", |(owner, _)| owner);
        json!({"id": id, "object": "model", "created": self.created, "owned_by": owner})
    }
}

pub fn routes(model: Model) -> Router {
    let served = Served { model: Arc::new(model), created: jiff::Timestamp::now().as_second() };
    let routes = Router::new()
        .route("/chat/completions", post(complete))
        .route("/models", get(list_models))
        .route("/models/{*name}", get(describe_model))
        .fallback(async |method, uri| no_route(StatusCode::NOT_FOUND, method, uri))
        .method_not_allowed_fallback(async |method, uri| {
            no_route(StatusCode::METHOD_NOT_ALLOWED, method, uri)
        })
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .with_state(served);
    Router::new().nest(PREFIX, routes)
}

fn no_route(status: StatusCode, method: Method, uri: Uri) -> Failure {
    Failure::new(status, format!("there is no route {method} {PREFIX}{}", uri.path()))
}

async fn list_models(State(served): State<Served>) -> Json<Value> {
    Json(json!({"object": "list", "data": [served.description()]}))
}

async fn describe_model(
    State(served): State<Served>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    served.check_name(&name)?;
    Ok(Json(served.description()))
}

/// The handler or its response owns the execution, so a client that goes away cancels it.
async fn complete(
    State(served): State<Served>,
    request: Result<Json<Request>, JsonRejection>,
) -> Result<Response, Failure> {
    let Json(request) = request?;
    served.check_name(&request.model)?;
    let completion = start(served.model.clone(), &request).await?;
    let heading = Heading::new(served.model.name());
    if request.is_streamed() {
        let events = response::events(heading, completion, request.wants_streamed_usage());
        return Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response());
    }
    Ok(Json(response::whole(heading, completion).await?).into_response())
}

async fn start(model: Arc<Model>, request: &Request) -> Result<Completion, Failure> {
    request.check_support()?;
    let sampling = request.sampling(model.vocabulary_size())?;
    let max_tokens = request.max_tokens()?;
    let stop_texts = request.stop_texts()?;
    let prompt = prompt(model.clone(), request).await?;
    let reply = Reply::start(model, prompt, Cache::default(), &sampling, max_tokens).await?;
    Ok(Completion::new(reply, stop_texts))
}

async fn prompt(model: Arc<Model>, request: &Request) -> Result<Vec<u32>, Failure> {
    let messages = request.messages()?;
    // Tokenizing a long prompt takes milliseconds, for which the other streams should not pause.
    let tokenizing = spawn_blocking(move || {
        let refusal = |error| Failure::invalid("messages", format!("{error:#}"));
        let prompt = model.prompt(&messages).map_err(refusal)?;
        let fits = model.check_length(&prompt);
        fits.map_err(|error| refusal(error).coded("context_length_exceeded"))?;
        Ok(prompt)
    });
    tokenizing.await.map_err(anyhow::Error::from)?
}
