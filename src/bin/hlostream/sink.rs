//! The flags that sink a step program into a loop.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hlostream::{LoopSink, Program};

/// Keeps a mistyped range from filling memory before the program can refuse it.
const MOST_POSITIONS: usize = 1 << 20;

#[derive(Args)]
#[command(
    next_help_heading = "Loop sink (a LIST holds positions and ranges, as 0,2,4-7, or names, as params,state.step)"
)]
pub struct SinkOptions {
    /// Run the program as N steps of one loop.
    #[arg(long, value_name = "N")]
    sink: Option<u64>,
    /// Give these arguments the last step's results of the same positions or names, or those after `=`.
    #[arg(long, value_name = "LIST[=LIST]", requires = "sink", value_parser = carry)]
    carry: Vec<Carry>,
    /// Read these arguments from --infeed before each step.
    #[arg(long, value_name = "LIST", requires = "sink", value_parser = list)]
    feed: Vec<List>,
    /// Send these results to outfeed after every K steps (default 1), for a consumer (default 0).
    #[arg(long, value_name = "LIST[/K][@CONSUMER]", requires = "sink", value_parser = emission)]
    emit: Vec<Emission>,
}

#[derive(Clone)]
enum List {
    Positions(Vec<usize>),
    Names(Vec<String>),
}

#[derive(Clone)]
enum Carry {
    Positions {
        arguments: Vec<usize>,
        results: Vec<usize>,
    },
    /// Pairs of an argument and a result.
    Names(Vec<(String, String)>),
}

#[derive(Clone)]
struct Emission {
    results: List,
    every: u64,
    consumer: u32,
}

impl SinkOptions {
    pub fn apply(&self, program: Program) -> Program {
        let Some(steps) = self.sink else { return program };
        let mut sink = LoopSink::new(steps);
        for carry in self.carry.iter().cloned() {
            sink = match carry {
                Carry::Positions { arguments, results } => sink.carry(arguments, results),
                Carry::Names(pairs) => {
                    pairs.iter().fold(sink, |sink, (to, from)| sink.carry_named(to, from))
                }
            };
        }
        for list in self.feed.iter().cloned() {
            sink = match list {
                List::Positions(arguments) => sink.feed(arguments),
                List::Names(names) => names.iter().fold(sink, |sink, name| sink.feed_named(name)),
            };
        }
        for Emission { results, every, consumer } in self.emit.iter().cloned() {
            sink = match results {
                List::Positions(results) => sink.emit(consumer, results, every),
                List::Names(names) => sink.emit_named(consumer, names, every),
            };
        }
        program.sink(sink)
    }
}

fn list(text: &str) -> Result<List> {
    let is_name = |item: &str| item.contains(|c: char| c.is_alphabetic() || "_[".contains(c));
    if !text.split(',').any(is_name) {
        return positions(text).map(List::Positions);
    }
    ensure!(text.split(',').all(is_name), "a list holds either positions or names");
    Ok(List::Names(text.split(',').map(|name| name.trim().to_owned()).collect()))
}

fn positions(text: &str) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let first: usize = first.trim().parse()?;
        let last: usize = last.trim().parse()?;
        let span = last.checked_sub(first).with_context(|| format!("{item} runs backwards"))?;
        ensure!(span < MOST_POSITIONS - positions.len(), "the list is too long");
        positions.extend(first..=last);
    }
    Ok(positions)
}

fn carry(text: &str) -> Result<Carry> {
    let (arguments, results) = text.split_once('=').unwrap_or((text, text));
    match (list(arguments)?, list(results)?) {
        (List::Positions(arguments), List::Positions(results)) => {
            Ok(Carry::Positions { arguments, results })
        }
        (List::Names(arguments), List::Names(results)) => {
            ensure!(arguments.len() == results.len(), "give a result for each argument");
            Ok(Carry::Names(arguments.into_iter().zip(results).collect()))
        }
        _ => bail!("give names on both sides; the first of a tuple of results is `result.0`"),
    }
}

fn emission(text: &str) -> Result<Emission> {
    let (text, consumer) = text.split_once('@').unwrap_or((text, "0"));
    let (results, every) = text.split_once('/').unwrap_or((text, "1"));
    Ok(Emission { results: list(results)?, every: every.parse()?, consumer: consumer.parse()? })
}
