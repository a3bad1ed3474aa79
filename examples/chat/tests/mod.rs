//! The chat around a tiny model that each test writes, so that nothing is downloaded.

mod console;
mod hub;
mod loading;
mod reference;
mod replies;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hlostream::{Client, Config};
use serde_json::json;

use crate::model::{Cache, Message, Model, Reply, Role, Sampling};
use crate::tiny_llama::{TinyLlama, token_of};

/// A client whose programs cannot get far ahead of their readers.
fn client() -> Client {
    let settings = "threads = 2\noutfeed.subscription_bytes = 1";
    Client::new(Config::from_toml(settings).unwrap()).unwrap()
}

async fn load(folder: &Path) -> Result<Arc<Model>> {
    Model::load(&client(), folder.to_str().unwrap(), usize::MAX, None).await.map(Arc::new)
}

async fn usual_model() -> Arc<Model> {
    load(TinyLlama::new(json!({})).write().path()).await.unwrap()
}

fn user(content: &str) -> Message {
    Message { role: Role::User, content: content.to_owned() }
}

/// Takes the likeliest small letter, so that a reply never ends, and its text has its tokens.
fn letters() -> Sampling {
    let logit_bias = BTreeMap::from_iter(('a'..='z').map(|letter| (token_of(letter), 100.0)));
    Sampling { logit_bias, ..Sampling::default() }
}

fn random_tokens(count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..count).map(|_| random.u32(..256)).collect()
}

/// A reply that has been read to its end, and its text.
async fn complete(
    model: &Arc<Model>,
    prompt: &[u32],
    cache: Cache,
    sampling: &Sampling,
    max_tokens: usize,
) -> (Reply, String) {
    let reply = Reply::start(model.clone(), prompt.to_vec(), cache, sampling, Some(max_tokens));
    let mut reply = reply.await.unwrap();
    let mut text = String::new();
    while let Some(more) = reply.next().await.unwrap() {
        text += &more;
    }
    (reply, text)
}

/// The tokens of a reply that starts with no cache.
async fn generate(
    model: &Arc<Model>,
    prompt: &[u32],
    sampling: &Sampling,
    most: usize,
) -> Vec<u32> {
    complete(model, prompt, Cache::default(), sampling, most).await.0.generated().to_vec()
}
