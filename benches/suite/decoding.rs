//! DistilGPT-2's decoding against the bandwidth of memory, which bounds it. The weights are random.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use hlostream::{Client, Executable, Parameter};

use crate::timing::{middle, report, with_random_arguments};

const TOKENS: i32 = 24;
/// The keys and values of 6 layers at 512 positions, all of which each step also reads.
const CACHE_BYTES: usize = 2 * 6 * 512 * 768 * 4;

pub async fn decoding(client: &Client) -> Result<()> {
    let model =
        with_random_arguments(client, include_str!("../../examples/generate/generate.mlir"))
            .await?;
    // A step looks up one row of the position table, and reads all of everything else.
    let is_read = |parameter: &&Parameter| {
        parameter.name().is_some_and(|name| name.contains("weight") && !name.contains("wpe"))
    };
    let shapes = model.parameters().iter().filter(is_read).filter_map(Parameter::shape);
    let bytes: usize = shapes.map(|shape| shape.size_bytes()).sum();
    let memory = vec![1u32; bytes / 4];

    // The two alternate, since the bandwidth of a shared machine drifts.
    let mut plain = Vec::new();
    let mut decoded = Vec::new();
    for _ in 0..7 {
        plain.push([1, 4, 8].map(|streams| read_rate(&memory, client.threads(), streams)));
        decoded.push(token_rate(&model).await?);
    }
    let bandwidth = (0..3)
        .map(|way| middle(plain.iter().map(|rates| rates[way]).collect()))
        .fold(0.0, f64::max);
    let rate = middle(decoded);
    report("reading memory, the best of three ways", bandwidth / 1e9, "GB/s");
    report("decoding", rate, "tokens/s");
    let share = |bytes: usize| rate * bytes as f64 / bandwidth * 100.0;
    report("its weights, as a share of that bandwidth", share(bytes), "%");
    report("its weights and attention cache", share(bytes + CACHE_BYTES), "%");
    Ok(())
}

/// Tokens per second after the first.
async fn token_rate(model: &Executable) -> Result<f64> {
    let mut run = (model.call())
        .arg("prompt", vec![0; 512])
        .arg("prompt_length", 1)
        .arg("new_tokens", TOKENS)
        .arg("temperature", 1f32)
        .arg("top_k", 40)
        .arg("seed", 0u32)
        .stream()?;
    run.next().await.transpose()?;
    let start = Instant::now();
    let mut count = 0.0;
    while run.next().await.transpose()?.is_some() {
        count += 1.0;
    }
    Ok(count / start.elapsed().as_secs_f64())
}

/// Bytes per second, when each thread sums its part of `memory` as several streams side by side.
fn read_rate(memory: &[u32], threads: usize, streams: usize) -> f64 {
    const PASSES: usize = 4;
    let start = Instant::now();
    std::thread::scope(|scope| {
        for part in memory.chunks(memory.len().div_ceil(threads)) {
            scope.spawn(move || {
                (0..PASSES).for_each(|_| _ = black_box(sum(black_box(part), streams)))
            });
        }
    });
    (PASSES * size_of_val(memory)) as f64 / start.elapsed().as_secs_f64()
}

fn sum(part: &[u32], streams: usize) -> [u32; 32] {
    let blocks = part.as_chunks::<32>().0;
    let length = blocks.len() / streams;
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            let mut totals = [0u32; 32];
            for at in 0..length {
                for stream in 0..streams {
                    let block = &blocks[stream * length + at];
                    (0..32).for_each(|lane| totals[lane] = totals[lane].wrapping_add(block[lane]));
                }
            }
            totals
        },
    )
}
