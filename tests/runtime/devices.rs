//! Several devices.

use futures::StreamExt;
use futures::future::try_join_all;
use hlostream::ErrorKind::{Callback, Cancelled, InvalidArgument};
use hlostream::*;

use crate::programs::*;
use crate::support::*;

fn replicated(program: &str) -> String {
    format!("module attributes {{mhlo.num_replicas = 4 : i32}} {{ {program} }}")
}

/// Defines `%term` as the sum of `%part` over `groups`.
fn all_reduce(groups: &str) -> String {
    format!(
        r#"%term = "stablehlo.all_reduce"(%part) ({{
           ^bb0(%p: tensor<i32>, %q: tensor<i32>):
             %s = stablehlo.add %p, %q : tensor<i32>
             stablehlo.return %s : tensor<i32>
           }}) {{replica_groups = {groups}}} : (tensor<i32>) -> tensor<i32>"#
    )
}

const ALL: &str = "dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>";
const ID: &str = "%id = stablehlo.replica_id : tensor<ui32>
    %part = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>\n";

/// Sums the replicas' ids, over all of them and as often as its argument says.
pub fn summing_ids() -> String {
    replicated(&repeat(&(ID.to_owned() + &all_reduce(ALL))))
}

async fn each(buffers: &[Buffer]) -> Result<Vec<i32>> {
    try_join_all(buffers.iter().map(int)).await
}

/// Has each of `devices` sum `%i + %id` over all of them, for each `%i` below `length`.
pub async fn check_all_reduce(client: &Client, devices: usize, length: usize) -> Outcome {
    let vector = format!("tensor<{length}xi32>");
    let text = format!(
        r#"module attributes {{mhlo.num_replicas = {devices} : i32}} {{
             func.func @main() -> {vector} {{
               {ID}
               %ids = stablehlo.broadcast_in_dim %part, dims = [] : (tensor<i32>) -> {vector}
               %i = stablehlo.iota dim = 0 : {vector}
               %x = stablehlo.add %i, %ids : {vector}
               %y = "stablehlo.all_reduce"(%x) ({{
               ^bb0(%p: tensor<i32>, %q: tensor<i32>):
                 %s = stablehlo.add %p, %q : tensor<i32>
                 stablehlo.return %s : tensor<i32>
               }}) {{replica_groups = dense<[{:?}]> : tensor<1x{devices}xi64>}} : ({vector}) -> {vector}
               return %y : {vector}
             }}
           }}"#,
        Vec::from_iter(0..devices)
    );
    let outputs = compile(client, text).await?.call().launch_sharded()?.await?;
    let sum = |i| (i * devices + devices * (devices - 1) / 2) as i32;
    let expected = Vec::from_iter((0..length).map(sum));
    for output in &outputs[0] {
        assert!(ints(output).await? == expected, "{length} on {}", output.device());
    }
    Ok(())
}

scenarios! {
    async fn an_all_reduce_is_right_whether_or_not_its_members_divide_its_length() {
        let client = client("devices = 3");
        for length in [1, 100, 30_000, 30_001] {
            check_all_reduce(&client, 3, length).await?;
        }
    }

    async fn a_program_runs_where_its_buffers_are_or_where_it_is_told() {
        let client = client("devices = 2");
        let add = compile(&client, ADD).await?;
        let devices = client.devices();
        let there = devices[0].upload(20).await?.copy_to(&devices[1]).await?;
        let sum = add.call().args([&there, &there]).await?.remove(0);
        assert_eq!((sum.device(), int(&sum).await?), (&devices[1], 40));
        assert_eq!(add.call().args([1, 1]).on(&devices[1]).await?[0].device(), &devices[1]);
        let misplaced = add.call().args([&there, &there]).on(&devices[0]);
        fails(misplaced.await, InvalidArgument, &["(a)", "device 1"]);
    }

    async fn partners_park_for_each_other_on_one_thread() {
        let client = client("devices = 4\nthreads = 1");
        let pairs = all_reduce("dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>");
        let program = compile(&client, replicated(&repeat(&format!("{ID}{pairs}")))).await?;
        assert_eq!(program.addressable_devices()?, client.devices());
        let ids = program.logical_ids()?;
        assert_eq!((ids[3].replica, ids[3].partition), (3, 0));
        fails(program.call().args([1]).launch(), InvalidArgument, &["4 replicas", "sharded"]);

        let counts = try_join_all(client.devices().iter().zip([100, 100, 7, 7]).map(|(d, n)| d.upload(n))).await?;
        fails(program.call().args([&counts[..2]]).launch_sharded(), InvalidArgument, &["4 devices"]);
        let run = program.call().args([counts]).after(ShardedToken::default()).launch_sharded()?;
        let token = run.token();
        let outputs = run.outputs()?;
        assert_eq!(try_join_all(token.device_tokens()).await?.len(), 4);
        assert!(token.is_ready() && ShardedToken::default().is_ready());
        token.await?;
        assert_eq!(each(&outputs[0]).await?, [100, 100, 35, 35]);
        assert_eq!(outputs[0][3].device().ordinal(), 3);
    }

    async fn each_device_has_its_own_infeed_and_order_of_messages() {
        let client = client("devices = 4");
        let mut run = compile(&client, replicated(&sum_infeed())).await?.call().args([1]).launch_sharded()?;
        for (n, mut infeed) in (10..).zip(run.infeeds()?) {
            infeed.push(&[n.into()]).await?;
        }
        assert_eq!(each(&run.await?[0]).await?, [10, 11, 12, 13]);

        let emit = compile(&client, replicated(&emit(&[1]))).await?;
        let mut next = [0; 4];
        for message in emit.call().args([200]).stream_sharded()?.collect::<Vec<_>>().await {
            let message = message?;
            assert_eq!(message.scalar::<i32>()?, next[message.device()]);
            next[message.device()] += 1;
        }
        assert_eq!(next, [200; 4]);
    }

    async fn one_replica_failing_or_a_cancellation_ends_them_all() {
        let client = client("devices = 4");
        let ask = "%part = stablehlo.custom_call @ask(%i) : (tensor<i32>) -> tensor<i32>\n";
        let asking = compile(&client, replicated(&repeat(&(ask.to_owned() + &all_reduce(ALL))))).await?;
        let fickle = HostFunction::new(|call| async move {
            let fails = call.device == 2 && call.arguments[0].scalar::<i32>()? == 5;
            if fails { Err("device 2 gives up".into()) } else { Ok(call.arguments) }
        });
        let run = asking.call().args([ENDLESS]).function("ask", fickle).launch_sharded()?;
        let outputs = run.outputs()?;
        fails(run.await, Callback, &["gives up"]);
        fails(outputs[0][0].download().await, Callback, &["gives up"]);

        let summing = compile(&client, summing_ids()).await?;
        let baseline = resting_bytes(&summing).await?;
        let run = summing.call().args([ENDLESS]).launch_sharded()?;
        until(|| live_bytes(&client) > baseline).await;
        run.cancel();
        fails(run.await, Cancelled, &[]);
        assert_eq!(live_bytes(&client), baseline);
    }

    async fn too_few_devices_is_an_error() {
        let program = compile(&client(""), replicated(ADD)).await?;
        fails(program.call().args([1, 1]).launch_sharded(), InvalidArgument, &["needs 4 devices"]);
    }
}
