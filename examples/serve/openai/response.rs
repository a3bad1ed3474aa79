//! A completion as one JSON object, or as a stream of server-sent chunks.

use std::convert::Infallible;

use axum::response::sse::Event;
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::completion::Completion;
use super::failure::Failure;

/// What every object about one completion starts with.
pub struct Heading {
    id: String,
    created: i64,
    model: String,
}

impl Heading {
    pub fn new(model: &str) -> Self {
        Self {
            id: format!("chatcmpl-{:032x}", fastrand::u128(..)),
            created: jiff::Timestamp::now().as_second(),
            model: model.to_owned(),
        }
    }

    fn object(&self, kind: &str, choices: Value, usage: Value) -> Value {
        let Self { id, created, model } = self;
        json!({
            "id": id, "object": kind, "created": created, "model": model,
            "choices": choices, "usage": usage,
        })
    }

    fn chunk(&self, choices: Value, usage: Value) -> Event {
        Event::default().data(self.object("chat.completion.chunk", choices, usage).to_string())
    }

    fn delta(&self, delta: Value, finish_reason: Option<&str>) -> Event {
        let choice =
            json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
        self.chunk(json!([choice]), Value::Null)
    }
}

pub async fn whole(heading: Heading, mut completion: Completion) -> Result<Value, Failure> {
    let mut content = String::new();
    while let Some(text) = completion.next().await? {
        content += &text;
    }
    let choice = json!({
        "index": 0,
        "message": {"role": "assistant", "content": content, "refusal": null},
        "logprobs": null,
        "finish_reason": completion.finish_reason(),
    });
    Ok(heading.object("chat.completion", json!([choice]), completion.usage()))
}

/// The role, the pieces of text, the reason for the end, the usage if it is wanted, and `[DONE]`.
/// A failure is the last event.
pub fn events(
    heading: Heading,
    completion: Completion,
    wants_usage: bool,
) -> impl Stream<Item = Result<Event, Infallible>> {
    let opening = heading.delta(json!({"role": "assistant", "content": ""}), None);
    let batches = stream::unfold(Some((heading, completion)), move |state| async move {
        let (heading, mut completion) = state?;
        Some(match completion.next().await {
            Ok(Some(text)) => {
                (vec![heading.delta(json!({"content": text}), None)], Some((heading, completion)))
            }
            Ok(None) => (closing(&heading, &completion, wants_usage), None),
            Err(error) => {
                (vec![Event::default().data(Failure::from(error).body().to_string())], None)
            }
        })
    });
    stream::iter([opening]).chain(batches.flat_map(stream::iter)).map(Ok)
}

fn closing(heading: &Heading, completion: &Completion, wants_usage: bool) -> Vec<Event> {
    let mut events = vec![heading.delta(json!({}), Some(completion.finish_reason()))];
    if wants_usage {
        events.push(heading.chunk(json!([]), completion.usage()));
    }
    events.push(Event::default().data("[DONE]"));
    events
}
