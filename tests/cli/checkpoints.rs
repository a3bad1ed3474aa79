//! Checkpoints and exports as people have them. The library's tests have each rule of binding.

use std::fs;

use hlostream::Literal;
use hlostream::half::bf16;

use crate::programs::{STEP, SUBTRACT, identity};
use crate::sandbox::Sandbox;

const DIFFERENCE: &str = "out0: tensor<2xf32> [4.0, 5.0]\n";

/// `online['w'] - target['w']`.
const TWO_NETWORKS: &str = r#"
func.func @main(%a: tensor<2xf32> loc("online['w']"), %b: tensor<2xf32> loc("target['w']"))
    -> tensor<2xf32> {
  %y = stablehlo.subtract %a, %b : tensor<2xf32>
  return %y : tensor<2xf32>
}"#;

fn x() -> Literal {
    vec![5f32, 7.0].into()
}

fn bias() -> Literal {
    vec![1f32, 2.0].into()
}

fn subtraction() -> Sandbox {
    let sandbox = Sandbox::new(SUBTRACT);
    sandbox.save("x.npy", &[("", x())]);
    sandbox
}

#[test]
fn a_serialised_export_takes_the_python_functions_arguments() {
    let sandbox = Sandbox::new("");
    sandbox.write("f", include_bytes!("../loading/programs/affine.jaxexport"));
    sandbox.save("params.safetensors", &[("w", bias()), ("b", bias())]);
    sandbox.save("x.npz", &[("x", x())]);
    sandbox.save("x.npy", &[("", x())]);
    sandbox.save("other.npy", &[("", 7u8.into())]);
    let keys = ["arr_0", "arr_1", "arr_2", "arr_3", "arr_4"];
    let all = keys.into_iter().zip([bias(), x(), bias(), bias(), x()]);
    sandbox.save("all.npz", &Vec::from_iter(all));
    for inputs in [
        "all.npz",
        "params.safetensors --input x.npz",
        "params.safetensors --input other.npy --input x.npy",
    ] {
        let printed = sandbox.succeeds(&format!("run f --result-names --input {inputs}"));
        assert_eq!(printed, "platform: tensor<i32> 1\ny: tensor<2xf32> [6.0, 16.0]\n", "{inputs}");
    }
    sandbox
        .refuses("run f --input params.safetensors --input x.npy", &["(x) is missing", "ignores"]);

    let report = sandbox.succeeds("inspect f");
    assert!(report.contains("arg3: ignored\n") && report.contains(" result['y']\n"), "{report}");
}

#[test]
fn a_positional_array_too_many_is_explained() {
    let sandbox = subtraction();
    sandbox.save("three.npz", &[("arr_0", x()), ("arr_1", x()), ("arr_2", bias())]);
    sandbox.refuses("run p.mlir --input three.npz", &["\"arr_2\" of three.npz", "keep_unused"]);
    let line = "run p.mlir --input x.npy --input x.npy --input x.npy";
    sandbox.refuses(line, &["takes 2", "keep_unused"]);
}

#[test]
fn a_key_fills_two_arguments_only_on_request() {
    let sandbox = Sandbox::new(TWO_NETWORKS);
    sandbox.save("a.npz", &[("w", x())]);
    sandbox.refuses("run p.mlir --input a.npz", &["online['w']", "target['w']"]);
    let shared = sandbox.succeeds("run p.mlir --input online=a.npz --input target=a.npz");
    assert_eq!(shared, "out0: tensor<2xf32> [0.0, 0.0]\n");

    sandbox.save("b=1.npz", &[("w", bias())]);
    sandbox.save("both.npz", &[("online.w", x()), ("target.w", bias())]);
    for inputs in ["both.npz", "online=a.npz --input b=1.npz", "a.npz --input target=b=1.npz"] {
        let apart = sandbox.command(&format!("run p.mlir --input {inputs}")).output().unwrap();
        assert_eq!(String::from_utf8(apart.stderr).unwrap(), "", "{inputs}");
        assert_eq!(apart.stdout, DIFFERENCE.as_bytes(), "{inputs}");
    }
    sandbox.refuses("run p.mlir --input onlin=a.npz", &["`onlin`", "online['w']"]);
}

#[test]
fn a_prefix_more_and_a_tied_weight_need_no_option() {
    let sandbox = Sandbox::new(
        &TWO_NETWORKS.replace("online['", "p['embed.").replace("target['", "p['head."),
    );
    sandbox.save("outer.safetensors", &[("module.embed.w", x()), ("module.head.w", bias())]);
    assert_eq!(sandbox.succeeds("run p.mlir --input outer.safetensors"), DIFFERENCE);

    let header = r#"{"__metadata__": {"head.w": "embed.w"},
                     "embed.w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}"#;
    let length = (header.len() as u64).to_le_bytes();
    sandbox.write("tied.safetensors", [&length, header.as_bytes(), x().as_bytes()].concat());
    let printed = sandbox.succeeds("run p.mlir --input tied.safetensors");
    assert_eq!(printed, "out0: tensor<2xf32> [0.0, 0.0]\n");
}

#[test]
fn a_folder_stands_for_its_checkpoint() {
    let sandbox = subtraction();
    fs::create_dir(sandbox.path("model")).unwrap();
    let line = "run p.mlir --input model --input x.npy";
    sandbox.write("model/config.json", "{}");
    sandbox.refuses(line, &["model", "no .safetensors"]);

    sandbox.save("model/1.safetensors", &[("dense.bias", bias())]);
    sandbox.write("model/._1.safetensors", "");
    assert_eq!(sandbox.succeeds(line), DIFFERENCE);
    sandbox.refuses(&format!("{line} --outfeed model/1.safetensors"), &["already uses"]);

    sandbox.save("model/2.safetensors", &[("more", bias())]);
    sandbox.refuses(line, &["1.safetensors, 2.safetensors"]);
    let index = r#"{"weight_map": {"dense.bias": "1.safetensors", "more": "2.safetensors"}}"#;
    sandbox.write("model/model.safetensors.index.json", index);
    assert_eq!(sandbox.succeeds(line), DIFFERENCE);
}

#[test]
fn keys_can_be_renamed_and_the_nearest_are_shown() {
    let sandbox = subtraction();
    sandbox.save("w.npz", &[("dense/beta", bias()), ("dense/betas", x()), ("zzz", 1.into())]);
    sandbox.refuses("run p.mlir --input x=x.npy --input w.npz", &["nearest", "\"dense/beta\""]);
    let line = "run p.mlir --input x.npy --input w.npz --rename beta=bias";
    assert_eq!(sandbox.succeeds(line), DIFFERENCE);
}

#[test]
fn narrow_floats_bind_as_they_are_and_wide_ones_on_request() {
    let sandbox = subtraction();
    sandbox.save("half.npz", &[("dense.bias", [1.0, 2.0].map(bf16::from_f32).to_vec().into())]);
    assert_eq!(sandbox.succeeds("run p.mlir --input x.npy --input half.npz"), DIFFERENCE);
    let report = sandbox.succeeds("inspect p.mlir --input x.npy --input half.npz");
    assert!(report.contains("arg1: tensor<2xbf16>"), "{report}");

    sandbox.save("double.npz", &[("dense.bias", vec![1f64, 2.000_000_001].into())]);
    let line = "run p.mlir --input x.npy --input double.npz";
    sandbox.refuses(line, &["tensor<2xf64>", "--narrow"]);
    assert_eq!(sandbox.succeeds(&format!("{line} --narrow")), DIFFERENCE);
    sandbox.save("double.npz", &[("dense.bias", vec![1f64, 1e300].into())]);
    sandbox.refuses(&format!("{line} --narrow"), &["dense.bias", "1e300 does not fit in f32"]);
}

#[test]
fn integers_narrow_only_if_they_fit() {
    let sandbox = Sandbox::new(&identity("tensor<2xi32>"));
    let line = "run p.mlir --input n.npy --narrow";
    sandbox.save("n.npy", &[("", vec![i64::from(i32::MIN), 7].into())]);
    assert_eq!(sandbox.succeeds(line), "out0: tensor<2xi32> [-2147483648, 7]\n");
    sandbox.save("n.npy", &[("", vec![1i64 << 31, 7].into())]);
    sandbox.refuses(line, &["2147483648 does not fit in i32"]);
}

#[test]
fn results_saved_by_name_are_the_next_runs_input() {
    let sandbox = Sandbox::new(STEP);
    sandbox.save("state.npz", &[("step", 0.into()), ("params/w", 100.into())]);
    sandbox.save("batch.npy", &[("", 5.into())]);
    let line = "run p.mlir --input state.npz --input batch.npy --output state.npz --result-names";
    for _ in 0..3 {
        sandbox.succeeds(line);
    }
    assert_eq!(sandbox.load("state.npz", "result.0.step"), 3.into());
    assert_eq!(sandbox.load("state.npz", "result.0.params.w"), 115.into());
}

#[test]
fn an_exported_folder_runs_with_its_weights_and_then_with_its_saved_state() {
    let sandbox = Sandbox::new("");
    fs::create_dir(sandbox.path("model")).unwrap();
    sandbox.save("x.npz", &[("total", 2.into())]);
    sandbox.refuses("run model --input x.npz", &["model.jaxexport"]);
    sandbox.write("model/model.mlir", include_str!("../loading/programs/accumulate.mlir"));
    sandbox.write("model/hlostream.json", r#"{"weights_argument": "weights"}"#);
    sandbox.save("model/model.safetensors", &[("total", 100.into())]);
    sandbox.save("model/extra.safetensors", &[("scale", 3.into())]);

    sandbox.succeeds("run model --input x.npz --output state.npz");
    let printed = sandbox.succeeds("run model --input x.npz --input state.npz");
    assert_eq!(printed, "out0: tensor<i32> 106\nupdated.weights.total: tensor<i32> 112\n");
    let printed = sandbox.succeeds("run model --input x.npz --sink 5");
    assert!(printed.ends_with("updated.weights.total: tensor<i32> 130\n"), "{printed}");
    sandbox.refuses("run model --input x.npz --trace model/extra.safetensors", &["already uses"]);
}

#[test]
fn weights_are_quantised_on_request_and_inspect_says_which() {
    let sandbox = Sandbox::new(
        r#"func.func @main(%w: tensor<64x64xf32> loc("w"), %x: tensor<1x64xf32> loc("x")) -> tensor<1x1xf32> {
          %y = stablehlo.dot %x, %w : (tensor<1x64xf32>, tensor<64x64xf32>) -> tensor<1x64xf32>
          %first = stablehlo.slice %y [0:1, 0:1] : (tensor<1x64xf32>) -> tensor<1x1xf32>
          return %first : tensor<1x1xf32>
        }"#,
    );
    sandbox.save("w.safetensors", &[("w", Literal::new([64, 64], vec![0.3f32; 4096]).unwrap())]);
    sandbox.save("x.npy", &[("", Literal::new([1, 64], vec![1f32; 64]).unwrap())]);
    for width in ["int8", "int4"] {
        let inputs = format!("p.mlir --input w.safetensors --input x.npy --quantise {width}");
        sandbox.succeeds(&format!("run {inputs} --output y.npz"));
        let sum = sandbox.load("y.npz", "out0").as_slice::<f32>().unwrap()[0];
        assert!((sum - 19.2).abs() < 0.2, "{width}: {sum}");
        let report = sandbox.succeeds(&format!("inspect {inputs}"));
        assert!(report.contains(width), "{report}");
    }
}

#[test]
fn data_is_not_quantised_though_it_is_larger_than_the_weights() {
    let sandbox = Sandbox::new(
        r#"func.func @main(%w: tensor<64x64xf32> loc("w"), %x: tensor<99x64xf32> loc("x")) -> tensor<99x64xf32> {
          %y = stablehlo.dot %x, %w : (tensor<99x64xf32>, tensor<64x64xf32>) -> tensor<99x64xf32>
          return %y : tensor<99x64xf32>
        }"#,
    );
    let ones = |rows: usize| Literal::new([rows, 64], vec![1f32; rows * 64]).unwrap();
    for (weights, data) in [("w.safetensors", "x.npz"), ("w.npz", "x.npy")] {
        sandbox.save(weights, &[("w", ones(64))]);
        sandbox.save(data, &[("x", ones(99))]);
        let line = format!("inspect p.mlir --input {weights} --input {data} --quantise int8");
        let report = sandbox.succeeds(&line);
        let held: Vec<_> = report.lines().filter(|line| line.contains("held as")).collect();
        assert!(held.len() == 1 && held[0].contains("arg0"), "{report}");
    }
}
