//! `hlostream run`: one execution, with its infeed, outfeed and results.

use std::io::{self, Write};

use anyhow::Result;
use futures::future::OptionFuture;
use hlostream::{Literal, TensorFile};

use crate::group::Group;
use crate::infeed::Feed;
use crate::job::Job;
use crate::numbers::numbers;
use crate::options::RunOptions;
use crate::trace::Trace;
use crate::{outfeed, relay, results};

/// How many elements of a result are printed.
const SHOWN: usize = 8;

pub async fn run(options: &RunOptions, trace: &mut Trace) -> Result<()> {
    options.check_files()?;
    let group = options.group.map(Group::join).transpose()?;
    let is_first = group.as_ref().is_none_or(|group| group.rank() == 0);

    let program = options.sink.apply(options.program.program());
    let Job { executable, arguments, .. } =
        Job::prepare(program, &options.program, group.as_ref()).await?;
    let feed = Feed::open(&executable, options.infeed.as_deref())?;

    // A program for one device is rank 0's alone.
    let is_shared = executable.replicas()? * executable.partitions()? > 1;
    let group = group.as_ref().filter(|_| is_shared);
    if !is_first && !is_shared {
        return Ok(());
    }

    let mut call = executable.call().args(arguments);
    let trace_path = options.trace.as_ref().filter(|_| is_first);
    if trace_path.is_some() {
        call = call.profile(&trace.timeline);
    }
    let mut execution = call.stream_sharded()?;
    if let Some(path) = trace_path {
        trace.follow(path, execution.token());
    }

    let feeding = match feed {
        Some(feed) => Some(feed.send(execution.infeeds()?)),
        None => None,
    };
    let feeding = async { OptionFuture::from(feeding).await.transpose() };
    let writing = async {
        match group {
            Some(group) if !is_first => relay::send(execution, group).await,
            _ => outfeed::write(execution, relay::receive(group), options.outfeed.clone()).await,
        }
    };
    let (_, execution) = tokio::try_join!(feeding, writing)?;

    let results = results::collect(&executable, execution.await?, group).await?;
    if !is_first {
        return Ok(());
    }
    let keys = match options.result_names {
        true => executable.result_keys(),
        false => (0..results.len()).map(|index| format!("out{index}")).collect(),
    };

    // Nothing is awaited from here on, so Ctrl-C cannot leave a file half written.
    match &options.output {
        Some(path) => TensorFile::write(path, keys.iter().zip(&results))?,
        None => {
            for (key, tensor) in keys.iter().zip(&results) {
                writeln!(io::stdout(), "{key}: {} {}", tensor.shape(), in_short(tensor))?;
            }
        }
    }
    Ok(())
}

fn in_short(tensor: &Literal) -> String {
    let mut shown = Vec::from_iter(numbers(tensor).take(SHOWN).map(|number| number.to_string()));
    if tensor.shape().element_count() > SHOWN {
        shown.push("...".into());
    }
    let list = shown.join(", ");
    if tensor.shape().rank() == 0 { list } else { format!("[{list}]") }
}
