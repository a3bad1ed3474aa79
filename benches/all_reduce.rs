//! The time of an all-reduce across processes. `scripts/bench-all-reduce` runs it under `mpirun`,
//! beside a plain MPI program.
//!
//! One launch takes the mean across processes many times in a loop, as a training run does.

use std::time::Instant;

use anyhow::{Result, ensure};
use hlostream::ElementType::F32;
use hlostream::builder::Builder;
use hlostream::{Client, Config, LoopSink, MpiGroup, Program};

const ROUNDS: usize = 7;

/// Numbers of floats, each with the turns of one round.
const CASES: [(usize, u64); 4] = [(1, 20_000), (1 << 10, 5000), (1 << 18, 100), (1 << 24, 4)];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let group = MpiGroup::join()?;
    let client = Client::builder(Config::default()).mpi_group(&group).build()?;

    for (length, turns) in CASES {
        let micros = measure(&client, &group, length, turns, 1).await?;
        let bytes = length * size_of::<f32>();
        let rate = bytes as f64 / micros / 1e3;
        if group.rank() == 0 {
            println!("hlostream {bytes:>9} bytes {micros:>12.2} µs {rate:>8.3} GB/s");
        }
    }

    let micros = measure(&client, &group, 1, 1, 500).await?;
    if group.rank() == 0 {
        println!("a launch for each scalar  {micros:>12.2} µs");
    }
    Ok(())
}

/// The median time of one all-reduce of `length` floats, in microseconds.
async fn measure(
    client: &Client,
    group: &MpiGroup,
    length: usize,
    turns: u64,
    launches: u64,
) -> Result<f64> {
    let builder = Builder::replicated("mean", group.size());
    let step = builder.build(&builder.parameter("x", F32, [length]).all_mean())?;
    let program =
        client.compile(Program::from(step).sink(LoopSink::new(turns).carry([0], [0]))).await?;
    let mut state = vec![client.default_device().upload(vec![group.rank() as f32; length]).await?];

    // A launch ends in all processes together, so the rounds after the first begin together.
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        for _ in 0..launches {
            state = program.call().args(state).await?;
        }
        times.push(began.elapsed().as_secs_f64() * 1e6 / (turns * launches) as f64);
    }

    let expected = (group.size() - 1) as f32 / 2.0;
    let means = state[0].download().await?;
    let is_right = means.as_slice::<f32>()?.iter().all(|mean| (mean - expected).abs() < 1e-3);
    ensure!(is_right, "the mean of the ranks is not {expected}");

    times.sort_by(f64::total_cmp);
    Ok(times[ROUNDS / 2])
}
