//! Launching, cancelling, and messages out of a loop.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hlostream::{Client, Executable};

use crate::timing::{median, middle, report, run_time, with_random_arguments};

/// A loop of `trips` turns over a vector, which it passes through `body` from `%v` to `%w`.
fn looping(length: usize, trips: i32, body: &str) -> String {
    format!(
        "func.func @main(%x: VECTOR) -> VECTOR {{
          %zero = stablehlo.constant dense<0> : tensor<i32>
          %one = stablehlo.constant dense<1> : tensor<i32>
          %trips = stablehlo.constant dense<{trips}> : tensor<i32>
          %r:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, VECTOR
          cond {{
            %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          }} do {{
            {body}
            %next = stablehlo.add %i, %one : tensor<i32>
            stablehlo.return %next, %w : tensor<i32>, VECTOR
          }}
          return %r#1 : VECTOR
        }}"
    )
    .replace("VECTOR", &format!("tensor<{length}xf32>"))
}

const NEGATE: &str = "%w = stablehlo.negate %v : VECTOR";
const SINE: &str = "%w = stablehlo.sine %v : VECTOR";

fn emitting(body: &str, value: &str, shape: &str) -> String {
    format!(
        "{body}
        stablehlo.custom_call @hlostream.outfeed({value}) {{has_side_effect = true}} : ({shape}) -> ()"
    )
}

async fn stream_time(executable: &Executable, expected: i32) -> Result<f64> {
    median(async || {
        let mut run = executable.call().stream()?;
        let mut count = 0;
        while run.next().await.transpose()?.is_some() {
            count += 1;
        }
        ensure!(count == expected, "{count} messages of {expected} arrived");
        Ok(())
    })
    .await
}

pub async fn launch(client: &Client) -> Result<()> {
    let text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = stablehlo.add %x, %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }";
    let tiny = with_random_arguments(client, text).await?;
    report("a tiny program, which runs inline", run_time(&tiny).await? * 1e6, "us");

    let short = with_random_arguments(client, &looping(4, 10, NEGATE)).await?;
    report("a loop of ten turns, which goes to the pool", run_time(&short).await? * 1e6, "us");
    let together = median(async || {
        let launched = (0..1000).map(|_| short.call().into_future());
        Ok(futures::future::try_join_all(launched).await.map(drop)?)
    });
    report("the same, each of 1,000 at once", together.await? * 1e3, "us");

    let long = with_random_arguments(client, &looping(1024, i32::MAX, SINE)).await?;
    let mut delays = Vec::new();
    for _ in 0..50 {
        let execution = long.call().launch()?;
        tokio::time::sleep(Duration::from_millis(2)).await;
        let start = Instant::now();
        execution.cancel();
        ensure!(execution.await.is_err(), "the loop ended by itself");
        delays.push(start.elapsed().as_secs_f64());
    }
    report("cancelling a running loop", middle(delays) * 1e6, "us");
    Ok(())
}

pub async fn outfeed(client: &Client) -> Result<()> {
    let body = emitting(NEGATE, "%w", "VECTOR");
    let small = with_random_arguments(client, &looping(4, 100_000, &body)).await?;
    report("messages of 16 bytes", 0.1 / stream_time(&small, 100_000).await?, "million/s");
    let large = with_random_arguments(client, &looping(250_000, 100, &body)).await?;
    report("messages of 1 MB", 0.1 / stream_time(&large, 100).await?, "GB/s");

    let quiet = with_random_arguments(client, &looping(150_000, 2000, SINE)).await?;
    let watched = looping(150_000, 2000, &emitting(SINE, "%i", "tensor<i32>"));
    let watched = with_random_arguments(client, &watched).await?;
    report("a step of a loop", run_time(&quiet).await? / 2000.0 * 1e6, "us");
    report("the same, emitting a scalar", stream_time(&watched, 2000).await? / 2000.0 * 1e6, "us");
    Ok(())
}
