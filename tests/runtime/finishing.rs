//! Asking a loop to finish early, and keeping its results.

use hlostream::ElementType::I32;
use hlostream::builder::Builder;
use hlostream::*;

use crate::outfeed::first;
use crate::programs::*;
use crate::support::*;

/// Adds 100 to `cache` in a silent loop. Then, without end, adds 30 in an inner loop and emits it.
fn conversation() -> Result<Program> {
    let builder = Builder::new("conversation");
    let cache = builder.parameter("cache", I32, [4]);
    let add = |cache, count: i32, talks: bool| {
        let start = [builder.constant(0), cache];
        let [_, cache] = builder.while_loop(
            start,
            |[i, _]| i.lt(count),
            |[i, cache]| {
                if talks {
                    builder.outfeed(0, &cache);
                }
                [&i + 1, &cache + 1]
            },
        );
        cache
    };
    let start = [add(cache, 100, false)];
    let goes_on = |[cache]: [builder::Value; 1]| cache.sum([0]).gt(0);
    let [cache] = builder.while_loop(start, goes_on, |[cache]| [add(cache, 30, true)]);
    builder.build(&cache).map(Program::from)
}

scenarios! {
    async fn a_stream_ends_at_a_turn_and_its_results_agree_with_its_messages() {
        let client = client("outfeed.subscription_bytes = 4096");
        let program = compile(&client, emit(&[1])).await?;
        for read in [0, 1, 3000] {
            let mut run = program.call().args([ENDLESS]).stream()?;
            let mut count = 0;
            loop {
                if count == read {
                    run.finish_early()?;
                }
                let Some(message) = run.next().await.transpose()? else { break };
                assert_eq!(first(&message), count);
                count += 1;
            }
            assert!(count >= read);
            assert_eq!(int(&run.await?[0]).await?, count);
        }
    }

    async fn the_turn_that_is_under_way_is_the_last() {
        let (questions, mut asked) = tokio::sync::mpsc::unbounded_channel();
        let ask = HostFunction::new(move |call| {
            let (go_on, allowed) = tokio::sync::oneshot::channel::<()>();
            questions.send(go_on).unwrap();
            async { Ok(allowed.await.map(|()| call.arguments)?) }
        });
        let program = compile(&client(""), sum_answers()).await?;
        let run = program.call().args([ENDLESS]).function("ask", ask).launch()?;
        for turn in 0..5 {
            let go_on = asked.recv().await.unwrap();
            if turn == 4 {
                run.finish_early()?;
            }
            go_on.send(()).unwrap();
        }
        assert_eq!(int(&run.await?[0]).await?, (0..5).sum::<i32>());
    }

    async fn silent_and_inner_loops_run_to_their_ends() {
        let client = client("outfeed.subscription_bytes = 1");
        let program = client.compile(conversation()?).await?;
        let blocker = compile(&client, spin()).await?.call().args([ENDLESS]).launch()?;
        let unstarted = program.call().args([vec![0; 4]]).after(blocker.token()).stream()?;
        unstarted.finish_early()?;
        // A program's only loop ends too, though it is silent.
        blocker.finish_early()?;
        let cache = unstarted.await?;
        assert_eq!(ints(&cache[0]).await?, [100; 4]);

        let mut run = program.call().args(cache).stream()?;
        run.next().await.unwrap()?;
        run.finish_early()?;
        let mut sent = 1;
        while run.next().await.transpose()?.is_some() {
            sent += 1;
        }
        assert_eq!(sent % 30, 0);
        assert_eq!(ints(&run.await?[0]).await?, [200 + sent; 4]);
    }

    async fn a_loop_exported_from_jax_needs_no_change() {
        let client = client("outfeed.subscription_bytes = 1");
        let program = client.compile(Program::file("tests/runtime/exports/exported_loop.mlir")).await?;
        let one = HostFunction::new(|_| async { Ok(vec![1.into()]) });
        let mut run = program.call().args([i32::MAX]).function("ask", one).stream()?;
        let mut total = 0;
        while let Some(message) = run.next().await {
            total = message?.scalar()?;
            if total == 3 {
                run.finish_early()?;
            }
        }
        assert!(total >= 3);
        assert_eq!(int(&run.await?[0]).await?, total);
    }

    async fn a_donated_cache_comes_back_without_a_copy() {
        const LENGTH: usize = 1 << 16;
        let builder = Builder::new("cache");
        let cache = builder.parameter("cache", I32, [LENGTH]);
        builder.donate(&cache);
        let cache = builder.for_loop(LENGTH, cache, |turn, cache| {
            builder.outfeed(0, &turn);
            cache.dynamic_update_slice(turn, 1, 0)
        });
        let client = client("outfeed.subscription_bytes = 1");
        let program = client.compile(builder.build(&cache)?).await?;
        let cache = client.default_device().upload(vec![0; LENGTH]).await?;

        let mut run = program.call().arg("cache", cache).stream()?;
        run.next().await.unwrap()?;
        assert!(live_bytes(&client) < 2 * LENGTH * size_of::<i32>());
        run.finish_early()?;
        let mut turns = 1;
        while run.next().await.transpose()?.is_some() {
            turns += 1;
        }
        assert!(turns < LENGTH);
        let expected = Vec::from_iter((0..LENGTH).map(|at| i32::from(at < turns)));
        assert_eq!(ints(&run.await?[0]).await?, expected);
    }

    async fn a_program_on_several_devices_is_refused() {
        let counting = repeat(
            "%id = stablehlo.partition_id : tensor<ui32>
             %term = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>",
        );
        let text = format!("module attributes {{mhlo.num_partitions = 2 : i32}} {{ {counting} }}");
        let run = compile(&client("devices = 2"), text).await?.call().args([3]).launch()?;
        fails(run.finish_early(), ErrorKind::Unsupported, &["several devices"]);
        run.await?;
    }
}
