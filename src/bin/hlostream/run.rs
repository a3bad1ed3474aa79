//! `hlostream run`: one execution, with its infeed, outfeed and results.

use std::io::{self, Write};

use anyhow::Result;
use futures::future::OptionFuture;
use hlostream::{Executable, Literal, TensorFile};

use super::group::Group;
use super::infeed::Feed;
use super::job::{CompiledJob, Job};
use super::numbers::numbers;
use super::options::RunOptions;
use super::trace::Trace;
use super::{outfeed, relay, results};

/// How many elements of a result are printed.
const SHOWN: usize = 8;

pub async fn run(options: &RunOptions, trace: &mut Trace) -> Result<()> {
    options.check_files()?;
    let group = options.group.map(Group::join).transpose()?;
    let is_first = group.as_ref().is_none_or(|group| group.rank() == 0);

    let prepared = prepare(options, group.as_ref()).await.map_err(|error| match &group {
        Some(group) => error.context(format!("rank {}", group.rank())),
        None => error,
    });
    let Some((Job { executable, arguments, .. }, feed)) = prepared? else { return Ok(()) };
    let is_shared = has_several_devices(&executable)?;
    let group = group.as_ref().filter(|_| is_shared);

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
    let keys = result_keys(&executable, options.result_names);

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

/// This process's job and infeed. It has none if the program is for one device, which is rank 0's.
async fn prepare(
    options: &RunOptions,
    group: Option<&Group>,
) -> Result<Option<(Job, Option<Feed>)>> {
    let program = options.sink.apply(options.program.program());
    let job = CompiledJob::new(program, &options.program, group).await?;
    if let Some(group) = group.filter(|group| group.size() > 1)
        && !has_several_devices(&job.executable)?
    {
        if group.rank() > 0 {
            return Ok(None);
        }
        tracing::warn!("the program is for one device, so rank 0 runs it alone");
    }

    let job = job.load_inputs(&options.program).await?;
    let feed = Feed::open(&job.executable, options.infeed.as_deref())?;
    Ok(Some((job, feed)))
}

/// An update always has its name, by which it binds to its argument in the next run.
fn result_keys(executable: &Executable, are_all_named: bool) -> Vec<String> {
    let mut keys = executable.result_keys();
    for (index, updated) in executable.updated_arguments().into_iter().enumerate() {
        if updated.is_none() && !are_all_named {
            keys[index] = format!("out{index}");
        }
    }
    keys
}

fn has_several_devices(executable: &Executable) -> Result<bool> {
    Ok(executable.replicas()? * executable.partitions()? > 1)
}

fn in_short(tensor: &Literal) -> String {
    let mut shown = Vec::from_iter(numbers(tensor).take(SHOWN).map(|number| number.to_string()));
    if tensor.shape().element_count() > SHOWN {
        shown.push("...".into());
    }
    let list = shown.join(", ");
    if tensor.shape().rank() == 0 { list } else { format!("[{list}]") }
}
