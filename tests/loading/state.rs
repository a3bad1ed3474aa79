//! Exported folders, and the state that an executable carries from one launch to the next.

use std::fs;

use hlostream::{Call, Executable, Program, Result, TensorFile};

use crate::support::{Outcome, client, fails, results};

const ACCUMULATE: &str = include_str!("programs/accumulate.mlir");

async fn accumulator(program: &str, start: i32) -> Result<Executable> {
    let program = client(2).compile(Program::text(program)).await?;
    program.bind_arg("weights.scale", 1)?.bind_arg("weights.total", start)
}

/// The total that the call starts from.
async fn total(call: Call<'_>) -> Result<i32> {
    results(call).await?[0].scalar()
}

#[tokio::test]
async fn a_folder_loads_with_all_its_weight_files() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    let client = client(1);
    fails(client.load(folder.path()).await, &["model.jaxexport"]);

    fs::write(path("model.mlir"), ACCUMULATE)?;
    fs::write(
        path("model.safetensors.index.json"),
        r#"{"weight_map": {"total": "1.safetensors"}}"#,
    )?;
    TensorFile::write(path("1.safetensors"), [("total", &100.into())])?;
    TensorFile::write(path("extra.safetensors"), [("scale", &3.into())])?;
    fails(client.load(folder.path()).await, &["(weights['total'])", "(total)"]);
    fs::write(path("hlostream.json"), "{")?;
    fails(client.load(folder.path()).await, &["hlostream.json"]);
    fs::write(path("hlostream.json"), r#"{"weights_argument": "weights"}"#)?;

    let model = client.load(folder.path()).await?;
    assert_eq!(model.updated_arguments(), [None, Some(1)]);
    assert_eq!(model.call().missing(), [2]);
    for expected in [100, 106, 112] {
        assert_eq!(total(model.call().args([2])).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn launches_from_many_threads_each_count_once() -> Outcome {
    let model = accumulator(ACCUMULATE, 0).await?;
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                (0..50).for_each(|_| drop(model.call().args([1]).launch().unwrap().wait()))
            });
        }
    });
    assert_eq!(total(model.call().args([0])).await?, 200);
    Ok(())
}

#[tokio::test]
async fn a_launch_that_fails_leaves_the_state_as_it_was() -> Outcome {
    let model = accumulator(ACCUMULATE, 5).await?;
    let waits = "func.func @main() -> tensor<i32> {
      %token = stablehlo.create_token : !stablehlo.token
      %x:2 = \"stablehlo.infeed\"(%token) : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
      return %x#0 : tensor<i32>
    }";
    let gate = model.client().compile(Program::text(waits)).await?.call().launch()?;

    model.call().args([1]).launch()?.detach();
    let held = model.call().args([10]).after(gate.token()).launch()?;
    let follower = model.call().args([100]).launch()?;
    held.cancel();
    assert_eq!(total(model.call().args([1])).await?, 6);
    fails(follower.await, &["cancelled"]);
    fails(model.call().args([1.5f32]).await, &["expected"]);
    assert_eq!(total(model.call().args([0])).await?, 7);
    Ok(())
}

#[tokio::test]
async fn state_that_is_given_or_bound_anew_is_apart() -> Outcome {
    let model = accumulator(ACCUMULATE, 0).await?;
    let outputs = model.call().args([1]).await?;
    assert_eq!(total(model.call().arg("updated.weights.total", 50).args([1])).await?, 50);

    let other = model.bind(model.result_keys().iter().zip(&outputs))?;
    let same = model.bind_arg("total", 10)?;
    assert_eq!(total(same.call()).await?, 1);
    assert_eq!(total(other.call().args([100])).await?, 1);
    assert_eq!(total(model.call().args([0])).await?, 11);
    assert_eq!(total(other.call().args([0])).await?, 101);
    Ok(())
}

#[tokio::test]
async fn state_that_is_stored_narrower_is_carried_at_its_own_width() -> Outcome {
    let program = client(1).compile(Program::text(ACCUMULATE.replace("i32", "f32"))).await?;
    let model = program.bind_arg(0, 1f32)?.bind_arg(1, hlostream::half::bf16::from_f32(256.0))?;
    for expected in [256.0, 256.5, 257.0] {
        assert_eq!(results(model.call().args([0.5f32])).await?[0].scalar::<f32>()?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn replicas_carry_their_own_state() -> Outcome {
    let replicated =
        format!("module attributes {{mhlo.num_replicas = 2 : i32}} {{ {ACCUMULATE} }}");
    let model = accumulator(&replicated, 0).await?;
    let mut terms = Vec::new();
    for device in model.addressable_devices()? {
        terms.push(device.upload(1 + device.ordinal() as i32).await?);
    }
    model.call().args([&terms]).launch_sharded()?.detach();
    let outputs = model.call().args([&terms]).launch_sharded()?.await?;
    assert_eq!(outputs[1][0].download().await?, 2.into());
    assert_eq!(outputs[1][1].download().await?, 4.into());
    Ok(())
}

#[tokio::test]
async fn an_update_of_another_type_is_refused() -> Outcome {
    let program = r#"func.func @main(%n: tensor<i8> loc("n")) -> (tensor<i32> {jax.result_info = "updated.n"}) {
      %wide = stablehlo.convert %n : (tensor<i8>) -> tensor<i32>
      return %wide : tensor<i32>
    }"#;
    let model = client(1).compile(Program::text(program)).await?.bind_arg("n", 1i8)?;
    fails(model.call().await, &["expected tensor<i8>, found tensor<i32>"]);
    Ok(())
}
