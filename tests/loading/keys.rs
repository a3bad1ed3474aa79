//! Which key binds to which argument. Each tensor's value is its place among the keys.

use hlostream::{Buffer, Call, Checkpoint, Client, Executable, Literal, Result, TensorFile};

use crate::support::{Outcome, client, echo, fails, results};

async fn numbered<'k>(client: &Client, keys: &[&'k str]) -> Result<Vec<(&'k str, Buffer)>> {
    let mut buffers = Vec::new();
    for (number, &key) in (0i32..).zip(keys) {
        buffers.push((key, client.default_device().upload(number).await?));
    }
    Ok(buffers)
}

async fn bound(names: &[&str], keys: &[&str]) -> Result<Executable> {
    let client = client(1);
    let buffers = numbered(&client, keys).await?;
    echo(&client, names, "tensor<i32>").await?.bind(buffers.iter().map(|(key, b)| (key, b)))
}

async fn numbers(call: Call<'_>) -> Result<Vec<i32>> {
    results(call).await?.iter().map(Literal::scalar).collect()
}

/// The place of the key that each argument takes.
async fn taken(names: &[&str], keys: &[&str]) -> Result<Vec<i32>> {
    numbers(bound(names, keys).await?.call()).await
}

const TWO_NETWORKS: [&str; 2] = ["online['w']", "target['w']"];
const MODEL: [&str; 3] = ["p['head.w']", "p['model.embed.w']", "p['model.norm.b']"];

#[tokio::test]
async fn paths_bind_in_any_spelling() -> Outcome {
    let names = ["state.step", "state.params['dense']['w']", "nnx['linear']['kernel'].value"];
    assert_eq!(taken(&names, &["params/dense/w", "linear/kernel", "step"]).await?, [2, 0, 1]);
    assert_eq!(taken(&names[..2], &["state/step", "['params']['dense']['w']"]).await?, [0, 1]);

    let client = client(1);
    let program = echo(&client, &names[..2], "tensor<i32>").await?;
    assert_eq!(
        numbers(program.call().arg("step", 3).arg("state.params.dense.w", 4)).await?,
        [3, 4]
    );
    fails(program.call().arg("stop", 3).await, &["`stop`", "`state.step`"]);
    Ok(())
}

#[tokio::test]
async fn a_whole_path_beats_a_shared_key() -> Outcome {
    fails(bound(&TWO_NETWORKS, &["w"]).await, &["(online['w'])", "(target['w'])", "`online.w`"]);
    fails(bound(&["x", "p['x']"], &["x"]).await, &["(x)", "(p['x'])"]);
    assert_eq!(taken(&TWO_NETWORKS, &["target.w", "online.w"]).await?, [1, 0]);
    assert_eq!(taken(&TWO_NETWORKS, &["w", "target.w"]).await?, [0, 1]);
    assert_eq!(taken(&["x", "p['x']"], &["p.x", "x"]).await?, [1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_prefix_more_or_less_binds() -> Outcome {
    let outer = ["a.b.head.w", "a.b.model.embed.w", "a.b.model.norm.b", "other.w"];
    assert_eq!(taken(&MODEL, &outer).await?, [0, 1, 2]);
    assert_eq!(taken(&MODEL, &["norm.b", "embed.w", "head.w"]).await?, [2, 1, 0]);
    assert_eq!(taken(&["w", "b"], &["module.b", "module.w"]).await?, [1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_prefix_that_another_tree_needs_is_no_candidate() -> Outcome {
    let names = ["params['w']", "momentum[0].trace['w']"];
    assert_eq!(taken(&names, &["result.1.0.trace.w", "result.0.w", "result.2"]).await?, [1, 0]);
    Ok(())
}

#[tokio::test]
async fn two_ways_are_shown_and_neither_is_taken() {
    fails(taken(&["p['w']"], &["ema.w", "student.w"]).await, &["\"ema.w\"", "\"student.w\""]);
    fails(taken(&["a.step", "b.step"], &["step"]).await, &["(a.step)", "(b.step)"]);
    fails(taken(&TWO_NETWORKS, &["module.w"]).await, &["module.w", "target['w']"]);
    fails(taken(&["p['0.w']", "p['1.w']"], &["w"]).await, &["p['0.w']", "p['1.w']"]);
    fails(taken(&["p['a']['w']"], &["a/w", "/a/w"]).await, &["\"a/w\"", "\"/a/w\""]);
}

#[tokio::test]
async fn a_stray_key_does_not_stand_in_for_a_missing_one() {
    let names = ["p['a']", "p['b']"];
    fails(taken(&names, &["a", "ema.a", "ema.b"]).await, &["(p['b']) is missing", "\"ema.b\""]);
    fails(taken(&["p['w']", "mask"], &["w", "attention.mask"]).await, &["(mask) is missing"]);
    fails(taken(&["step", "state.step"], &["step"]).await, &["(state.step) is missing"]);
}

#[tokio::test]
async fn a_missing_argument_shows_the_nearest_keys() {
    let keys = ["head.w", "model.embed.w", "optimiser", "model.norm.beta"];
    fails(taken(&MODEL, &keys).await, &["nearest keys are \"model.norm.beta\" (tensor<i32>),"]);
}

#[tokio::test]
async fn a_position_too_many_is_an_error() {
    fails(bound(&["a", "b"], &["arr_0", "arr_1", "arr_2"]).await, &["arr_2", "keep_unused"]);
}

#[tokio::test]
async fn what_the_caller_gives_replaces_what_was_inferred() -> Outcome {
    let model = bound(&["p['w']", "state.step", "x"], &["w", "step"]).await?;
    assert_eq!(numbers(model.call().args([9])).await?, [0, 1, 9]);
    assert_eq!(numbers(model.call().args([8, 9])).await?, [0, 8, 9]);
    assert_eq!(numbers(model.call().arg("state.step", 8).args([9])).await?, [0, 8, 9]);
    assert_eq!(numbers(model.bind_arg(1, 8)?.call().args([9])).await?, [0, 8, 9]);
    fails(model.bind_arg("w", 8), &["bound twice"]);
    Ok(())
}

#[tokio::test]
async fn buffers_and_files_bind_under_one_argument() -> Outcome {
    let client = client(1);
    let program = echo(&client, &TWO_NETWORKS, "tensor<i32>").await?;
    let buffers = numbered(&client, &["w", "w"]).await?;
    let [first, second] = [0, 1].map(|index| [("w", &buffers[index].1)]);
    let both = program.bind_under("target", first)?.bind(second)?;
    assert_eq!(numbers(both.call()).await?, [1, 0]);
    fails(both.bind_under("online", first), &["bound twice"]);
    fails(program.bind_under("tar", first), &["`tar`", "target['w']"]);

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("both.npz");
    TensorFile::write(&path, [("old", &5.into()), ("w", &6.into())])?;
    let swap = |key: &str| if key == "old" { "w" } else { "new" }.to_owned();
    let older = Checkpoint::new(&path).under("target").rename(swap);
    let loaded = program.load(&client.default_device(), [path.into(), older]).await?;
    assert_eq!(numbers(loaded.call()).await?, [6, 5]);
    Ok(())
}

#[tokio::test]
async fn a_tied_weight_binds_under_both_names_and_is_loaded_once() -> Outcome {
    let header = r#"{"__metadata__": {"format": "pt", "head.w": "embed.w"},
                     "embed.w": {"dtype": "I32", "shape": [], "data_offsets": [0, 4]}}"#;
    let length = (header.len() as u64).to_le_bytes();
    let folder = tempfile::tempdir()?;
    let contents = [&length, header.as_bytes(), &7i32.to_le_bytes()].concat();
    std::fs::write(folder.path().join("model.safetensors"), contents)?;

    let client = client(1);
    let device = client.default_device();
    let live_bytes = || client.statistics().devices[0].memory.unwrap().live_bytes;
    let one = device.upload(7).await?;
    let one_tensor_bytes = live_bytes();
    let program = echo(&client, &["p['embed.w']", "p['head.w']"], "tensor<i32>").await?;
    let weights = device.load(folder.path()).await?;
    let loaded = program.load(&device, [folder.path()]).await?;
    assert_eq!(live_bytes(), 3 * one_tensor_bytes);

    assert_eq!(numbers(loaded.call()).await?, [7, 7]);
    assert_eq!(numbers(program.bind(&weights)?.call()).await?, [7, 7]);
    assert_eq!(numbers(program.bind(&weights)?.bind_arg("head.w", &one)?.call()).await?, [7, 7]);
    Ok(())
}
