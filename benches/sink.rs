//! What sinking a training loop gains over a launch per step, and what a scalar outfeed on every
//! step costs: `cargo bench --bench sink`.

use std::time::Instant;

use hlostream::ElementType::F32;
use hlostream::builder::Builder;
use hlostream::{Buffer, Client, Config, Executable, Literal, LoopSink, Program, Result};

const WIDTH: usize = 32;
const STEPS: u64 = 1000;
/// The ways of running take turns this often, so that a busy moment does not favour one.
const ROUNDS: usize = 31;

/// A step of gradient descent on one layer: `(weights, batch) -> (weights, loss)`.
fn step(rows: usize) -> Result<Program> {
    let builder = Builder::new("step");
    let w = builder.parameter("w", F32, [WIDTH, WIDTH]);
    let x = builder.parameter("x", F32, [rows, WIDTH]);
    builder.donate(&w);
    let loss = (x.matmul(&w).tanh() - &x).square().mean(..);
    Ok(builder.build(&[&w - 0.01 * loss.grad(&w), loss])?.into())
}

struct Workload {
    single: Executable,
    silent: Executable,
    streamed: Executable,
    weights: Buffer,
    batch: Buffer,
}

impl Workload {
    async fn new(client: &Client, rows: usize) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut matrix = |rows: usize| {
            Literal::new([rows, WIDTH], (0..rows * WIDTH).map(|_| random.f32() - 0.5).collect())
        };
        let sink = LoopSink::new(STEPS).carry([0], [0]);
        Ok(Self {
            single: client.compile(step(rows)?).await?,
            silent: client.compile(step(rows)?.sink(sink.clone())).await?,
            streamed: client.compile(step(rows)?.sink(sink.emit(0, [1], 1))).await?,
            weights: client.default_device().upload(matrix(WIDTH)?).await?,
            batch: client.default_device().upload(matrix(rows)?).await?,
        })
    }

    async fn sunk(&self) -> Result<()> {
        self.silent.call().args([&self.weights, &self.batch]).await.map(drop)
    }

    async fn sunk_with_outfeed(&self) -> Result<()> {
        let mut run = self.streamed.call().args([&self.weights, &self.batch]).stream()?;
        while let Some(loss) = run.next().await {
            loss?.scalar::<f32>()?;
        }
        Ok(())
    }

    async fn launch_per_step(&self) -> Result<()> {
        let mut weights = self.weights.clone();
        for _ in 0..STEPS {
            let mut outputs = self.single.call().arg(0, weights).arg(1, &self.batch).await?;
            outputs[1].download().await?.scalar::<f32>()?;
            weights = outputs.swap_remove(0);
        }
        Ok(())
    }
}

async fn step_us(steps: impl Future<Output = Result<()>>) -> Result<f64> {
    let start = Instant::now();
    steps.await?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / STEPS as f64)
}

/// The batch size at which a sunk step takes about `target_us` on this machine.
async fn calibrate(client: &Client, target_us: f64) -> Result<usize> {
    let mut rows = 64;
    for _ in 0..6 {
        let workload = Workload::new(client, rows).await?;
        let mut least = f64::INFINITY;
        for _ in 0..3 {
            least = least.min(step_us(workload.sunk()).await?);
        }
        rows = (rows as f64 * target_us / least).ceil() as usize;
    }
    Ok(rows)
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(Config::default())?;
    println!(
        "Microseconds per step: medians of {ROUNDS} runs of {STEPS} steps, and of their ratios"
    );
    println!("rows     sunk  with outfeed  its cost  launch per step  sinking gains");
    for target_us in [10.0, 100.0] {
        let rows = calibrate(&client, target_us).await?;
        let workload = Workload::new(&client, rows).await?;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let sunk = step_us(workload.sunk()).await?;
            let streamed = step_us(workload.sunk_with_outfeed()).await?;
            let launched = step_us(workload.launch_per_step()).await?;
            let cost = 100.0 * (streamed / sunk - 1.0);
            rounds.push([sunk, streamed, cost, launched, launched / streamed]);
        }
        let [sunk, streamed, cost, launched, gain] = std::array::from_fn(|column| {
            rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
            rounds[ROUNDS / 2][column]
        });
        println!("{rows:4} {sunk:8.1} {streamed:13.1} {cost:8.1}% {launched:16.1} {gain:13.2}x");
    }
    Ok(())
}
