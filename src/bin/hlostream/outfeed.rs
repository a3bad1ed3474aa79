//! Writing outfeed as JSON Lines.
//!
//! A thread of its own does it, so that a reader that stalls holds up the program, by backpressure,
//! but never Ctrl-C.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::executor::block_on;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use hlostream::{Literal, Message};
use serde::{Serialize, Serializer};
use tokio::sync::oneshot;

use super::numbers::numbers;

const BUFFER_BYTES: usize = 64 << 10;

/// How long Ctrl-C waits for the reader to take what has been received.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// What is to be written.
enum Entry {
    Message(Message),
    /// Whole lines, from another process.
    Relayed(Vec<u8>),
}

/// Writes every message, and the lines that are `relayed`, to `path` or else to standard output. It
/// gives the ended stream back.
///
/// Dropping the future ends the output after a whole line, and drops the stream.
pub async fn write<S>(
    mut messages: S,
    relayed: impl Stream<Item = hlostream::Result<Vec<u8>>> + Unpin + Send + 'static,
    path: Option<PathBuf>,
) -> Result<S>
where
    S: Stream<Item = hlostream::Result<Message>> + Unpin + Send + 'static,
{
    let (stop, stopped) = oneshot::channel::<()>();
    let (running, ended) = mpsc::channel::<()>();
    let _guard = StopOnDrop { stop: Some(stop), ended };
    let (report, outcome) = oneshot::channel();
    let writer = std::thread::Builder::new().spawn(move || {
        let _running = running;
        let own = messages.by_ref().map_ok(Entry::Message);
        let entries = stream::select(own, relayed.map_ok(Entry::Relayed));
        let written = write_all(entries.take_until(stopped), path.as_deref());
        let _ = report.send(written.map(|()| messages));
    });
    writer.context("cannot start a thread")?;
    outcome.await?
}

struct StopOnDrop {
    stop: Option<oneshot::Sender<()>>,
    ended: mpsc::Receiver<()>,
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.ended.recv_timeout(FLUSH_TIMEOUT);
    }
}

/// A failure of the run is reported last, since other processes' lines may follow it.
fn write_all(
    entries: impl Stream<Item = hlostream::Result<Entry>> + Unpin,
    path: Option<&Path>,
) -> Result<()> {
    let place = || path.map_or("standard output".into(), |path| path.display().to_string());
    let mut failure = None;
    let mut entries = entries.filter_map(|entry| {
        std::future::ready(entry.map_err(|error| _ = failure.get_or_insert(error)).ok())
    });

    // The file is made only now, so that a run that fails before any message leaves none.
    let Some(first) = block_on(entries.next()) else {
        drop(entries);
        return match failure {
            Some(error) => Err(error.into()),
            None => open(path).map(drop).with_context(place),
        };
    };
    open(path).and_then(|writer| write_from(first, entries, writer)).with_context(place)?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}

fn open(path: Option<&Path>) -> io::Result<impl Write> {
    let destination: Box<dyn Write> = match path {
        Some(path) => Box::new(File::create(path)?),
        None => Box::new(io::stdout()),
    };
    Ok(BufWriter::with_capacity(BUFFER_BYTES, destination))
}

/// Writes `first` and all the `rest`, and flushes whenever it would wait.
fn write_from(
    first: Entry,
    mut rest: impl Stream<Item = Entry> + Unpin,
    mut writer: impl Write,
) -> io::Result<()> {
    let mut next = Some(first);
    while let Some(entry) = next {
        match entry {
            Entry::Message(message) => write_line(&mut writer, message.device(), &message)?,
            Entry::Relayed(lines) => writer.write_all(&lines)?,
        }
        next = match rest.next().now_or_never() {
            Some(entry) => entry,
            None => {
                writer.flush()?;
                block_on(rest.next())
            }
        };
    }
    writer.flush()
}

/// Writes a message as one from the program's `device`.
pub fn write_line(writer: &mut impl Write, device: usize, message: &Message) -> io::Result<()> {
    let consumer = message.consumer();
    let tensors = message.tensors().iter().map(JsonTensor::of).collect();
    serde_json::to_writer(&mut *writer, &JsonMessage { device, consumer, tensors })?;
    writer.write_all(b"\n")
}

#[derive(Serialize)]
struct JsonMessage<'a> {
    device: usize,
    consumer: u32,
    tensors: Vec<JsonTensor<'a>>,
}

#[derive(Serialize)]
struct JsonTensor<'a> {
    dtype: &'static str,
    shape: &'a [usize],
    #[serde(serialize_with = "elements")]
    data: &'a Literal,
}

impl<'a> JsonTensor<'a> {
    fn of(data: &'a Literal) -> Self {
        Self { dtype: data.shape().element_type().name(), shape: data.shape().dims(), data }
    }
}

fn elements<S: Serializer>(tensor: &&Literal, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(numbers(tensor))
}
