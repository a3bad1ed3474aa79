//! Serialised JAX exports, which `programs/export.py` makes.

use hlostream::{Literal, LoopSink, Program};

use crate::support::{Outcome, client, fails, results};

/// `affine(params: {b, spare, w}, unused, x) -> {platform, y}`, for a TPU and then a CPU.
const AFFINE: &[u8] = include_bytes!("programs/affine.jaxexport");

fn pair(value: f32) -> Literal {
    vec![value; 2].into()
}

#[tokio::test]
async fn callers_give_the_python_functions_own_arguments() -> Outcome {
    let client = client(1);
    let affine = client.compile(Program::bytes(AFFINE)).await?;
    let ignored = Vec::from_iter(affine.parameters().iter().map(|p| p.is_ignored()));
    assert_eq!(ignored, [false, true, false, true, false]);
    let expected = [1.into(), pair(11.0)];

    let all = [pair(1.0), pair(9.0), pair(2.0), 9u8.into(), pair(5.0)];
    assert_eq!(results(affine.call().args(all)).await?, expected);
    let model = affine.bind_arg("b", pair(1.0))?.bind_arg("w", pair(2.0))?;
    assert_eq!(results(model.call().arg("x", pair(5.0))).await?, expected);
    assert_eq!(results(model.call().args([pair(9.0), pair(5.0)])).await?, expected);
    fails(model.call().args([pair(5.0)]).await, &["(x) is missing", "ignores"]);
    Ok(())
}

#[tokio::test]
async fn results_have_names_that_a_sink_can_use() -> Outcome {
    let client = client(1);
    let sink = LoopSink::new(3).carry_named("x", "y").emit_named(2, ["platform"], 3);
    let sunk = client.compile(Program::bytes(AFFINE).sink(sink)).await?;
    let names = Vec::from_iter(sunk.result_names().iter().flatten());
    assert_eq!(names, ["result['platform']", "result['y']"]);
    assert_eq!(sunk.result_keys(), ["platform", "y"]);

    let call = sunk.call().arg("b", pair(1.0)).arg("w", pair(2.0)).arg("x", pair(0.0));
    let mut run = call.stream()?;
    assert_eq!(run.next().await.unwrap()?.scalar::<i32>()?, 1);
    assert_eq!(run.await?[1].download().await?, pair(7.0));
    Ok(())
}

#[tokio::test]
async fn symbolic_and_sharded_exports_run() -> Outcome {
    let client = client(2);
    let top_k = include_bytes!("programs/top_k.jaxexport");
    let top_k = client.compile(Program::bytes(top_k)).await?;
    let rows = Literal::new([1, 4], vec![0.1f32, 0.4, 0.2, 0.3])?;
    assert_eq!(results(top_k.call().arg("x", rows)).await?[1].as_slice::<i32>()?, [1, 3]);

    let total = include_bytes!("programs/total.jaxexport").to_vec();
    let total = client.compile(Program::bytes(total)).await?;
    let shards = vec![1f32, 2.0, 30.0, 40.0];
    assert_eq!(results(total.call().args([shards])).await?, [vec![31f32, 42.0].into()]);
    Ok(())
}
