//! Serves a chat model through OpenAI's routes, and DistilGPT-2 through `/generate`. Both stream
//! their text as server-sent events.
//!
//! ```sh
//! cargo run --release --example serve
//! ```
//!
//! Each request is one execution of a shared executable. The runtime batches their matrix
//! products, bounds how many run and wait, and cancels the one whose response is dropped.

#[path = "../chat/model/mod.rs"]
#[allow(dead_code, reason = "a server keeps no cache between replies")]
mod chat;
#[path = "../common/hub/mod.rs"]
mod hub;
mod metrics;
#[path = "../generate/model.rs"]
mod model;
mod openai;
mod service;
#[cfg(test)]
mod tests;
#[cfg(test)]
#[path = "../common/tiny_llama.rs"]
mod tiny_llama;
#[path = "../common/tokenizer.rs"]
mod tokenizer;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use hlostream::{Client, Config};
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

use model::Model;

/// Serves a chat model and DistilGPT-2, which are downloaded (1.1 GB) on first use.
#[derive(Parser)]
struct Options {
    /// The address to listen on. There is no authentication or TLS.
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// How many generations run at once.
    #[arg(long, default_value_t = 16)]
    max_running: usize,
    /// How many more wait their turn. Any further request gets status 503.
    #[arg(long, default_value_t = 32)]
    max_queued: usize,
    /// How long generations may go on after SIGTERM or Ctrl-C.
    #[arg(long, default_value_t = 25)]
    drain_seconds: u64,
    /// The chat model: a folder, or a repository on the Hugging Face Hub, of the Llama family.
    #[arg(long, default_value = chat::DEFAULT_MODEL)]
    model: String,
    /// How many tokens a chat's prompt and reply can have together, if the model allows so many.
    #[arg(long, default_value_t = 2048)]
    context: usize,
    /// Hold the chat model's weights in 8 or 4 bits, which is faster and less exact.
    #[arg(long, value_name = "int8|int4")]
    quantise: Option<hlostream::Quantisation>,
    /// Leave out the chat model, and the routes under /v1.
    #[arg(long, conflicts_with_all = ["model", "context", "quantise", "no_generate"])]
    no_chat: bool,
    /// Leave out DistilGPT-2, /generate and its page.
    #[arg(long)]
    no_generate: bool,
}

// The runtime's own threads do the computing, and one is plenty for HTTP.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).init();
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", options.listen))?;

    let mut config = Config::default();
    config.scheduler.max_running = options.max_running;
    config.scheduler.max_queued = options.max_queued;
    let client = Client::new(config)?;
    let mut routes = metrics::routes(client.clone());
    if !options.no_chat {
        let model =
            chat::Model::load(&client, &options.model, options.context, options.quantise).await?;
        routes = routes.merge(openai::routes(model));
    }
    if !options.no_generate {
        routes = routes.merge(service::routes(Model::load(&client).await?));
    }

    let stop = stop_signal()?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let drain = Duration::from_secs(options.drain_seconds);
    let cancelled = service::serve(listener, routes, &client, stop, drain).await?;
    eprintln!("stopped; {cancelled} generations were cut short");
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
