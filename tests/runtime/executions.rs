//! Launching, chaining, cancelling and sharing executions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use hlostream::ErrorKind::{Cancelled, DeadlineExceeded, InvalidArgument};
use hlostream::*;

use crate::programs::*;
use crate::support::*;

#[test]
fn handles_can_be_shared_between_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sent<T: Send + Sync + 'static>() {}
    shared::<(Client, Device, Buffer, Executable, Token, ShardedToken, OutfeedReceiver, Message)>();
    sent::<(Execution, ShardedExecution, Streaming, Subscription, Infeed, Slot)>();
}

scenarios! {
    async fn arguments_bind_by_name_position_and_file() {
        let client = client("");
        let add = compile(&client, ADD).await?;
        assert_eq!(int(&add.call().arg("b", 2).arg(0, 40).await?[0]).await?, 42);

        let folder = tempfile::tempdir()?;
        let path = folder.path().join("weights.safetensors");
        TensorFile::write(&path, [("a", &Literal::from(5)), ("unused", &Literal::from(0.5f32))])?;
        let weights: BTreeMap<_, _> = client.default_device().load(&path).await?;
        let bound = add.bind(&weights)?;
        assert_eq!(int(&bound.call().args([1]).await?[0]).await?, 6);
        fails(bound.bind(&weights), InvalidArgument, &["(a)", "twice"]);
        fails(bound.call().arg("a", 1).launch(), InvalidArgument, &["(a)", "twice"]);
    }

    async fn wrong_arguments_are_named() {
        let other = client("");
let client = client("");
        let add = compile(&client, ADD).await?;
        let with_a = || add.call().arg("a", 1);
        fails(with_a().launch(), InvalidArgument, &["argument 1 (b)", "missing"]);
        fails(with_a().arg("b", 1.0f32).await, InvalidArgument, &["(b)", "<i32>", "<f32>"]);
        fails(with_a().arg("c", 1).await, InvalidArgument, &["`c`"]);
        fails(with_a().args([1, 2]).await, InvalidArgument, &["too many"]);
        let foreign = other.default_device().upload(1).await?;
        fails(with_a().arg("b", &foreign).await, InvalidArgument, &["another client"]);
        let deleted = foreign.copy_to(&client.default_device()).await?;
        assert_eq!(int(&deleted).await?, 1);
        deleted.delete();
        assert!(deleted.is_deleted());
        fails(with_a().arg("b", &deleted).await, InvalidArgument, &["(b)", "deleted"]);
    }

    async fn a_tiny_program_runs_inline_unless_that_is_off() {
        for (settings, inline) in [("", true), ("scheduler.inline_cost_ns = 0", false)] {
            let client = client(settings);
            let outputs = compile(&client, ADD).await?.call().args([1, 2]).await?;
            assert_eq!(int(&outputs[0]).await?, 3);
            let counts = client.statistics().executions;
            assert_eq!(counts.succeeded, 1);
            assert_eq!(counts.inline == 1, inline && client.platform() == Platform::Cpu);
        }
    }

    async fn outputs_feed_launches_before_they_are_ready() {
        let client = client("");
        let add = compile(&client, ADD).await?;
        let sum = compile(&client, sum_infeed()).await?;
        let mut first = sum.call().args([1]).launch()?;
        let mut infeed = first.infeed()?;
        let mut value = first.outputs()?.remove(0);
        drop(first);
        for _ in 0..100 {
            value = add.call().arg(0, value).arg(1, 1).launch()?.outputs()?.remove(0);
        }
        let ordered = add.call().args([0, 0]).after(value.token()).launch()?.token();
        assert!(!value.is_ready() && !ordered.is_ready());
        infeed.push(&[7.into()]).await?;
        ordered.await?;
        assert!(value.is_ready());
        assert_eq!(int(&value).await?, 107);
    }

    async fn cancelling_an_endless_loop_ends_its_dependants_and_frees_its_memory() {
        let client = client("");
        let add = compile(&client, ADD).await?;
        let spin = compile(&client, spin()).await?;
        let baseline = resting_bytes(&spin).await?;
        let endless = spin.call().args([ENDLESS]).launch()?;
        let dependant = add.call().args(endless.outputs()?).arg(1, 1).launch()?.token();
        until(|| live_bytes(&client) > baseline).await;
        endless.cancel();
        fails(endless.await, Cancelled, &[]);
        fails(dependant.await, Cancelled, &[]);
        assert_eq!(live_bytes(&client), baseline);
        assert_eq!(int(&spin.call().args([100]).await?[0]).await?, spun(100));
        assert_eq!(client.statistics().compile_cache.compiles, 2);
    }

    async fn dropping_cancels_unless_detached() {
        let client = client("");
        let spin = compile(&client, spin()).await?;
        drop(spin.call().args([ENDLESS]).launch()?);
        until(|| client.statistics().executions.cancelled == 1).await;
        spin.call().args([100_000]).launch()?.token().await?;
        spin.call().args([100_000]).launch()?.detach();
        until(|| client.statistics().executions.succeeded == 2).await;
    }

    async fn deadlines_end_running_parked_and_late_launches() {
        let client = client("");
        let soon = Duration::from_millis(20);
        let spin = compile(&client, spin()).await?;
        fails(spin.call().args([ENDLESS]).timeout(soon).await, DeadlineExceeded, &[]);
        let mut options = ExecuteOptions::default();
        options.timeout = Some(soon);
        let sum = compile(&client, sum_infeed()).await?.with_options(options);
        let mut parked = sum.call().args([1]).launch()?;
        let _infeed = parked.infeed()?;
        fails(parked.await, DeadlineExceeded, &[]);
        let add = compile(&client, ADD).await?;
        fails(add.call().args([1, 1]).deadline(Instant::now()).await, DeadlineExceeded, &[]);
        spin.call().args([10]).timeout(Duration::MAX).await?;
    }

    async fn endless_loops_share_one_thread_with_other_work() {
        let client = client("threads = 1");
        let spin = compile(&client, spin()).await?;
        let _endless = [(); 3].map(|()| spin.call().args([ENDLESS]).launch().unwrap());
        let low = spin.call().args([1000]).priority(Priority::Low);
        assert_eq!(int(&low.await?[0]).await?, spun(1000));
        assert_eq!(client.threads(), 1);
    }

    async fn many_tasks_share_one_executable_and_its_weights() {
        let client = client("");
        let weight = client.default_device().upload(1000).await?;
        let add = compile(&client, ADD).await?.bind([("a", &weight)])?;
        // No run can end before all have begun.
        let barrier = std::sync::Arc::new(tokio::sync::Barrier::new(256));
        let meet = HostFunction::new(move |call| {
            let barrier = barrier.clone();
            async move {
                if call.arguments[0].scalar::<i32>()? == 0 {
                    barrier.wait().await;
                }
                Ok(call.arguments)
            }
        });
        let sum = compile(&client, sum_answers()).await?.with_function("ask", meet);
        let tasks = (0..256).map(|n| {
            let add = add.clone();
            let sum = sum.clone();
            tokio::spawn(async move {
                let summed = sum.call().args([1 + n % 16]).await?;
                int(&add.call().args(summed).await?[0]).await
            })
        });
        for (n, result) in (0..).zip(try_join_all(tasks).await?) {
            assert_eq!(result?, 1000 + (0..=n % 16).sum::<i32>());
        }
    }

    async fn only_the_last_handle_is_donated() {
        let client = client("");
        let device = client.default_device();
        for (round, length) in (1..).zip([4, 100_000]) {
            let double = compile(&client, double(length)).await?;
            let kept = device.upload(vec![1; length]).await?;
            let mut value = double.call().args([&kept]).launch()?.outputs()?;
            for _ in 0..3 {
                value = double.call().args(value).await?;
            }
            assert_eq!(ints(&value[0]).await?, vec![16; length]);
            assert_eq!(ints(&kept).await?, vec![1; length]);
            let counts = client.statistics().executions;
            assert_eq!((counts.donations, counts.donation_copies), (3 * round, round));
        }
        let tensor = Literal::from(vec![1; 64]);
        let shared = device.share(tensor.clone()).await?;
        let doubled = compile(&client, double(64)).await?.call().args([shared]).await?;
        assert_eq!(ints(&doubled[0]).await?, [2; 64]);
        assert_eq!(tensor.as_slice::<i32>()?, [1; 64]);
    }

    async fn a_blocking_wait_is_refused_only_in_async_code() {
        let client = client("");
        let spin = compile(&client, spin()).await?;
        let token = spin.call().args([10]).launch()?.token();
        fails(token.wait(), InvalidArgument, &["await"]);
        let in_task = token.clone();
        fails(tokio::spawn(async move { in_task.wait() }).await?, InvalidArgument, &["await"]);
        tokio::task::spawn_blocking(move || token.wait()).await??;
    }

    async fn a_profile_counts_steps_with_their_origins() {
        let client = client("");
        let emit = client.compile(Program::text(emit(&[1])).name("emit.mlir")).await?;
        let profile = Profile::new();
        let run = emit.call().args([2000]).discard_outfeed().profile(&profile).launch()?;
        let id = run.id();
        run.await?;
        let steps = profile.steps();
        let outfeed = steps.iter().find(|step| step.description.contains("outfeed")).unwrap();
        assert_eq!(outfeed.calls, 2000);
        assert!(outfeed.origin.starts_with("emit.mlir:"), "{}", outfeed.origin);
        let events = profile.events();
        assert_eq!(events.len() as u64, steps.iter().map(|step| step.calls).sum::<u64>());
        assert!(events.iter().all(|event| event.execution == id));
    }
}
