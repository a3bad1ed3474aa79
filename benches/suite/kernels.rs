//! One kernel at a time, and how time grows with the size of the job.

use std::fmt::Write;
use std::time::Instant;

use anyhow::Result;
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use hlostream::{Client, Config, Program};

use crate::timing::{median, middle, report, run_time, with_random_arguments};

fn product([m, k, n]: [usize; 3]) -> String {
    let [a, b, c] =
        [(m, k), (k, n), (m, n)].map(|(rows, columns)| format!("tensor<{rows}x{columns}xf32>"));
    format!(
        "func.func @main(%a: {a}, %b: {b}) -> {c} {{
          %c = stablehlo.dot %a, %b : ({a}, {b}) -> {c}
          return %c : {c}
        }}"
    )
}

/// A function of one matrix with rows of 1,000, whose body defines `%y`.
fn of_matrix(rows: usize, body: &str) -> String {
    format!("func.func @main(%x: MATRIX) -> MATRIX {{\n{body}\nreturn %y : MATRIX\n}}")
        .replace("MATRIX", &format!("tensor<{rows}x1000xf32>"))
        .replace("COLUMN", &format!("tensor<{rows}xf32>"))
}

const SOFTMAX: &str = "%zero = stablehlo.constant dense<0.0> : tensor<f32>
    %e = stablehlo.exponential %x : MATRIX
    %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (MATRIX, tensor<f32>) -> COLUMN
    %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (COLUMN) -> MATRIX
    %y = stablehlo.divide %e, %wide : MATRIX";

pub async fn kernels(client: &Client) -> Result<()> {
    let mut config = Config::default();
    config.threads = Some(1);
    let one_thread = Client::new(config)?;
    for sizes @ [m, k, n] in
        [[1024; 3], [1024, 384, 1536], [128, 768, 3072], [8, 768, 3072], [1, 4096, 4096], [64; 3]]
    {
        let name = format!("{m} x {k} x {n}");
        let work = 2e-9 * (m * k * n) as f64;
        for (client, threads) in [(client, "all threads"), (&one_thread, "one thread")] {
            let executable = with_random_arguments(client, &product(sizes)).await?;
            report(
                &format!("{name} product, {threads}"),
                work / run_time(&executable).await?,
                "GFLOP/s",
            );
        }
        // faer stores by columns, so the transposed product has the same layout in memory.
        let [a, b, mut c] =
            [(k, m), (n, k), (n, m)].map(|(rows, columns)| Mat::full(rows, columns, 0.5f32));
        let peer = median(async || {
            matmul(&mut c, Accum::Replace, &b, &a, 1.0, Par::Seq);
            Ok(())
        });
        report(&format!("{name} product, one thread of faer"), work / peer.await?, "GFLOP/s");
    }
    let bodies = [
        ("exponential", "%y = stablehlo.exponential %x : MATRIX"),
        ("tanh", "%y = stablehlo.tanh %x : MATRIX"),
        ("softmax", SOFTMAX),
        ("transpose", "%y = stablehlo.transpose %x, dims = [1, 0] : (MATRIX) -> MATRIX"),
    ];
    for (name, body) in bodies {
        let executable = with_random_arguments(client, &of_matrix(1000, body)).await?;
        report(&format!("{name} of 1,000 x 1,000"), run_time(&executable).await? * 1e6, "us");
    }
    Ok(())
}

pub async fn scaling(client: &Client) -> Result<()> {
    for rows in [10_000, 100_000] {
        let executable = with_random_arguments(client, &of_matrix(rows, SOFTMAX)).await?;
        report(&format!("softmax of {rows} rows"), run_time(&executable).await? * 1e3, "ms");
    }
    for layers in [2_000, 20_000] {
        let mut body = "%v0 = stablehlo.abs %x : MATRIX\n".to_owned();
        for layer in 0..layers {
            let renamed = SOFTMAX.replace('%', &format!("%l{layer}_"));
            let [from, to] = ["x", "y"].map(|name| format!("%l{layer}_{name}"));
            let input = format!("%v{layer}");
            let output = format!("%v{}", layer + 1);
            writeln!(body, "{}", renamed.replace(&from, &input).replace(&to, &output))?;
        }
        let mut times = Vec::new();
        // Each last op differs, so that the cache has no answer.
        for last in ["negate", "sqrt", "tanh"] {
            let text = of_matrix(4, &format!("{body}%y = stablehlo.{last} %v{layers} : MATRIX"));
            let start = Instant::now();
            client.compile(Program::text(text)).await?;
            times.push(start.elapsed().as_secs_f64());
        }
        report(&format!("compiling {} ops", layers * 5), middle(times) * 1e3, "ms");
    }
    Ok(())
}
