//! Generated data: noisy points on three interleaved spirals, labelled by their arm.

use std::f32::consts::TAU;

use hlostream::{Literal, Result};
use tokio::sync::mpsc;

pub const FEATURES: usize = 2;
pub const CLASSES: usize = 3;

/// The points and labels of one batch. Training never uses the seed `u64::MAX`.
pub fn batch(seed: u64, size: usize) -> Result<Vec<Literal>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut points = Vec::new();
    let mut labels = Vec::new();
    for _ in 0..size {
        let class = random.usize(..CLASSES);
        let along = 0.1 + 0.9 * random.f32();
        let noise = 0.2 * (random.f32() - random.f32());
        let (sin, cos) = (TAU * (along + class as f32 / CLASSES as f32 + noise)).sin_cos();
        points.extend([2.0 * along * cos, 2.0 * along * sin]);
        labels.push(class as i32);
    }
    Ok(vec![Literal::new([size, FEATURES], points)?, labels.into()])
}

/// A task that makes a batch for each seed, a few ahead of its reader, as a loader of files would.
pub fn source(
    seeds: impl Iterator<Item = u64> + Send + 'static,
    size: usize,
) -> impl futures::Stream<Item = Result<Vec<Literal>>> + Unpin {
    let (sender, mut receiver) = mpsc::channel(16);
    tokio::spawn(async move {
        for seed in seeds {
            if sender.send(batch(seed, size)).await.is_err() {
                break;
            }
        }
    });
    futures::stream::poll_fn(move |cx| receiver.poll_recv(cx))
}
