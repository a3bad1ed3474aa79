//! Bringing the outfeed of a group's other processes to rank 0, as lines of text.
//!
//! An empty message ends a process's lines. It is sent even after a failure, so that rank 0 writes
//! all that any device has produced.

use anyhow::Result;
use futures::{Stream, StreamExt, stream};
use hlostream::Message;

use super::group::Group;
use super::outfeed::write_line;

/// Lines that are ready together travel together, up to about this much.
const BATCH_BYTES: usize = 1 << 20;

/// Sends every message to rank 0, and gives the ended stream back.
pub async fn send<S>(mut messages: S, group: &Group) -> Result<S>
where
    S: Stream<Item = hlostream::Result<Message>> + Unpin,
{
    let mut outcome = Ok(());
    let mut batches = messages.by_ref().ready_chunks(1024);
    while let Some(batch) = batches.next().await {
        let mut lines = Vec::new();
        for message in batch {
            match message {
                Ok(message) => write_line(&mut lines, group.rank(), &message)?,
                Err(error) => outcome = Err(error),
            }
            if lines.len() >= BATCH_BYTES {
                group.send_to_first(std::mem::take(&mut lines)).await?;
            }
        }
        if !lines.is_empty() {
            group.send_to_first(lines).await?;
        }
    }

    let ended = group.send_to_first(Vec::new()).await;
    outcome.and(ended)?;
    Ok(messages)
}

/// The lines of all the other processes, as they come. Without a group there are none.
pub fn receive(
    group: Option<&Group>,
) -> impl Stream<Item = hlostream::Result<Vec<u8>>> + Unpin + Send + use<> {
    let of_rank = |group: &Group, rank: usize| {
        stream::try_unfold(group.clone(), move |group| async move {
            let lines = group.receive(rank).await?;
            Ok((!lines.is_empty()).then_some((lines, group)))
        })
        .boxed()
    };
    let all =
        group.into_iter().flat_map(|group| (1..group.size()).map(|rank| of_rank(group, rank)));
    stream::select_all(all)
}
