//! `--sink`.

use crate::programs::STEP;
use crate::sandbox::Sandbox;

/// `(item, total) -> (total + item, item)`.
const ACCUMULATE: &str = "
func.func @main(%item: tensor<i32>, %total: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %sum = stablehlo.add %total, %item : tensor<i32>
  return %sum, %item : tensor<i32>, tensor<i32>
}";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(ACCUMULATE);
    sandbox.save("total.npy", &[("", 100.into())]);
    sandbox.save("items.npz", &[("0", 1.into()), ("1", 2.into()), ("2", 3.into())]);
    sandbox
}

const RUN: &str = "run p.mlir --input total.npy --infeed items.npz";

#[test]
fn steps_carry_state_read_infeed_and_emit() {
    let printed = sandbox().succeeds(&format!("{RUN} --sink 3 --carry 1=0 --feed 0 --emit 0/2@4"));
    let message =
        r#"{"device":0,"consumer":4,"tensors":[{"dtype":"i32","shape":[],"data":[103]}]}"#;
    assert_eq!(printed, format!("{message}\nout0: tensor<i32> 106\nout1: tensor<i32> 3\n"));
}

#[test]
fn mistakes_are_refused() {
    for (flags, word) in [
        ("--feed 0", "--sink"),
        ("--sink 0", "the number of steps"),
        ("--sink 3 --carry 2-1", "backwards"),
        ("--sink 3 --carry 0-99999999999", "too long"),
        ("--sink 3 --emit 2", "no result 2"),
        ("--sink 4 --carry 1=0 --feed 0", "infeed is closed"),
    ] {
        sandbox().refuses(&format!("{RUN} {flags}"), &[word]);
    }
}

#[test]
fn names_choose_what_is_carried_fed_and_emitted() {
    let sandbox = Sandbox::new(STEP);
    sandbox.save("state.npz", &[("step", 0.into()), ("params.w", 100.into())]);
    sandbox.save("items.npz", &[("0", 1.into()), ("1", 2.into())]);
    let run = "run p.mlir --input state.npz --infeed items.npz --sink 2 --feed batch";
    let printed = sandbox.succeeds(&format!("{run} --carry state=result.0 --emit result[1]/2@4"));
    let message = r#"{"device":0,"consumer":4,"tensors":[{"dtype":"i32","shape":[],"data":[2]}]}"#;
    let results = "out0: tensor<i32> 103\nout1: tensor<i32> 2\nout2: tensor<i32> 2\n";
    assert_eq!(printed, format!("{message}\n{results}"));

    sandbox.refuses(&format!("{run} --carry state"), &["no result is called `state`", "result.0"]);
    sandbox
        .refuses(&format!("{run} --carry state=result.1"), &["no result to carry", "state.step"]);
    sandbox.refuses(&format!("{run} --carry step=result.0"), &["did you mean `state.step`?"]);
    sandbox.refuses(&format!("{run} --carry state=0"), &["names on both sides"]);
    sandbox.refuses(&format!("{run} --emit loss,1"), &["either positions or names"]);
}

#[test]
fn a_file_may_hold_the_arguments_that_are_fed() {
    let sandbox = Sandbox::new(ACCUMULATE);
    sandbox.save("all.npz", &[("arg0", 5.into()), ("arg1", 0.into())]);
    sandbox.save("items.npz", &[("0", 1.into())]);
    let printed =
        sandbox.succeeds("run p.mlir --input all.npz --infeed items.npz --sink 1 --feed 1");
    assert!(printed.starts_with("out0: tensor<i32> 6\n"), "{printed}");
}

#[test]
fn bench_times_a_whole_loop() {
    let sandbox = sandbox();
    let inputs = "--input total.npy --input total.npy";
    let line = format!("bench p.mlir {inputs} --seconds 0 --json --sink 6 --carry 1=0 --emit 0/2");
    let report: serde_json::Value = serde_json::from_str(&sandbox.succeeds(&line)).unwrap();
    assert_eq!(report["outfeed_messages"], 3);
}
