//! The time of each step: ranked for `bench --profile`, and as a timeline for `run --trace`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use hlostream::Profile;
use serde::Serialize;
use serde_json::json;

/// How many steps the table shows. The JSON has them all.
const SHOWN: usize = 30;

/// One step's figures, for each run.
#[derive(Serialize)]
pub struct Ranked {
    step: usize,
    description: String,
    origin: String,
    calls: f64,
    total_us: f64,
}

pub fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// The steps that ran in the course of `runs` runs, slowest first.
pub fn rank(profile: &Profile, runs: u64) -> Vec<Ranked> {
    let mut steps = profile.steps();
    steps.retain(|step| step.calls > 0);
    steps.sort_by_key(|step| std::cmp::Reverse(step.total));
    let ranked = steps.into_iter().map(|step| Ranked {
        step: step.step,
        description: step.description,
        origin: step.origin,
        calls: step.calls as f64 / runs as f64,
        total_us: micros(step.total) / runs as f64,
    });
    ranked.collect()
}

pub fn write_table(out: &mut impl Write, steps: &[Ranked]) -> io::Result<()> {
    let all_us: f64 = steps.iter().map(|step| step.total_us).sum();
    writeln!(out, " share       µs/run  calls/run   step")?;
    for Ranked { step, description, origin, calls, total_us } in steps.iter().take(SHOWN) {
        let percent = 100.0 * total_us / all_us;
        write!(out, "{percent:5.1}% {total_us:12.1} {calls:10.0} {step:6}")?;
        writeln!(out, "  {description}  at {origin}")?;
    }
    if steps.len() > SHOWN {
        writeln!(out, "and {} more steps, which --json lists", steps.len() - SHOWN)?;
    }
    Ok(())
}

/// Writes Chrome's trace event format, which Perfetto reads, with a track for each device.
pub fn write_trace(profile: &Profile, path: &Path) -> io::Result<()> {
    let steps = profile.steps();
    let events = profile.events();
    let devices = events.iter().map(|event| event.device + 1).max().unwrap_or(0);
    let tracks = (0..devices).map(|device| {
        let args = json!({"name": format!("device {device}")});
        json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": device + 1, "args": args})
    });
    let slices = events.iter().map(|event| {
        let step = &steps[event.step];
        json!({
            "ph": "X", "name": step.description, "pid": 1, "tid": event.device + 1,
            "ts": micros(event.start), "dur": micros(event.duration),
            "args": {"step": step.step, "origin": step.origin},
        })
    });
    let mut writer = BufWriter::new(File::create(path)?);
    writer.write_all(br#"{"traceEvents":"#)?;
    let mut serializer = serde_json::Serializer::new(&mut writer);
    serde::Serializer::collect_seq(&mut serializer, tracks.chain(slices))?;
    writer.write_all(b"}\n")?;
    writer.flush()
}
