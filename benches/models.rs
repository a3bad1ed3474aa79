//! The speed of `hlostream-models`: SmolLM2-135M alone and sixteen at once, and MiniLM on a ragged
//! batch. Both are downloaded on first use.
//!
//! ```sh
//! cargo bench --bench models [chat] [embedding]
//! cargo bench --bench models bits -- MODEL 16|8|4
//! ```

use std::time::Instant;

use futures::future::try_join_all;
use hlostream_models::hlostream::Quantisation;
use hlostream_models::{ChatModel, ChatOptions, Client, Config, Embedder, Input, Request, Result};

const ROUNDS: usize = 3;
const RAGGED_LENGTHS: [usize; 8] = [11, 13, 10, 13, 13, 12, 4, 128];

fn random_tokens(count: usize) -> Vec<u32> {
    (0..count).map(|_| fastrand::u32(1000..30_000)).collect()
}

/// When each token of a reply to a random prompt came.
async fn arrivals(model: &ChatModel, prompt: usize, reply: usize) -> Result<Vec<Instant>> {
    let mut request = Request::new(Input::Tokens(random_tokens(prompt)));
    request.min_tokens = reply;
    request.max_tokens = Some(reply);
    let mut reply = model.reply(request).await?;
    let mut times = Vec::new();
    while reply.next_piece().await.transpose()?.is_some() {
        times.push(Instant::now());
    }
    Ok(times)
}

/// The tokens per second of `count` replies, from when the last prompt has been read.
async fn decoding(model: &ChatModel, count: usize) -> Result<f64> {
    let replies = try_join_all((0..count).map(|_| arrivals(model, 32, 64))).await?;
    let start = replies.iter().map(|times| times[0]).max().expect("there is a reply");
    let tokens = replies.iter().flatten().filter(|&&time| time > start).count();
    Ok(tokens as f64 / start.elapsed().as_secs_f64())
}

async fn chat(client: &Client) -> Result<()> {
    let model =
        ChatModel::open(client, "HuggingFaceTB/SmolLM2-135M-Instruct", <_>::default()).await?;
    println!("Tokens per second. The first round compiles the most.");
    for _ in 0..ROUNDS {
        let (one, sixteen) = (decoding(&model, 1).await?, decoding(&model, 16).await?);
        let start = Instant::now();
        arrivals(&model, 512, 1).await?;
        let prompt = 512.0 / start.elapsed().as_secs_f64();
        let ratio = sixteen / one;
        println!("one {one:.1}, sixteen {sixteen:.1} ({ratio:.2} times), a prompt {prompt:.0}");
    }
    Ok(())
}

/// One model at so many bits a weight, for `llama_peer.py`.
async fn at_bits(client: &Client, name: &str, bits: &str) -> Result<()> {
    let quantisation = match bits {
        "8" => Some(Quantisation::Int8),
        "4" => Some(Quantisation::Int4),
        _ => None,
    };
    let options = ChatOptions { quantisation, ..ChatOptions::default() };
    let model = ChatModel::open(client, name, options).await?;
    println!("Tokens per second of a prompt of 256, and of decoding 64 more.");
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let times = arrivals(&model, 256, 65).await?;
        let prompt = 256.0 / (times[0] - start).as_secs_f64();
        let decoding = (times.len() - 1) as f64 / times[0].elapsed().as_secs_f64();
        println!("{prompt:.1} {decoding:.1}");
    }
    Ok(())
}

async fn embedding(client: &Client) -> Result<()> {
    let model = Embedder::open(client, "Xenova/all-MiniLM-L6-v2", <_>::default()).await?;
    for (name, lengths) in [("204 tokens, ragged", RAGGED_LENGTHS), ("8 × 128 tokens", [128; 8])] {
        let mut times = Vec::new();
        for _ in 0..21 {
            let start = Instant::now();
            model.embed_tokens(lengths.map(random_tokens)).await?;
            times.push(start.elapsed());
        }
        let first = times[0];
        times.sort();
        println!("{name}: the first in {first:.1?}, and a median of {:.1?}", times[10]);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let names = Vec::from_iter(std::env::args().skip(1).filter(|name| !name.starts_with('-')));
    let is_wanted = |part: &str| names.is_empty() || names.iter().any(|name| name == part);
    let client = Client::new(Config::default())?;
    if let [part, name, bits] = &names[..]
        && part == "bits"
    {
        return at_bits(&client, name, bits).await;
    }
    if is_wanted("chat") {
        chat(&client).await?;
    }
    if is_wanted("embedding") {
        embedding(&client).await?;
    }
    Ok(())
}
