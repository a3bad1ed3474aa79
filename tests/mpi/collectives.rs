//! Launches that succeed.

use futures::StreamExt;
use hlostream::ElementType::F32;
use hlostream::builder::Builder;
use hlostream::*;

use crate::programs::*;
use crate::ranks::*;
use crate::support::{self, Outcome, fails, int, ints};

/// Checks that every collective gives the bits that it gives in one process, on every route.
async fn check_collectives(rank: Rank) -> Outcome {
    let size = rank.group.size();
    let alone = support::client(&format!("devices = {size}"));
    for length in [size, 100 * size, 30_000 * size] {
        let builder = Builder::replicated("all", size);
        let id = builder.replica_id().astype(F32);
        let x = (builder.arange(F32, length) * 0.37 + id).sin();
        let down = Vec::from_iter((1..size).map(|from| (from, from - 1)));
        let program = Program::from(builder.build(&(
            x.all_sum(),
            x.all_gather(0),
            x.reduce_scatter(0),
            x.all_to_all(0, 0),
            x.collective_permute(&down),
        ))?);

        let expected = alone.compile(program.clone()).await?.call().launch_sharded()?.await?;
        let found = rank.client.compile(program).await?.call().await?;
        for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
            let is_same = found.download().await? == expected[rank.number].download().await?;
            assert!(is_same, "result {index}, of length {length}");
        }
    }
    Ok(())
}

in_ranks! {
    2: async fn two_processes_give_the_bits_of_one(rank) {
        check_collectives(rank).await?;
    }

    3: async fn three_processes_give_the_bits_of_one(rank) {
        check_collectives(rank).await?;
    }

    4: async fn parties_take_their_own_numbers_of_turns(rank) {
        let pairs = rank.compile(&summing_long("dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>")).await?;
        let outputs = pairs.call().args([[20, 3][rank.number % 2]]).await?;
        assert_eq!(int(&outputs[0]).await?, [20 * 2, 3 * 4][rank.number % 2]);
    }

    3: async fn queued_launches_keep_their_order(rank) {
        let program = rank.compile(&summing_ids()).await?;
        assert_eq!(program.logical_ids()?[0].replica, rank.number);
        let priority = |turns| if turns % 2 == 0 { Priority::Low } else { Priority::High };
        let launch = |turns: i32| program.call().args([turns]).priority(priority(turns)).launch();
        for (turns, run) in (0..).zip((0..20).map(launch).collect::<Result<Vec<_>>>()?) {
            assert_eq!(int(&run.await?[0]).await?, 3 * turns);
        }

        let other_size = support::compile(&rank.client, replicated(2, ADD)).await;
        fails(other_size, ErrorKind::InvalidArgument, &["2 devices", "the group is 3"]);
        let two_devices = Client::builder(support::config("devices = 2")).mpi_group(&rank.group);
        fails(two_devices.build(), ErrorKind::InvalidConfig, &["one CPU device"]);
    }

    2: async fn a_launch_parks_until_its_partner_comes(rank) {
        let program = rank.compile(&summing_ids()).await?;
        if rank.number == 1 {
            rank.group.receive(0).await?;
        }
        let run = program.call().args([5]).launch()?;
        if rank.number == 0 {
            let local = support::compile(&rank.client, spin()).await?;
            assert_eq!(int(&local.call().args([1000]).await?[0]).await?, spun(1000));
            assert!(!run.token().is_ready());
            rank.group.send(1, Vec::new()).await?;
        }
        assert_eq!(int(&run.await?[0]).await?, 5);
    }

    2: async fn each_process_has_its_own_infeed_and_outfeed(rank) {
        let program = rank.compile(&repeat(&format!(
            r#"%part, %got = "stablehlo.infeed"(%token) {{infeed_config = ""}}
                 : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
               {}
               %less = stablehlo.subtract %term, %part : tensor<i32>
               stablehlo.custom_call @hlostream.outfeed(%less)
                 {{has_side_effect = true, mhlo.backend_config = {{consumer = 0 : i32}}}}
                 : (tensor<i32>) -> ()"#,
            all_reduce("part", "term", "tensor<i32>", ALL)
        ))).await?;
        let mut run = program.call().args([10]).stream()?;
        let mut infeed = run.infeed()?;
        let first = |rank: usize| 100 * rank as i32;
        for turn in 0..10 {
            infeed.push(&[(first(rank.number) + turn).into()]).await?;
            assert_eq!(run.next().await.unwrap()?.scalar::<i32>()?, first(1 - rank.number) + turn);
        }
        assert_eq!(run.count().await, 0);
    }

    2: async fn each_process_holds_its_own_shard(rank) {
        let text = r#"module attributes {mhlo.num_partitions = 2 : i32} {
            sdy.mesh @mesh = <["x"=2]>
            func.func @main(%w: tensor<2x4xi32> loc("w")) -> tensor<2x4xi32> {
              %r = sdy.manual_computation(%w) in_shardings=[<@mesh, [{}, {"x"}]>]
                out_shardings=[<@mesh, [{}, {"x"}]>] manual_axes={"x"} (%own: tensor<2x2xi32>) {
                %other = "stablehlo.collective_permute"(%own) {
                  channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
                  source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>
                } : (tensor<2x2xi32>) -> tensor<2x2xi32>
                sdy.return %other : tensor<2x2xi32>
              } : (tensor<2x4xi32>) -> tensor<2x4xi32>
              return %r : tensor<2x4xi32>
            }
          }"#;
        let shards = [[0, 1, 4, 5], [2, 3, 6, 7]];
        let whole = Literal::new([2, 4], Vec::from_iter(0..8))?;
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("w.safetensors");
        TensorFile::write(&path, [("w", &whole)])?;

        let swap = rank.client.compile(Program::text(text).keep_shards()).await?;
        let once = swap.load(&rank.client.default_device(), [&path]).await?.call().await?;
        assert_eq!(ints(&once[0]).await?, shards[1 - rank.number]);
        let twice = swap.call().args(once).await?;
        assert_eq!(ints(&twice[0]).await?, shards[rank.number]);
        let of_whole = swap.call().args([whole]).await?;
        assert_eq!(ints(&of_whole[0]).await?, shards[1 - rank.number]);
    }
}
