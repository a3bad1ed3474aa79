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
use futures::{FutureExt, Stream, StreamExt};
use hlostream::{Literal, Message};
use serde::{Serialize, Serializer};
use tokio::sync::oneshot;

use crate::numbers::numbers;

const BUFFER_BYTES: usize = 64 << 10;

/// How long Ctrl-C waits for the reader to take what has been received.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Writes every message to `path`, or else to standard output, and gives the ended stream back.
///
/// Dropping the future ends the output after a whole line, and drops the stream.
pub async fn write<S>(mut messages: S, path: Option<PathBuf>) -> Result<S>
where
    S: Stream<Item = hlostream::Result<Message>> + Unpin + Send + 'static,
{
    let (stop, stopped) = oneshot::channel::<()>();
    let (running, ended) = mpsc::channel::<()>();
    let _guard = StopOnDrop { stop: Some(stop), ended };
    let (report, outcome) = oneshot::channel();
    let writer = std::thread::Builder::new().spawn(move || {
        let _running = running;
        let written = write_lines(&mut messages.by_ref().take_until(stopped), path.as_deref());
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

fn write_lines(
    messages: &mut (impl Stream<Item = hlostream::Result<Message>> + Unpin),
    path: Option<&Path>,
) -> Result<()> {
    let place = || path.map_or("standard output".into(), |path| path.display().to_string());
    // The file is made only now, so that a run that fails before any message leaves none.
    let mut next = block_on(messages.next()).transpose()?;
    let destination: Box<dyn Write> = match path {
        Some(path) => Box::new(File::create(path).with_context(place)?),
        None => Box::new(io::stdout()),
    };
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, destination);
    while let Some(message) = next {
        write_line(&mut writer, &message).with_context(place)?;
        let item = match messages.next().now_or_never() {
            Some(item) => item,
            None => {
                writer.flush().with_context(place)?;
                block_on(messages.next())
            }
        };
        next = item.transpose()?;
    }
    writer.flush().with_context(place)
}

fn write_line(writer: &mut impl Write, message: &Message) -> io::Result<()> {
    let device = message.device();
    let consumer = message.consumer();
    let tensors = message.tensors().iter().map(Tensor::of).collect();
    serde_json::to_writer(&mut *writer, &Line { device, consumer, tensors })?;
    writer.write_all(b"\n")
}

#[derive(Serialize)]
struct Line<'a> {
    device: usize,
    consumer: u32,
    tensors: Vec<Tensor<'a>>,
}

#[derive(Serialize)]
struct Tensor<'a> {
    dtype: &'static str,
    shape: &'a [usize],
    #[serde(serialize_with = "elements")]
    data: &'a Literal,
}

impl<'a> Tensor<'a> {
    fn of(data: &'a Literal) -> Self {
        Self { dtype: data.shape().element_type().name(), shape: data.shape().dims(), data }
    }
}

fn elements<S: Serializer>(tensor: &&Literal, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(numbers(tensor))
}
