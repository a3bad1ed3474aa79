//! Programs as JAX writes them, from `exports/export.py`.

use futures::StreamExt;
use hlostream::ErrorKind::Unsupported;
use hlostream::*;

use crate::support::*;

fn path(file: &str) -> String {
    format!("tests/runtime/exports/{file}")
}

async fn matches_jax(program: &Executable, answers: &str) -> Outcome {
    let file = TensorFile::open(path(answers))?;
    let tensor = |name: &str| file.get(name).unwrap().read();
    let outputs = program.call().args([tensor("a")?]).await?;
    assert_eq!(outputs.len() + 1, file.entries().len());
    for (index, output) in outputs.iter().enumerate() {
        let found = output.download().await?;
        let expected = tensor(&format!("out{index}"))?;
        assert_eq!(found.shape(), expected.shape());
        let found = found.as_slice::<f32>()?;
        let expected = expected.as_slice::<f32>()?;
        let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(close, "result {index}: {found:?}, not {expected:?}");
    }
    Ok(())
}

/// A factorisation of a 2 x 2 matrix, which is in the reduced form already. `parts` gives the
/// results that come between the matrix and the last two: a reflector of zero, and the status.
fn reduction(parts: fn(&[f32]) -> Vec<Literal>) -> HostFunction {
    HostFunction::new(move |call| async move {
        let parts = parts(call.arguments[0].as_slice()?);
        Ok([call.arguments, parts, vec![vec![0.0f32].into(), 0.into()]].concat())
    })
}

scenarios! {
    async fn a_loop_streams_and_calls_the_host_by_either_route() {
        let client = client("");
        let square = HostFunction::new(|call| async move {
            Ok(vec![call.arguments[0].scalar::<i32>()?.pow(2).into()])
        });
        for (file, target, consumer) in [
            ("exported_loop.mlir", HostTarget::from("ask"), 7),
            ("callback_loop.mlir", HostTarget::Callback(0), 1),
        ] {
            let program = client.compile(Program::file(path(file))).await?;
            assert_eq!(program.host_targets()?, std::slice::from_ref(&target));
            assert_eq!(program.consumers()?[0].id, consumer);
            fails(program.call().args([4]).stream(), Unsupported, &[&target.to_string()]);
            let run = program.call().args([4]).function(target, square.clone()).stream()?;
            let totals = run.map(|message| message.unwrap().scalar::<i32>().unwrap());
            assert_eq!(totals.collect::<Vec<_>>().await, [0, 1, 5, 14]);
        }
        assert_eq!(client.statistics().executions.succeeded, 2);
    }

    async fn cholesky_qr_svd_and_eigh_match_jax() {
        let program = client("").compile(Program::file(path("factorise.mlir"))).await?;
        matches_jax(&program, "factorise.npz").await?;
    }

    async fn missing_factorisations_are_all_named_and_run_once_supplied() {
        let text = std::fs::read_to_string(path("reduce.mlir"))?;
        let built_in = compile(&client(""), text.as_str()).await?;
        matches_jax(&built_in, "reduce.npz").await?;

        let program = compile(&client(""), text.replace("@lapack_", "@own_")).await?;
        let sytrd = "own_ssytrd_ffi";
        let gehrd = "own_sgehrd_ffi";
        let matrix = Literal::new([2, 2], vec![0.0f32; 4])?;
        fails(program.call().args([matrix]).launch(), Unsupported, &[sytrd, gehrd]);
        let program = program
            .with_function(sytrd, reduction(|a| vec![vec![a[0], a[3]].into(), vec![a[2]].into()]))
            .with_function(gehrd, reduction(|_| Vec::new()));
        matches_jax(&program, "reduce.npz").await?;
    }
}
