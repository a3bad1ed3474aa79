//! `hlostream run`: one execution, with its infeed, outfeed and results.

use std::io::{self, Write};

use anyhow::Result;
use futures::future::{OptionFuture, try_join_all};
use hlostream::{Buffer, Literal, TensorFile};

use crate::infeed::Feed;
use crate::job::Job;
use crate::numbers::numbers;
use crate::options::RunOptions;
use crate::trace::Trace;
use crate::{outfeed, replicas};

/// How many elements of a result are printed.
const SHOWN: usize = 8;

pub async fn run(options: &RunOptions, trace: &mut Trace) -> Result<()> {
    options.check_files()?;
    let program = options.sink.apply(options.program.program());
    let Job { executable, arguments, .. } = Job::prepare(program, &options.program).await?;
    let feed = Feed::open(&executable, options.infeed.as_deref())?;

    let mut call = executable.call().args(arguments);
    if options.trace.is_some() {
        call = call.profile(&trace.timeline);
    }
    let mut execution = call.stream_sharded()?;
    if let Some(path) = &options.trace {
        trace.follow(path, execution.token());
    }
    let feeding = match feed {
        Some(feed) => Some(feed.send(execution.infeeds()?)),
        None => None,
    };
    let feeding = async { OptionFuture::from(feeding).await.transpose() };
    let writing = outfeed::write(execution, options.outfeed.clone());
    let (_, execution) = tokio::try_join!(feeding, writing)?;

    let partitions = executable.partitions()?;
    let mut results = Vec::new();
    let keys = match options.result_names {
        true => executable.result_keys(),
        false => (0..executable.result_names().len()).map(|index| format!("out{index}")).collect(),
    };
    for (key, buffers) in keys.into_iter().zip(execution.await?) {
        // Every partition of a replica has that replica's whole result.
        let slices = try_join_all(buffers.iter().step_by(partitions).map(Buffer::download)).await?;
        results.push((key, replicas::stack(&slices)?));
    }

    // Nothing is awaited from here on, so Ctrl-C cannot leave a file half written.
    match &options.output {
        Some(path) => TensorFile::write(path, results.iter().map(|(key, tensor)| (key, tensor)))?,
        None => {
            for (key, tensor) in &results {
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
