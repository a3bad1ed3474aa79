//! Shutting down, dropping the client, and losing the tokio runtime.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use hlostream::ErrorKind::{Cancelled, Closed};
use hlostream::*;

use crate::garbage::{Host, NO_TIMER};
use crate::outfeed::{counting, first};
use crate::programs::*;
use crate::support::*;

#[test]
fn a_client_works_without_a_runtime_and_on_one_without_timers() {
    watched(|| {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build()?;
        let given = Client::builder(config("")).runtime(runtime.handle().clone()).build()?;
        for client in [client(""), given] {
            let emit = client.block_on(compile(&client, emit(&[1])))?;
            let run = emit.call().args([1000]).timeout(Duration::from_secs(1000)).stream()?;
            assert_eq!(client.block_on(async { Ok(run.count().await) })?, 1000);
        }
        Ok(())
    });
}

#[test]
fn tokens_fail_when_the_runtime_goes_away() {
    watched(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let client = runtime.block_on(async { client("") });
        let stuck = HostFunction::new(|_| std::future::pending());
        let sum = client.block_on(compile(&client, sum_answers()))?.with_function("ask", stuck);
        let spin = client.block_on(compile(&client, spin()))?;
        let tokens = [&sum, &spin].map(|p| p.call().args([ENDLESS]).launch().unwrap().token());
        drop(runtime);
        for token in tokens {
            fails(token.wait(), Closed, &["runtime"]);
        }
        fails(spin.call().args([1]).launch(), Closed, &["runtime"]);
        Ok(())
    });
}

scenarios! {
    async fn shutdown_delivers_every_effect_and_collects_all_garbage() {
        let host = Host::default();
        let client = host.client(NO_TIMER);
        let emit = compile(&client, emit(&[1])).await?;
        let unread = client.receiver().subscribe();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let callbacks = client.receiver().subscribe().into_callback(move |message| {
            record.lock().unwrap().push(first(&message));
            Ok(())
        });
        let outputs = emit.call().args([1000]).launch()?.outputs()?;
        client.references().add_garbage([host.object()]);
        client.shutdown().await;
        assert_eq!((seen.lock().unwrap().clone(), host.destroyed()), (counting(1000), 1));
        callbacks.await?;
        assert_eq!(unread.map(|message| first(&message)).collect::<Vec<_>>().await, counting(1000));
        assert_eq!(int(&outputs[0]).await?, 1000);
        fails(emit.call().args([1]).launch(), Closed, &[]);
        fails(client.default_device().reserve().await, Closed, &[]);
        fails(compile(&client, ADD).await, Closed, &[]);
    }

    async fn shutdown_closes_infeeds_and_admits_the_launches_of_callbacks() {
        let client = client("");
        let mut fed = compile(&client, sum_infeed()).await?.call().args([2]).launch()?;
        let mut infeed = fed.infeed()?;
        let inner = compile(&client, spin()).await?;
        let closed = fed.token();
        let nested = HostFunction::new(move |call| {
            let inner = inner.clone();
            let closed = closed.clone();
            async move {
                closed.await.unwrap_err();
                let outputs = inner.call().args(call.arguments).await?;
                Ok(vec![outputs[0].download().await?])
            }
        });
        let outer = compile(&client, sum_answers()).await?;
        let outer = outer.call().args([4]).function("ask", nested).launch()?;
        assert_eq!(client.shutdown_timeout(Duration::MAX).await, ShutdownReport::default());
        fails(fed.await, Closed, &["infeed"]);
        fails(infeed.push(&[1.into()]).await, Closed, &[]);
        assert_eq!(int(&outer.await?[0]).await?, (0..4).map(spun).sum::<i32>());
    }

    async fn shutdown_with_a_full_queue_returns_by_its_deadline_and_reports() {
        let client = client("outfeed.subscription_bytes = 4096");
        let mut run = compile(&client, emit(&[1])).await?.call().args([1000]).stream()?;
        until(|| client.receiver().statistics().pauses > 0).await;
        let queued_bytes = client.receiver().statistics().queued_bytes;
        let report = client.shutdown_timeout(Duration::from_millis(20)).await;
        assert_eq!((report.cancelled_executions, report.discarded_bytes), (1, queued_bytes as u64));
        assert!(report.discarded_messages > 0);
        fails(run.next().await.unwrap(), Cancelled, &["deadline"]);
    }

    async fn dropping_the_last_handle_cancels_and_still_collects() {
        let host = Host::default();
        let client = host.client(NO_TIMER);
        let spin = compile(&client, spin()).await?;
        spin.keep_alive(host.object());
        let mut messages = client.receiver().subscribe();
        drop(client);
        spin.call().args([1]).await?;
        let token = spin.call().args([ENDLESS]).launch()?.token();
        drop(spin);
        fails(token.await, Cancelled, &["client was dropped"]);
        assert!(messages.next().await.is_none());
        drop(messages);
        until(|| host.destroyed() == 1).await;
    }
}
