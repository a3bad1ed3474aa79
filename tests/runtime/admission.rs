//! Overload, slots and priorities.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::try_join_all;
use hlostream::ErrorKind::{Cancelled, InvalidArgument, Overloaded};
use hlostream::*;

use crate::programs::*;
use crate::support::*;

scenarios! {
    async fn a_full_device_refuses_at_once_and_a_slot_can_be_awaited() {
        let client = client("scheduler = { max_running = 1, max_queued = 1 }");
        let spin = compile(&client, spin()).await?;
        let add = compile(&client, ADD).await?;
        let running = spin.call().args([ENDLESS]).launch()?;
        let queued = add.call().args([1, 1]).launch()?;
        fails(add.call().args([1, 1]).launch(), Overloaded, &["device 0"]);
        let figures = client.statistics();
        assert_eq!((figures.devices[0].running, figures.devices[0].queued), (1, 1));
        assert_eq!(figures.executions.overloaded, 1);

        let device = client.default_device();
        assert!(device.reserve().now_or_never().is_none());
        queued.cancel();
        fails(queued.await, Cancelled, &[]);
        let slot = device.reserve().await?;
        fails(add.call().args([1, 1]).launch(), Overloaded, &[]);
        let admitted = add.call().args([1, 2]).slot(slot).launch()?;
        drop(running);
        assert_eq!(int(&admitted.await?[0]).await?, 3);
    }

    async fn an_overloaded_device_gives_the_call_back_with_the_buffer_that_it_donates() {
        let client = client("scheduler = { max_running = 1, max_queued = 0 }");
        let spin = compile(&client, spin()).await?;
        let double = compile(&client, double(3)).await?;
        let device = client.default_device();
        let mut call = double.call().args([device.upload(vec![1, 2, 3]).await?]);
        let running = spin.call().args([ENDLESS]).launch()?;
        type WayToLaunch = fn(Call) -> Option<TryLaunchError>;
        let ways: [WayToLaunch; 2] = [|call| call.try_launch().err(), |call| call.try_stream().err()];
        for way in ways {
            let Some(TryLaunchError::Overloaded(refused)) = way(call) else { panic!("not refused") };
            call = *refused;
        }
        fails(spin.call().args([1]).try_launch().map_err(Error::from), Overloaded, &[]);

        drop(running);
        let run = call.slot(device.reserve().await?).try_launch().map_err(Error::from)?;
        assert_eq!(ints(&run.await?[0]).await?, [2, 4, 6]);
        let figures = client.statistics().executions;
        assert_eq!((figures.donations, figures.overloaded), (1, 3));
        fails(double.call().try_launch().map_err(Error::from), InvalidArgument, &["missing"]);
        assert_eq!(client.statistics().devices[0].queued, 0);
    }

    async fn queued_launches_start_by_priority_and_then_in_order() {
        let client = client("scheduler.max_running = 1");
        let blocker = compile(&client, spin()).await?.call().args([ENDLESS]).launch()?;
        let started = Arc::new(Mutex::new(Vec::new()));
        let record = started.clone();
        let note = HostFunction::new(move |call| {
            record.lock().unwrap().push(call.execution);
            async { Ok(call.arguments) }
        });
        let program = compile(&client, sum_answers()).await?.with_function("ask", note);
        let runs = [Priority::Low, Priority::Normal, Priority::High, Priority::Normal, Priority::High]
            .map(|priority| program.call().args([1]).priority(priority).launch().unwrap());
        let expected = [2, 4, 1, 3, 0].map(|index| runs[index].id());
        drop(blocker);
        try_join_all(runs).await?;
        assert_eq!(*started.lock().unwrap(), expected);
    }

    async fn a_launch_that_waits_for_its_inputs_does_not_keep_their_producer_out() {
        let client = client("scheduler.max_running = 1");
        let spin = compile(&client, spin()).await?;
        let blocker = spin.call().args([ENDLESS]).launch()?;
        let producer = spin.call().args([10]).priority(Priority::Low).launch()?.outputs()?;
        let consumer = spin.call().args(producer).priority(Priority::High).launch()?;
        drop(blocker);
        assert_eq!(int(&consumer.await?[0]).await?, spun(spun(10)));
    }
}
