//! Streams, subscriptions, callbacks and backpressure.

use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use futures::{FutureExt, StreamExt};
use hlostream::ErrorKind::{Callback, Cancelled, InvalidArgument, InvalidProgram};
use hlostream::*;

use crate::programs::*;
use crate::support::*;

const MIB: usize = 1 << 20;
/// At least what a message of one integer is charged.
const SMALL_MESSAGE_BYTES: usize = 256;

pub fn first(message: &Message) -> i32 {
    message.tensors()[0].as_slice().unwrap()[0]
}

async fn firsts(stream: Streaming) -> Result<Vec<i32>> {
    let messages: Vec<_> = stream.collect().await;
    messages.into_iter().map(|message| Ok(first(&message?))).collect()
}

pub fn counting(n: i32) -> Vec<i32> {
    (0..n).collect()
}

scenarios! {
    async fn a_stream_ends_after_its_last_message_and_awaits_to_the_outputs() {
        let client = client("");
        let mut run = compile(&client, emit(&[1])).await?.call().args([5000]).stream()?;
        for expected in 0..5000 {
            let message = run.next().await.unwrap()?;
            assert_eq!((message.device(), message.consumer()), (0, 0));
            assert_eq!((message.execution(), message.scalar::<i32>()?), (run.id(), expected));
        }
        assert!(run.next().await.is_none());
        assert_eq!(int(&run.await?[0]).await?, 5000);
        let figures = client.receiver().statistics();
        assert_eq!((figures.delivered_messages, figures.queued_bytes), (5000, 0));
    }

    async fn dropping_a_stream_stops_its_run_at_any_point() {
        let client = client("outfeed.subscription_bytes = 4096");
        let emit = compile(&client, emit(&[4])).await?;
        let baseline = resting_bytes(&emit).await?;
        for (reads, when_full) in [(0, false), (100, false), (1, true)] {
            let pauses = client.receiver().statistics().pauses;
            let mut run = emit.call().args([ENDLESS]).stream()?;
            for _ in 0..reads {
                run.next().await.unwrap()?;
            }
            until(|| !when_full || client.receiver().statistics().pauses > pauses).await;
            let token = run.token();
            drop(run);
            fails(token.await, Cancelled, &["stream was dropped"]);
            assert_eq!((live_bytes(&client), client.receiver().statistics().queued_bytes), (baseline, 0));
        }
    }

    async fn a_failure_is_the_last_item() {
        let client = client("outfeed.subscription_bytes = 4096");
        let mut run = compile(&client, emit(&[1])).await?.call().args([ENDLESS]).stream()?;
        run.next().await.unwrap()?;
        run.cancel();
        let mut rest: Vec<_> = run.collect().await;
        fails(rest.pop().unwrap(), Cancelled, &[]);
        assert!((1..).zip(rest).all(|(expected, message)| first(&message.unwrap()) == expected));
    }

    async fn a_gibibyte_passes_a_mebibyte_queue_and_a_stalled_reader_holds_up_nobody() {
        let client = client("outfeed.max_queue_size_bytes = '1 MiB'");
        let lengths = [1, 1000, 64 << 10, 191 << 10];
        let mixed = compile(&client, emit(&lengths)).await?;
        let small = emit(&[1]);
        let mut stalled = mixed.call().args([1025]).stream()?;
        until(|| client.receiver().statistics().pauses > 0).await;
        let fast = compile(&client, small).await?.call().args([2000]).stream()?;
        assert_eq!(firsts(fast).await?, counting(2000));

        let mut bytes = 0;
        for (round, length) in (0..1025).flat_map(|round| lengths.map(|length| (round, length))) {
            let message = stalled.next().await.unwrap()?;
            let data = message.tensors()[0].as_slice::<i32>()?;
            assert_eq!((data.len(), data[0], data[length - 1]), (length, round, round));
            bytes += size_of_val(data);
        }
        assert!(stalled.next().await.is_none() && bytes >= 1 << 30);
        assert!(client.receiver().statistics().high_water_bytes <= MIB + SMALL_MESSAGE_BYTES);
    }

    async fn a_message_larger_than_the_queue_passes_alone() {
        let client = client("outfeed.max_queue_size_bytes = '64 KiB'");
        let run = compile(&client, emit(&[MIB / 4])).await?.call().args([20]).stream()?;
        assert_eq!(firsts(run).await?, counting(20));
        assert!(client.receiver().statistics().high_water_bytes < 2 * MIB);
    }

    async fn concurrent_runs_each_get_only_their_own_messages() {
        let client = client("outfeed.subscription_bytes = 8192");
        let programs = try_join_all((1..=8).map(|n| compile(&client, emit_tuples(n)))).await?;
        let readers = (0..64).map(|index: usize| {
            let count = 100 + index as i32;
            let length = index % 8 + 1;
            let mut run = programs[index % 8].call().args([count]).stream().unwrap();
            tokio::spawn(async move {
                for expected in 0..count {
                    let message = run.next().await.unwrap().unwrap();
                    assert_eq!(message.execution(), run.id());
                    assert_eq!(message.tensors(), [expected.into(), vec![expected; length].into()]);
                }
                assert!(run.next().await.is_none());
            })
        });
        try_join_all(readers).await?;
    }

    async fn ten_thousand_streams_are_open_at_once_on_two_threads_within_the_bounds() {
        const STREAMS: usize = 10_000;
        let client = client(
            "outfeed = { max_queue_size_bytes = '4 MiB', subscription_bytes = 1024 }
             memory.limit_bytes = '16 MiB'",
        );
        let emit = compile(&client, emit(&[1])).await?;
        let began = std::time::Instant::now();
        let baseline = resting_bytes(&emit).await?;
        let runs: Vec<_> = (0..STREAMS).map(|_| emit.call().args([10]).stream().unwrap()).collect();
        until(|| client.receiver().statistics().pauses >= STREAMS as u64).await;
        assert_eq!(client.statistics().devices[0].running, STREAMS);
        for received in try_join_all(runs.into_iter().map(|run| tokio::spawn(firsts(run)))).await? {
            assert_eq!(received?, counting(10));
        }
        let Statistics { outfeed, devices, .. } = client.statistics();
        println!("{:?}: {outfeed:?}, {:?}", began.elapsed(), devices[0].memory);
        assert!(outfeed.high_water_bytes <= 4 * MIB + STREAMS * SMALL_MESSAGE_BYTES);
        assert_eq!((outfeed.queued_bytes, outfeed.discarded_messages, live_bytes(&client)), (0, 0, baseline));
    }

    async fn no_step_waits_for_a_monitor_that_keeps_up() {
        let client = client("outfeed.subscription_bytes = '64 KiB'");
        let (read, seen) = tokio::sync::watch::channel(0);
        // However slow the machine is, the reader stays within four rounds of 25 messages.
        let keep_up = HostFunction::new(move |call| {
            let mut seen = seen.clone();
            async move {
                let round = call.arguments[0].scalar::<i32>()?;
                seen.wait_for(|&seen| seen + 4 >= round).await?;
                Ok(call.arguments)
            }
        });
        let outfeeds: String = (0..25).map(|consumer| outfeed(consumer, 1)).collect();
        let monitored = compile(&client, repeat(&(outfeeds + ASK))).await?;
        let mut run = monitored.call().args([800]).function("ask", keep_up).stream()?;
        while let Some(message) = run.next().await {
            read.send_replace(first(&message?));
        }
        let figures = client.receiver().statistics();
        assert_eq!((figures.delivered_messages, figures.pauses), (20_000, 0));
    }

    async fn awaiting_an_unread_stream_discards_it() {
        let client = client("outfeed.subscription_bytes = 4096");
        let run = compile(&client, emit(&[1])).await?.call().args([1000]).stream()?;
        until(|| client.receiver().statistics().pauses > 0).await;
        assert_eq!(int(&run.await?[0]).await?, 1000);
        assert_eq!(client.receiver().statistics().discarded_messages, 1000);
    }

    async fn outfeed_needs_a_subscriber_or_leave_to_discard() {
        let client = client("");
        let emit = compile(&client, emit(&[1, 2])).await?;
        let mut zero = client.receiver().subscribe_to(&emit, 0)?;
        fails(emit.call().args([3]).launch(), InvalidArgument, &["consumer 1"]);
        fails(client.receiver().subscribe_to(&emit, 2), InvalidArgument, &["consumer 2"]);
        emit.call().args([3]).discard_outfeed().await?;
        assert_eq!(client.receiver().statistics().discarded_messages, 3);
        assert_eq!(zero.next().await.unwrap().consumer(), 0);
        assert_eq!(client.statistics().executions.in_flight, 0);
    }

    async fn every_subscriber_gets_every_message_once() {
        let clients = [client(""), client("")];
        let mut small = OutfeedConfig::default();
        small.max_queue_size_bytes = 4096;
        let receiver = OutfeedReceiver::start(&clients, &small)?;
        let ours = compile(&clients[0], emit(&[1, 2])).await?;
        let theirs = compile(&clients[1], emit(&[1])).await?;
        let everything = tokio::spawn(receiver.subscribe().collect::<Vec<_>>());
        let one = tokio::spawn(receiver.subscribe_to(&ours, 1)?.collect::<Vec<_>>());
        let own = tokio::spawn(firsts(ours.call().args([300]).stream()?));
        theirs.call().args([200]).launch()?.detach();
        receiver.shutdown().await;
        assert_eq!(everything.await?.len(), 800);
        assert_eq!(one.await?.iter().map(first).collect::<Vec<_>>(), counting(300));
        assert_eq!(own.await??.len(), 600);
    }

    async fn a_consumer_keeps_its_shape() {
        let client = client("");
        let shape = |length| [Shape::new(ElementType::I32, [length])];
        client.receiver().register(0, &shape(2))?;
        client.receiver().register(0, &shape(2))?;
        fails(client.receiver().register(0, &shape(3)), InvalidArgument, &["<2xi32>", "<3xi32>"]);
        compile(&client, emit(&[2])).await?.call().args([1]).stream()?.await?;
        let other = compile(&client, emit(&[5])).await?;
        fails(other.call().args([1]).stream(), InvalidArgument, &["<2xi32>", "<5xi32>"]);
        let twice = emit(&[1, 2]).replace("consumer = 1", "consumer = 0");
        fails(compile(&client, twice).await, InvalidProgram, &["consumer 0"]);
    }

    async fn callbacks_run_in_order_under_the_host_lock() {
        let lock = Arc::new(MutexLock::default());
        let client = Client::builder(config("")).host_lock(lock.clone()).build()?;
        let emit = compile(&client, emit(&[1])).await?;
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let done = emit.call().args([500]).stream()?.into_callback(move |message| {
            assert!(lock.is_held());
            record.lock().unwrap().push(first(&message));
            Ok(())
        });
        done.await?;
        assert_eq!(*seen.lock().unwrap(), counting(500));

        let run = emit.call().args([ENDLESS]).stream()?;
        let token = run.token();
        let error = fails(run.into_callback(|_| Err(std::fmt::Error.into())).await, Callback, &[]);
        assert!(error.downcast_ref::<std::fmt::Error>().is_some());
        fails(token.await, Callback, &[]);
    }

    async fn a_receiver_shuts_down_without_the_host_lock_or_reports_what_is_unread() {
        let client = client("");
        let emit = compile(&client, emit(&[1])).await?;
        let start = || OutfeedReceiver::start(std::slice::from_ref(&client), &OutfeedConfig::default());
        let patient = start()?;
        let hasty = start()?;
        let calls = patient.subscribe().into_callback(|_| Ok(()));
        let blocking = client.clone();
        let launcher = emit.clone();
        let under_lock = tokio::task::spawn_blocking(move || {
            blocking.references().host_lock().with_lock(&mut || {
                launcher.call().args([500]).launch().unwrap().detach();
                blocking.block_on(patient.shutdown().map(Ok)).unwrap();
                assert_eq!(patient.statistics().delivered_messages, 500);
            })
        });
        under_lock.await??;
        calls.await?;

        let _unread = hasty.subscribe();
        let endless = emit.call().args([ENDLESS]).launch()?;
        until(|| hasty.statistics().queued_bytes > 0).await;
        let report = hasty.shutdown_timeout(std::time::Duration::ZERO).await;
        assert!(report.discarded_messages > 0 && !endless.token().is_ready());
    }

    async fn no_callback_runs_after_its_receiver_is_dropped() {
        let client = client("");
        let receiver = OutfeedReceiver::start(std::slice::from_ref(&client), &OutfeedConfig::default())?;
        let subscription = receiver.subscribe();
        let emit = compile(&client, emit(&[1])).await?;
        emit.call().args([100]).await?;
        let mut receiver = Some(receiver);
        let done = subscription.into_callback(move |_| {
            drop(receiver.take().expect("only the first call happens"));
            Ok(())
        });
        fails(done.await, ErrorKind::Closed, &[]);
    }
}
