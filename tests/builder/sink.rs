//! A sunk loop, against the same steps launched one by one.

use futures::{SinkExt, TryStreamExt};
use hlostream::ElementType::{F32, I32};
use hlostream::builder::{Builder, BuiltProgram};
use hlostream::*;

use crate::support::*;

/// `(x, w, rate, y, count) -> (loss, count, w)`: a step of least squares.
fn regression(replicas: usize) -> Result<BuiltProgram> {
    let builder = Builder::replicated("regression", replicas);
    let x = builder.parameter("x", F32, [4, 3]) + builder.replica_id().astype(F32);
    let w = builder.parameter("w", F32, [3]);
    let rate = builder.parameter("rate", F32, []);
    let y = builder.parameter("y", F32, [4]);
    let count = builder.parameter("count", I32, []);
    let loss = (x.matmul(&w) - y).square().mean(..);
    let next = &w - rate * loss.grad(&w).all_mean();
    builder.build(&[loss, count + 1, next])
}

fn batch(step: u64) -> [Literal; 2] {
    let mut random = fastrand::Rng::with_seed(step);
    let mut numbers = |count| Vec::from_iter((0..count).map(|_| random.f32()));
    [numbers(4).into(), Literal::new([4, 3], numbers(12)).unwrap()]
}

fn equals_separate_launches(step: Program, replicas: usize) -> Outcome {
    const STEPS: u64 = 7;
    let client = client(replicas);
    let start: [Literal; 3] = [vec![0.0f32; 3].into(), 0.1f32.into(), 0.into()];
    let single = compile(&client, step.clone());
    let mut history = Vec::new();
    let [mut w, rate, mut count] = start.clone();
    for [y, x] in (0..STEPS).map(batch) {
        let results = launch(&single, &[x, w, rate.clone(), y, count]);
        (count, w) = (results[replicas].clone(), results[2 * replicas].clone());
        history.push(results);
    }

    let sink = LoopSink::new(STEPS).carry([1, 4], [2, 1]).feed([3, 0]);
    let sunk = compile(&client, step.sink(sink.emit(5, [0], 1).emit(6, [2, 1], 3)));
    export(&sunk.modules()?[0], &[], &[]);
    let names = Vec::from_iter(sunk.parameters().iter().map(|p| p.name().unwrap()));
    assert_eq!(names, ["w", "rate", "count"]);
    assert_eq!(sunk.memory_usage()?.alias_bytes, 16);
    let (messages, results) = client.block_on(async {
        let mut run = sunk.call().args(start).stream_sharded()?;
        for mut infeed in run.infeeds()? {
            for step in 0..STEPS {
                infeed.send(batch(step).into()).await?;
            }
        }
        let messages: Vec<_> = (&mut run).try_collect().await?;
        Ok((messages, download(run.await?.iter().flatten()).await?))
    })?;
    assert_eq!(Some(&results), history.last());
    for device in 0..replicas {
        let sent = |consumer| {
            let own = messages.iter().filter(|m| (m.device(), m.consumer()) == (device, consumer));
            Vec::from_iter(own.map(|message| message.tensors().to_vec()))
        };
        let result = |step: usize, index: usize| history[step][index * replicas + device].clone();
        assert_eq!(sent(5), Vec::from_iter((0..7).map(|step| vec![result(step, 0)])));
        assert_eq!(sent(6), [2, 5].map(|step| vec![result(step, 2), result(step, 1)]));
    }
    Ok(())
}

#[test]
fn a_built_step_on_one_device_and_on_two() -> Outcome {
    equals_separate_launches(regression(1)?.into(), 1)?;
    equals_separate_launches(regression(2)?.into(), 2)
}

#[test]
fn a_loaded_step() -> Outcome {
    equals_separate_launches(Program::text(regression(2)?.to_string()), 2)
}

#[test]
fn state_may_be_swapped_or_carried_twice_and_a_step_may_loop() -> Outcome {
    let builder = Builder::new("fibonacci");
    let [a, b, c] = ["a", "b", "c"].map(|name| builder.parameter(name, I32, [64]));
    let sum = builder.for_loop(1, a, |_, a| a + &c);
    let step = builder.build(&[b, sum])?;
    let sunk = Program::from(step).sink(LoopSink::new(10).carry([0, 1, 2], [0, 1, 1]));
    let all = |number: i32| Literal::from(vec![number; 64]);
    assert_eq!(launch(&compile(&client(1), sunk), &[0, 1, 1].map(all)), [55, 89].map(all));
    Ok(())
}

#[tokio::test]
async fn a_partitioned_step_emits_once() -> Outcome {
    let step = Program::text(
        r#"module attributes {mhlo.num_partitions = 2 : i32} {
          sdy.mesh @mesh = <["x"=2]>
          func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
            %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>]
                out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%part: tensor<1xi32>) {
              %twice = stablehlo.add %part, %part : tensor<1xi32>
              sdy.return %twice : tensor<1xi32>
            } : (tensor<2xi32>) -> tensor<2xi32>
            return %y : tensor<2xi32>
          }
        }"#,
    );
    let sunk =
        client(2).compile(step.sink(LoopSink::new(2).carry([0], [0]).emit(0, [0], 1))).await?;
    let run = sunk.call().args([vec![1, 3]]).stream()?;
    let sent: Vec<_> = run.map_ok(Message::into_tensors).try_concat().await?;
    assert_eq!(sent, [vec![2, 6].into(), vec![4, 12].into()]);
    Ok(())
}

#[tokio::test]
async fn a_symbolic_step_needs_shapes() -> Outcome {
    let step = Program::text(
        "func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
           %y = stablehlo.add %x, %x : tensor<?xi32>
           return %y : tensor<?xi32>
         }",
    );
    let client = client(1);
    let sunk = step.sink(LoopSink::new(4).carry([0], [0]));
    fails(client.compile(sunk.clone()).await, &["symbolic"]);
    let sunk = client.compile(sunk.argument_shapes([Shape::new(I32, [1])])).await?;
    assert_eq!(download(&sunk.call().args([vec![1]]).await?).await?, [vec![16].into()]);
    Ok(())
}

#[tokio::test]
async fn mistakes_are_named() -> Outcome {
    let client = client(1);
    let step = Program::from(regression(1)?);
    let sink = LoopSink::new(2);
    for (sink, words) in [
        (LoopSink::new(0), "the number of steps"),
        (LoopSink::new(u64::MAX), "the number of steps"),
        (sink.clone().emit(0, [0], 0), "between messages"),
        (sink.clone().carry([1], [0]), "result 0, a tensor<f32>, to argument 1, a tensor<3xf32>"),
        (sink.clone().carry([1, 4], [2]), "1 results to 2 arguments"),
        (sink.clone().carry([1], [3]), "no result 3"),
        (sink.clone().feed([5]), "no argument 5"),
        (sink.clone().carry([1], [2]).feed([1]), "twice"),
        (sink.clone().emit(1, [0], 1).emit(1, [1], 1), "consumer 1"),
    ] {
        fails(client.compile(step.clone().sink(sink)).await, &["loop sink", words]);
    }
    Ok(())
}
