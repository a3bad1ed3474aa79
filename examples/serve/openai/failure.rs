//! Errors in the form that OpenAI's clients read.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hlostream::ErrorKind;
use serde_json::{Value, json};

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    message: String,
    /// The key of the request that is at fault.
    parameter: Option<&'static str>,
    code: Option<&'static str>,
}

impl Failure {
    pub fn new(status: StatusCode, message: String) -> Self {
        Self { status, message, parameter: None, code: None }
    }

    pub fn invalid(parameter: &'static str, problem: impl AsRef<str>) -> Self {
        let message = format!("{parameter}: {}", problem.as_ref());
        Self::new(StatusCode::BAD_REQUEST, message).about(parameter)
    }

    pub fn about(self, parameter: &'static str) -> Self {
        Self { parameter: Some(parameter), ..self }
    }

    pub fn coded(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self) -> Value {
        let Self { status, message, parameter, code } = self;
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": message, "type": kind, "param": parameter, "code": code}})
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        let status = match rejection.status() {
            StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
            other => other,
        };
        Self::new(status, rejection.body_text())
    }
}

/// A failure to run a request that passed its checks.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let status = match error.downcast_ref().map(hlostream::Error::kind) {
            Some(ErrorKind::Overloaded | ErrorKind::Closed) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let is_passing = self.status == StatusCode::SERVICE_UNAVAILABLE;
        let retry = is_passing.then_some([(header::RETRY_AFTER, "1")]);
        (self.status, retry, Json(self.body())).into_response()
    }
}
