//! Trains a small classifier on two devices, with no Python, and with each run a single launch.
//!
//! ```sh
//! cargo run --release --example train
//! ```
//!
//! It makes two runs. The second knows nothing of the first but the checkpoint that that wrote.
//!
//! With the feature `mpi`, each process that `mpirun` starts can be one device instead:
//!
//! ```sh
//! cargo build --release --features mpi --example train
//! mpirun -n 2 target/release/examples/train --mpi --checkpoint spirals.safetensors
//! ```

mod data;
mod model;
mod team;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, value_parser};
use futures::StreamExt;
use futures::future::try_join_all;
use hlostream::{Client, Literal, LoopSink, Program, TensorFile};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use model::State;
use team::Team;

const DEVICES: usize = 2;
const BATCH_SIZE: usize = 64;
const HELD_OUT: usize = 4096;

/// The outfeed consumers.
const LOSS: u32 = 0;
const CHECKPOINT: u32 = 1;

/// Trains a classifier on generated points, stops, and resumes from its checkpoint.
#[derive(Parser)]
struct Options {
    /// The steps of each of the two runs.
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u64).range(1..1 << 29))]
    steps: u64,
    /// A .safetensors file to keep the checkpoint in, and to start from if it exists.
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Be one device, among the processes that mpirun starts.
    #[arg(long)]
    mpi: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { steps, checkpoint, mpi } = Options::parse();
    let started = Instant::now();
    let folder = tempfile::tempdir()?;
    let checkpoint = checkpoint.unwrap_or_else(|| folder.path().join("spirals.safetensors"));

    let team = if mpi { Team::across_processes()? } else { Team::in_this_process(DEVICES)? };
    if team.leads() {
        println!("The data is generated: noisy points on three spirals.");
    }
    for _ in 0..2 {
        train(&team, &checkpoint, steps).await?;
    }
    if !team.leads() {
        return Ok(());
    }

    let percent = 100.0 * test(&team.client, &checkpoint).await?;
    let seconds = started.elapsed();
    println!("Accuracy on {HELD_OUT} held-out points: {percent:.1}%, after {seconds:.1?}");
    Ok(())
}

/// The state in `checkpoint`, or a new one if there is no such file.
fn restore(checkpoint: &Path) -> Result<State> {
    let mut state = model::initial_state()?;
    if checkpoint.exists() {
        let file = TensorFile::open(checkpoint)?;
        for (name, tensor) in &mut state {
            let missing = || format!("{} has no tensor `{name}`", checkpoint.display());
            *tensor = file.get(name).with_context(missing)?.read()?;
        }
    }
    Ok(state)
}

/// Takes `steps` steps on from `checkpoint`, which it replaces as it goes.
async fn train(team: &Team, checkpoint: &Path, steps: u64) -> Result<()> {
    let path = checkpoint.to_owned();
    let state = match team.leads() {
        true => spawn_blocking(move || restore(&path)).await??,
        false => model::initial_state()?,
    };
    let (names, state): (Vec<_>, Vec<_>) = state.into_iter().unzip();
    let state = team.follow_leader(state).await?;

    let first = u64::try_from(state[0].scalar::<i32>()?).context("the checkpoint's step")?;
    match first {
        _ if !team.leads() => {}
        0 => println!("Training on {} devices", team.replicas),
        _ => println!("Resuming at step {first} from {}", checkpoint.display()),
    }

    // The last step must be among those that are saved.
    let period = (1..=500).rfind(|&period| steps.is_multiple_of(period)).unwrap_or(1);
    let count = state.len();
    let sink = LoopSink::new(steps)
        .carry(0..count, 0..count)
        .feed([count, count + 1])
        .emit(LOSS, [count], 1)
        .emit(CHECKPOINT, 0..count, period);
    let program = Program::from(model::step(team.replicas, BATCH_SIZE)?).sink(sink);
    let mut run = team.client.compile(program).await?.call().args(state).stream_sharded()?;

    // A batch depends on its step and replica alone, so a resumed run sees what it would have.
    let replicas = team.replicas as u64;
    let infeeds = run.infeeds()?.into_iter().zip(team.first_replica as u64..);
    let feeding = try_join_all(infeeds.map(|(infeed, replica)| {
        let seeds = (first..first + steps).map(move |step| step * replicas + replica);
        data::source(seeds, BATCH_SIZE).forward(infeed)
    }));

    let (latest, snapshots) = watch::channel(Vec::new());
    let watching = async move {
        let style = ProgressStyle::with_template("step {pos:>6} {wide_bar} loss {msg}")?;
        let bar =
            if team.leads() { ProgressBar::new(first + steps) } else { ProgressBar::hidden() };
        let bar = bar.with_position(first).with_style(style);
        let mut smoothed = None;
        while let Some(message) = run.next().await.transpose()? {
            // The replicas have the same state and the same mean loss, so one speaks for all.
            match (team.first_replica + message.device(), message.consumer()) {
                (0, LOSS) => {
                    let loss = message.scalar::<f32>()?;
                    let loss = smoothed.insert(0.98 * smoothed.unwrap_or(loss) + 0.02 * loss);
                    bar.set_message(format!("{loss:.4}"));
                    bar.inc(1);
                }
                (0, CHECKPOINT) => {
                    latest.send_replace(message.into_tensors());
                    let step = bar.position();
                    let loss = bar.message();
                    bar.suspend(|| println!("step {step:>6}  loss {loss}  checkpoint"));
                }
                _ => {}
            }
        }
        bar.finish_and_clear();
        anyhow::Ok(())
    };
    tokio::try_join!(watching, async { Ok(feeding.await?) }, save(snapshots, names, checkpoint))?;
    Ok(())
}

/// Writes the latest snapshot whenever there is a new one. A slow disk skips some, and never holds
/// the training up.
async fn save(
    mut snapshots: watch::Receiver<Vec<Literal>>,
    names: Vec<String>,
    checkpoint: &Path,
) -> Result<()> {
    while snapshots.changed().await.is_ok() {
        let tensors = snapshots.borrow_and_update().clone();
        let path = checkpoint.to_owned();
        let names = names.clone();
        spawn_blocking(move || TensorFile::write(path, names.iter().zip(&tensors))).await??;
    }
    Ok(())
}

/// The accuracy of the weights in `checkpoint`, on points that training has not seen.
async fn test(client: &Client, checkpoint: &Path) -> Result<f32> {
    let weights = client.default_device().load(checkpoint).await?;
    let accuracy = client.compile(model::accuracy(HELD_OUT)?).await?.bind(&weights)?;
    let outputs = accuracy.call().args(data::batch(u64::MAX, HELD_OUT)?).await?;
    Ok(outputs[0].download().await?.scalar()?)
}

#[tokio::test]
async fn it_learns_and_resuming_changes_nothing() -> Result<()> {
    let team = Team::in_this_process(DEVICES)?;
    let folder = tempfile::tempdir()?;
    let [whole, halves] = ["a.safetensors", "b.safetensors"].map(|name| folder.path().join(name));
    train(&team, &whole, 200).await?;
    train(&team, &halves, 100).await?;
    train(&team, &halves, 100).await?;
    assert_eq!(restore(&halves)?, restore(&whole)?);
    let accuracy = test(&team.client, &whole).await?;
    assert!(accuracy > 0.8, "{accuracy}");
    Ok(())
}
