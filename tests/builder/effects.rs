//! Outfeed, infeed, calls to the host, and the compile of a built program.

use hlostream::ElementType::{F32, I32};
use hlostream::builder::{Builder, BuiltProgram};
use hlostream::*;

use crate::support::*;

fn adding(amount: i32) -> HostFunction {
    HostFunction::new(move |call| async move {
        Ok(vec![Literal::from(call.arguments[0].scalar::<i32>()? + amount)])
    })
}

#[tokio::test]
async fn add_outfeed_registers_shapes_and_keeps_order() -> Outcome {
    let client = client(1);
    let receiver = client.receiver();
    let builder = Builder::new("report");
    let x = builder.parameter("x", I32, []);
    let token = receiver.add_outfeed(&builder, builder.token(), 7, &x)?;
    let wider = receiver.add_outfeed(&builder, &token, 7, &x.broadcast_to([2]));
    fails(wider, &[file!(), "7", "tensor<i32>", "tensor<2xi32>"]);
    let token = receiver.add_outfeed(&builder, token, 8, &[&x + 1, &x + 2])?;
    let token = receiver.add_outfeed(&builder, token, 7, &(&x + 3))?;
    let program = builder.build(&token)?;
    export(&program, &[], &[]);
    let report = client.compile(program).await?;

    let mut run = report.call().arg("x", 10).stream()?;
    for (consumer, numbers) in [(7, vec![10]), (8, vec![11, 12]), (7, vec![13])] {
        let message = run.next().await.unwrap()?;
        assert_eq!(message.consumer(), consumer);
        assert_eq!(message.tensors(), Vec::from_iter(numbers.into_iter().map(Literal::from)));
    }
    assert!(run.next().await.is_none());

    let other = Builder::new("other");
    let float = other.constant(1.0f32);
    fails(receiver.add_outfeed(&other, other.token(), 7, &float), &["tensor<i32>", "tensor<f32>"]);
    fails(receiver.add_outfeed(&other, &float, 9, &float), &["expected a token"]);
    Ok(())
}

#[tokio::test]
async fn a_loop_reads_infeed_and_calls_the_host() -> Outcome {
    let builder = Builder::new("relay");
    let scalar = [Shape::scalar(I32)];
    builder.for_loop(2, (), |_, ()| {
        let item = builder.infeed(&scalar);
        let item = builder.callback(adding(10), &item, &scalar);
        builder.outfeed(0, &builder.custom_call("late", &item, &scalar));
    });
    let program = builder.build(&())?;
    let client = client(1);
    let relay = client.compile(&program).await?;
    fails(relay.call().stream(), &["late"]);
    let parsed = client.compile(Program::text(program.to_string())).await?;
    assert_eq!(parsed.host_targets()?, relay.host_targets()?);

    let mut run = relay.call().function(HostTarget::Custom("late".into()), adding(100)).stream()?;
    let mut infeed = run.infeed()?;
    for item in [1, 2] {
        infeed.push(&[item.into()]).await?;
        assert_eq!(run.next().await.unwrap()?.scalar::<i32>()?, item + 110);
    }
    Ok(())
}

#[test]
fn equal_programs_share_a_compile_but_not_their_callbacks() {
    let client = client(1);
    for amount in [1, 2] {
        let builder = Builder::new("call");
        let sum = builder.callback(adding(amount), &builder.constant(5), &[Shape::scalar(I32)]);
        let executable = compile(&client, builder.build(&sum).unwrap());
        assert_eq!(launch(&executable, &[]), [Literal::from(5 + amount)]);
    }
    let cache = client.statistics().compile_cache;
    assert_eq!((cache.compiles, cache.hits), (1, 1));
}

fn doubling() -> Result<BuiltProgram> {
    let builder = Builder::new("a \"quoted\"\nname");
    let x = builder.parameter("layer[\"w\"]", F32, [256]);
    builder.donate(&x);
    builder.build(&[x.sum(..), &x * 2])
}

#[test]
fn names_and_donation_survive_printing() -> Outcome {
    let client = client(1);
    let program = doubling()?;
    for input in [Program::from(&program), Program::text(program.to_string())] {
        let executable = compile(&client, input);
        assert_eq!(executable.parameters()[0].name(), Some("layer[\"w\"]"));
        assert_eq!(executable.memory_usage()?.alias_bytes, 1024);
        let arguments = [Literal::from(vec![1.0f32; 256])];
        let results = launch(&executable, &arguments);
        assert_eq!(results, [256.0f32.into(), vec![2.0f32; 256].into()]);
        export(&program, &arguments, &results);
    }
    Ok(())
}

#[tokio::test]
async fn a_compilation_holds_the_stages_of_a_built_program() -> Outcome {
    let program = doubling()?;
    let mut compilation = Compilation::new(&program);
    client(1).compile_with(&mut compilation).await?;
    assert_eq!(compilation.result(Stage::Graph).unwrap(), program.to_string());
    assert_eq!(compilation.result(Stage::OutputTypes).unwrap(), "(tensor<f32>, tensor<256xf32>)");
    assert_eq!(compilation.result(Stage::Sink), None);

    compilation.set_program(Program::from(program).sink(LoopSink::new(3).carry([0], [1])));
    client(1).compile_with(&mut compilation).await?;
    assert!(compilation.result(Stage::Sink).unwrap().contains("stablehlo.while"));
    assert!(compilation.timings().iter().any(|(stage, _)| *stage == Stage::Sink));
    Ok(())
}
