//! Host objects, device memory, and a client with nothing to do.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use hlostream::{Client, ScopedMemory};
use tokio::sync::oneshot;

use crate::timing::{median, middle, report};

pub async fn garbage(client: &Client) -> Result<()> {
    const OBJECTS: usize = 10_000;
    let references = client.references();
    let batch = median(async || {
        (0..OBJECTS).for_each(|number| drop(references.manage(Box::new(number))));
        let (last, destroyed) = oneshot::channel::<()>();
        references.add_garbage([last]);
        references.collect_garbage();
        _ = destroyed.await;
        Ok(())
    });
    report(
        "managing, dropping and destroying an object",
        batch.await? / OBJECTS as f64 * 1e9,
        "ns",
    );

    let mut delays = Vec::new();
    for _ in 0..10 {
        let (object, destroyed) = oneshot::channel::<()>();
        let start = Instant::now();
        drop(references.manage(object));
        _ = destroyed.await;
        delays.push(start.elapsed().as_secs_f64());
    }
    report("until a lone dropped object is destroyed", middle(delays) * 1e3, "ms");
    Ok(())
}

pub async fn allocator(client: &Client) -> Result<()> {
    for (what, bytes) in [("256 bytes", 256), ("64 MiB", 64 << 20)] {
        let thousand = median(async || {
            for _ in 0..1000 {
                black_box(ScopedMemory::<u8>::allocate(client.allocator(), 0, bytes)?);
            }
            Ok(())
        });
        report(&format!("allocating and freeing {what}"), thousand.await? * 1e6, "ns");
    }
    Ok(())
}

pub async fn idle(_: &Client) -> Result<()> {
    /// The seconds for which this process's threads have run, from Linux's scheduler.
    fn busy() -> Result<f64> {
        let of_thread = |entry: std::io::Result<std::fs::DirEntry>| -> Result<f64> {
            let figures = std::fs::read_to_string(entry?.path().join("schedstat"))?;
            Ok(figures.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
        };
        std::fs::read_dir("/proc/self/task")?.map(of_thread).sum()
    }
    if cfg!(target_os = "linux") {
        let before = busy()?;
        let start = Instant::now();
        tokio::time::sleep(Duration::from_secs(2)).await;
        report(
            "an idle client",
            (busy()? - before) / start.elapsed().as_secs_f64() * 100.0,
            "% of a core",
        );
    }
    Ok(())
}
