//! The worst delays while long kernels keep every compute thread busy.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hlostream::{Client, Executable, Priority};

use crate::timing::{report, with_random_arguments};

const PRODUCT: (&str, &str) = ("8192x8192", "stablehlo.dot %x, %x : (T, T) -> T");
const CONVOLUTION: (&str, &str) = (
    "512x16x16x512",
    "stablehlo.convolution(%x, %x) dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f],
       window = {pad = [[7, 8], [7, 8]]}
       {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (T, T) -> T",
);
const SORT: (&str, &str) = (
    "50000000",
    r#""stablehlo.sort"(%x) ({
       ^bb0(%a: tensor<f32>, %b: tensor<f32>):
         %less = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
         stablehlo.return %less : tensor<i1>
       }) {dimension = 0 : i64} : (T) -> T"#,
);

/// Too large to run inside `launch`.
const SMALL: (&str, &str) = ("65536", "stablehlo.add %x, %x : T");

/// Each turn multiplies a row by the weights and emits it. With `%long`, it also squares them.
const DECODER: &str = r#"
func.func @main(%w: W, %start: R, %long: tensor<i1>) -> R {
  %true = stablehlo.constant dense<true> : tensor<i1>
  %r = stablehlo.while(%x = %start) : R cond { stablehlo.return %true : tensor<i1> } do {
    %y = stablehlo.dot %x, %w : (R, W) -> R
    %z = stablehlo.tanh %y : R
    stablehlo.custom_call @hlostream.outfeed(%z) {has_side_effect = true} : (R) -> ()
    "stablehlo.if"(%long) ({
      %square = stablehlo.dot %w, %w : (W, W) -> W
      stablehlo.custom_call @hlostream.outfeed(%square)
        {has_side_effect = true, mhlo.backend_config = {consumer = 1 : i32}} : (W) -> ()
      stablehlo.return
    }, { stablehlo.return }) : (tensor<i1>) -> ()
    stablehlo.return %z : R
  }
  return %r : R
}"#;

async fn kernel(client: &Client, (dims, op): (&str, &str)) -> Result<Executable> {
    let tensor = format!("tensor<{dims}xf32>");
    let op = op.replace("(T", &format!("({tensor}")).replace(" T)", &format!(" {tensor})"));
    let op = op.strip_suffix('T').unwrap_or(&op);
    let text = format!(
        "func.func @main(%x: {tensor}) -> {tensor} {{
           %y = {op}{tensor}
           return %y : {tensor}
         }}"
    );
    with_random_arguments(client, &text).await
}

fn report_ms(what: &str, time: Duration) {
    report(what, time.as_secs_f64() * 1e3, "ms");
}

pub async fn interrupting(client: &Client) -> Result<()> {
    let small = kernel(client, SMALL).await?;
    for (name, long) in [("product", PRODUCT), ("convolution", CONVOLUTION), ("sort", SORT)] {
        let long = kernel(client, long).await?;
        let mut passing = Duration::ZERO;
        let mut cancelling = Duration::ZERO;
        for round in 0..8 {
            let runs = (0..client.threads()).map(|_| long.call().launch());
            let runs = runs.collect::<Result<Vec<_>, _>>()?;
            tokio::time::sleep(Duration::from_millis(10 + 40 * round)).await;

            let start = Instant::now();
            small.call().priority(Priority::High).await?;
            passing = passing.max(start.elapsed());

            let start = Instant::now();
            runs.iter().for_each(|run| run.cancel());
            let outcomes = futures::future::join_all(runs).await;
            cancelling = cancelling.max(start.elapsed());
            ensure!(
                round > 0 || outcomes.iter().all(Result::is_err),
                "the {name} was not cut short"
            );
        }
        report_ms(&format!("an urgent run beside a long {name}, at worst"), passing);
        report_ms("cancelling it, at worst", cancelling);
    }
    Ok(())
}

pub async fn batching(client: &Client) -> Result<()> {
    let text = DECODER.replace('W', "tensor<2048x2048xf32>").replace('R', "tensor<1x2048xf32>");
    let decoder = with_random_arguments(client, &text).await?;
    for has_company in [false, true] {
        let slow = decoder.call().args([true]).priority(Priority::Low).discard_outfeed();
        let _slow = has_company.then(|| slow.launch()).transpose()?;
        let mut stream = decoder.call().args([false]).priority(Priority::High).stream()?;
        stream.next().await.transpose()?;
        let began = Instant::now();
        let mut worst = Duration::ZERO;
        while began.elapsed() < Duration::from_secs(3) {
            let start = Instant::now();
            stream.next().await.transpose()?;
            worst = worst.max(start.elapsed());
        }
        let what = match has_company {
            false => "the longest gap in an urgent stream",
            true => "the same, beside a member in long kernels",
        };
        report_ms(what, worst);
    }
    Ok(())
}

/// How late a 1 ms timer is on this thread, at worst, over five seconds.
async fn worst_lateness() -> Duration {
    let began = Instant::now();
    let mut worst = Duration::ZERO;
    while began.elapsed() < Duration::from_secs(5) {
        let due = Instant::now() + Duration::from_millis(1);
        tokio::time::sleep_until(due.into()).await;
        worst = worst.max(due.elapsed());
    }
    worst
}

pub async fn ticker(client: &Client) -> Result<()> {
    report_ms("a 1 ms ticker's worst lateness, when idle", worst_lateness().await);
    let loads = [
        ("long products", PRODUCT, client.threads()),
        ("one shared product", PRODUCT, 1),
        ("64 short runs at a time", ("1048576", "stablehlo.sine %x : T"), 64),
    ];
    for (name, op, count) in loads {
        let program = kernel(client, op).await?;
        let repeat = async || -> hlostream::Result<()> {
            loop {
                program.call().await?;
            }
        };
        tokio::select! {
            worst = worst_lateness() => report_ms(&format!("the same, beside {name}"), worst),
            failed = futures::future::try_join_all((0..count).map(|_| repeat())) => drop(failed?),
        }
    }
    Ok(())
}
