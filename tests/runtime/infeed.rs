//! Feeding running programs.

use futures::{FutureExt, SinkExt, StreamExt, stream};
use hlostream::ErrorKind::{Closed, InvalidArgument};

use crate::programs::*;
use crate::support::*;

scenarios! {
    async fn a_stream_forwards_into_the_sink() {
        let client = client("infeed.capacity_bytes = 1");
        let mut run = compile(&client, sum_infeed()).await?.call().args([1000]).launch()?;
        stream::iter(0..1000).map(|n| Ok(vec![n.into()])).forward(run.infeed()?).await?;
        assert_eq!(int(&run.await?[0]).await?, 499_500);
    }

    async fn the_queue_is_bounded_and_closes_with_its_run() {
        let client = client("infeed.capacity_bytes = 4096");
        let blocker = compile(&client, spin()).await?.call().args([ENDLESS]).launch()?;
        let sum = compile(&client, sum_infeed()).await?;
        let mut run = sum.call().args([1]).after(blocker.token()).launch()?;
        let mut infeed = run.infeed()?;
        let mut queued = 0;
        while infeed.push(&[1.into()]).now_or_never().is_some() {
            queued += 1;
        }
        assert!((1..4096 / 4).contains(&queued), "{queued}");
        run.cancel();
        fails(infeed.flush().await, Closed, &[]);
    }

    async fn a_wrong_shape_is_refused_and_the_sink_goes_on() {
        let client = client("");
        let mut run = compile(&client, sum_infeed()).await?.call().args([1]).launch()?;
        let mut infeed = run.infeed()?;
        fails(infeed.push(&[1.0f32.into()]).await, InvalidArgument, &["<i32>", "<f32>"]);
        infeed.push(&[9.into()]).await?;
        assert_eq!(int(&run.await?[0]).await?, 9);
    }

    async fn closing_early_or_never_feeding_fails_only_that_run() {
        let client = client("");
        let sum = compile(&client, sum_infeed()).await?;
        let mut run = sum.call().args([2]).launch()?;
        let mut infeed = run.infeed()?;
        infeed.push(&[1.into()]).await?;
        infeed.close().await?;
        fails(run.await, Closed, &["<text>:", "infeed"]);
        fails(sum.call().args([1]).await, Closed, &["infeed"]);
        assert_eq!(int(&sum.call().args([0]).await?[0]).await?, 0);
    }

    async fn parked_runs_leave_the_threads_to_the_work_that_feeds_them() {
        let client = client("threads = 1");
        let sum = compile(&client, sum_infeed()).await?;
        let spin = compile(&client, spin()).await?;
        let runs: Vec<_> = (0..16).map(|_| sum.call().args([1]).launch().unwrap()).collect();
        for (n, mut run) in (0..).zip(runs) {
            let input = spin.call().args([n]).await?[0].download().await?;
            run.infeed()?.push(&[input]).await?;
            assert_eq!(int(&run.await?[0]).await?, spun(n));
        }
    }
}
