//! What the groups share: inputs, a stopwatch and a line of output.

use std::time::{Duration, Instant};

use anyhow::Result;
use hlostream::{Client, ElementType, Executable, Literal, Program};

/// The median seconds of `work`, over at least five calls and half a second, after one to warm up.
pub async fn median(mut work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    work().await?;
    let began = Instant::now();
    let mut times = Vec::new();
    while times.len() < 5 || began.elapsed() < Duration::from_millis(500) {
        let start = Instant::now();
        work().await?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(middle(times))
}

pub fn middle(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn report(what: &str, value: f64, unit: &str) {
    println!("  {what:<52}{value:>10.2} {unit}");
}

/// Compiles a program, and binds small seeded numbers to its `f32` arguments that are not scalars.
pub async fn with_random_arguments(client: &Client, text: &str) -> Result<Executable> {
    let mut executable = client.compile(Program::text(text)).await?;
    let mut random = fastrand::Rng::with_seed(0);
    for (index, parameter) in executable.parameters().to_vec().into_iter().enumerate() {
        let shape = parameter.shape().expect("no size is symbolic");
        if shape.element_type() == ElementType::F32 && shape.rank() > 0 {
            let numbers = (0..shape.element_count()).map(|_| (random.f32() - 0.5) / 8.0);
            let tensor = Literal::new(shape.dims(), numbers.collect())?;
            executable =
                executable.bind_arg(index, client.default_device().upload(tensor).await?)?;
        }
    }
    Ok(executable)
}

/// The median seconds from launching an executable, whose arguments are bound, to its results.
pub async fn run_time(executable: &Executable) -> Result<f64> {
    median(async || Ok(executable.call().await.map(drop)?)).await
}
