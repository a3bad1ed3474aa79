//! Executables, compilations, the cache and symbolic shapes.

use futures::future::try_join_all;
use hlostream::ErrorKind::{InvalidArgument, InvalidProgram, Io, LimitExceeded};
use hlostream::*;

use crate::programs::*;
use crate::support::*;

pub const SYMBOLIC: &str = "
func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
  %y = stablehlo.add %x, %x : tensor<?xi32>
  return %y : tensor<?xi32>
}";

async fn doubles(program: &Executable, length: usize) -> Outcome {
    let outputs = program.call().args([vec![3; length]]).await?;
    assert_eq!(ints(&outputs[0]).await?, vec![6; length]);
    Ok(())
}

/// Takes thousands of times longer to compile than a cached program takes to run.
fn long_chain(ops: usize) -> String {
    let op = |n| format!("%v{} = stablehlo.popcnt %v{n} : tensor<9xi32>\n", n + 1);
    let body: String = (0..ops).map(op).collect();
    format!(
        "func.func @main(%v0: tensor<9xi32>) -> tensor<9xi32> {{ {body} return %v{ops} : tensor<9xi32> }}"
    )
}

#[test]
fn a_thousand_lengths_twice_from_concurrent_tasks_keep_to_the_cache_bound() {
    run(tokio::runtime::Builder::new_multi_thread(), async || {
        let client = client("compile_cache.max_entries = 50");
        let program = compile(&client, SYMBOLIC).await?;
        for length in 1..=1000 {
            let task = |program| tokio::spawn(async move { doubles(&program, length).await });
            let outcomes = try_join_all([program.clone(), program.clone()].map(task)).await?;
            outcomes.into_iter().collect::<Outcome>()?;
        }
        let figures = client.statistics().compile_cache;
        assert_eq!((figures.compiles, figures.entries, figures.evictions), (1001, 50, 951));
        Ok(())
    });
}

scenarios! {
    async fn an_executable_describes_itself() {
        let client = client("");
        let program = client.compile(Program::text(double(100))).await?;
        let line = line!() - 1;
        let location = program.traceback().location();
        assert_eq!((location.file(), location.line()), (file!(), line));
        assert_eq!(program.client(), &client);
        assert_eq!(program.parameters()[0].to_string(), "tensor<100xi32>");
        assert_eq!(program.result_shapes()?, [Shape::new(ElementType::I32, [100])]);
        let memory = program.memory_usage()?;
        assert_eq!((memory.argument_bytes, memory.output_bytes, memory.alias_bytes), (400, 400, 400));
        assert!(memory.code_bytes > 0 && program.options() == &ExecuteOptions::default());
        assert_eq!(program.addressable_devices()?, [client.default_device()]);
        doubles(&compile(&client, program.modules()?.remove(0)).await?, 100).await?;

        let elsewhere = compile(&crate::support::client(""), double(100)).await?;
        assert_eq!(program.fingerprint(), elsewhere.fingerprint());
        assert_ne!(program.fingerprint(), compile(&client, double(101)).await?.fingerprint());
    }

    async fn live_executables_and_buffers_are_listed_with_their_origins() {
        let client = client("");
        let add = client.compile(Program::text(ADD).name("add")).await?;
        let input = client.default_device().upload(1).await?;
        let line = line!() - 1;
        let outputs = add.call().args([&input, &input]).await?;
        let lines: Vec<_> = client.live_buffers().iter().map(|info| info.origin.line()).collect();
        assert_eq!(lines, [line, line + 2]);
        assert_eq!(client.live_executables()[0].name, "add");
        input.delete();
        drop((add, outputs));
        assert!(client.live_buffers().is_empty() && client.live_executables().is_empty());
    }

    async fn a_compilation_keeps_each_stage_until_it_is_cleaned() {
        let client = client("");
        let mut compilation = Compilation::new(Program::text(ADD));
        let add = client.compile_with(&mut compilation).await?;
        let stages: Vec<_> = compilation.timings().iter().map(|(stage, _)| *stage).collect();
        assert_eq!((stages[0], stages[stages.len() - 1]), (Stage::Input, Stage::Code));
        assert!(compilation.result(Stage::OptimisedGraph).unwrap().contains("stablehlo.add"));
        let id = compilation.result(Stage::GraphId).unwrap();

        compilation.clean();
        assert_eq!(compilation.result(Stage::Plan), None);
        assert_eq!(int(&add.call().args([1, 2]).await?[0]).await?, 3);
        compilation.set_program(Program::text(format!("// A comment.\n{ADD}")));
        client.compile_with(&mut compilation).await?;
        assert_eq!(compilation.result(Stage::GraphId).unwrap(), id);
        compilation.set_program(Program::text("nonsense"));
        fails(client.compile_with(&mut compilation).await, InvalidProgram, &[]);
        assert!(compilation.result(Stage::Input).is_some());
    }

    async fn files_that_are_missing_or_too_long_are_refused() {
        let client = client("limits.program_bytes = 16");
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("add.mlir");
        fails(client.compile(Program::file(&path)).await, Io, &["add.mlir"]);
        std::fs::write(&path, ADD)?;
        fails(client.compile(Program::file(&path)).await, LimitExceeded, &["program_bytes"]);
        fails(compile(&client, ADD).await, LimitExceeded, &[]);
    }

    async fn concurrent_requests_compile_once_and_failures_are_not_kept() {
        let client = client("");
        let programs = try_join_all((0..8).map(|_| compile(&client, SYMBOLIC))).await?;
        try_join_all(programs.iter().map(|program| doubles(program, 7))).await?;
        fails(compile(&client, "nonsense").await, InvalidProgram, &[]);
        let figures = client.statistics().compile_cache;
        assert_eq!((figures.compiles, figures.hits, figures.entries), (3, 14, 2));
    }

    async fn a_cached_shape_does_not_wait_behind_a_compile() {
        let client = client("");
        let program = compile(&client, SYMBOLIC).await?;
        doubles(&program, 7).await?;
        let mut long = std::pin::pin!(compile(&client, long_chain(4000)));
        assert!(futures::poll!(&mut long).is_pending());
        until(|| client.statistics().compile_cache.compiles == 3).await;
        doubles(&program, 7).await?;
        assert_eq!(client.statistics().compile_cache.entries, 2);
        long.await?;
    }

    async fn specialising_gives_static_shapes() {
        let client = client("");
        let program = compile(&client, SYMBOLIC).await?;
        assert!(program.is_symbolic());
        fails(program.result_shapes(), InvalidArgument, &["specialise"]);
        fails(program.call().args([vec![1]]).launch()?.outputs(), InvalidArgument, &["specialise"]);
        fails(program.call().args([1]).launch(), InvalidArgument, &["tensor<?xi32>"]);
        let shapes = [Shape::new(ElementType::I32, [5])];
        let five = program.specialise(shapes.clone()).await?;
        assert_eq!(five.result_shapes()?, shapes);
        doubles(&five, 5).await?;
        fails(five.call().args([vec![1]]).launch(), InvalidArgument, &["tensor<5xi32>"]);
        let direct = client.compile(Program::text(SYMBOLIC).argument_shapes(shapes)).await?;
        assert_eq!(direct.fingerprint(), five.fingerprint());
    }
}
