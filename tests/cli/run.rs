//! What `run` writes: results, outfeed and errors.

use half::bf16;
use hlostream::Literal;
use num_complex::Complex32;

use crate::programs::{COUNT, count_to, identity};
use crate::sandbox::Sandbox;

const SUM_OVER_REPLICAS: &str = r#"
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
    %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xi32>) -> tensor<2xi32>
    return %sum, %x : tensor<2xi32>, tensor<2xi32>
  }
}"#;

/// Receives a scalar, then two at once, and returns all three.
const RECEIVE: &str = r#"
func.func @main() -> (tensor<i32>, tensor<i64>, tensor<i32>) {
  %t = stablehlo.after_all : !stablehlo.token
  %a:2 = "stablehlo.infeed"(%t) : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
  %b:3 = "stablehlo.infeed"(%a#1)
      : (!stablehlo.token) -> (tensor<i64>, tensor<i32>, !stablehlo.token)
  return %a#0, %b#0, %b#1 : tensor<i32>, tensor<i64>, tensor<i32>
}"#;

fn counted(count: i64) -> String {
    let line = |i| {
        let tensor = format!(r#"{{"dtype":"i64","shape":[],"data":[{i}]}}"#);
        format!("{{\"device\":0,\"consumer\":3,\"tensors\":[{tensor}]}}\n")
    };
    (0..count).map(line).collect()
}

#[test]
fn outfeed_precedes_the_results_on_standard_output() {
    let printed = count_to(3).succeeds("run p.mlir --input n.npy");
    assert_eq!(printed, counted(3) + "out0: tensor<i64> 3\n");
}

#[test]
fn outfeed_and_results_go_to_their_files() {
    let sandbox = count_to(5000);
    for output in ["o.npz", "o.safetensors"] {
        let line = format!("run p.mlir --input n.npy --outfeed o.jsonl --output {output}");
        assert_eq!(sandbox.succeeds(&line), "");
        assert_eq!(sandbox.text("o.jsonl"), counted(5000));
        assert_eq!(sandbox.load(output, "out0"), Literal::from(5000i64));
    }
}

#[test]
fn outfeed_spells_each_kind_of_number_as_documented() {
    for (tensor, data) in [
        (Literal::from(vec![true, false]), "1,0"),
        (vec![u64::MAX, 0].into(), "18446744073709551615,0"),
        (vec![0.1f32, f32::NAN].into(), r#"0.1,"nan""#),
        (vec![f64::INFINITY, f64::NEG_INFINITY].into(), r#""inf","-inf""#),
        (vec![bf16::from_f32(-1.5); 2].into(), "-1.5,-1.5"),
        (vec![Complex32::new(1.0, f32::NAN); 2].into(), r#"[1.0,"nan"],[1.0,"nan"]"#),
    ] {
        let shape = tensor.shape().clone();
        let dtype = tensor.shape().element_type();
        let sandbox = Sandbox::new(&format!(
            "func.func @main(%x: {shape}) {{
               stablehlo.custom_call @hlostream.outfeed(%x) {{has_side_effect = true,
                   mhlo.backend_config = {{consumer = 0 : i32}}}} : ({shape}) -> ()
               return
             }}"
        ));
        sandbox.save("x.npy", &[("", tensor)]);
        let expected = format!(r#"[{{"dtype":"{dtype}","shape":[2],"data":[{data}]}}]"#);
        let printed = sandbox.succeeds("run p.mlir --input x.npy");
        assert!(printed.contains(&expected), "{printed}");
    }
}

#[test]
fn a_long_result_is_printed_in_short() {
    let sandbox = Sandbox::new(&identity("tensor<1000xi32>"));
    sandbox.save("x.npy", &[("", Vec::from_iter(0..1000).into())]);
    let printed = sandbox.succeeds("run p.mlir --input x.npy");
    assert_eq!(printed, "out0: tensor<1000xi32> [0, 1, 2, 3, 4, 5, 6, 7, ...]\n");
}

#[test]
fn entry_chooses_the_function() {
    let sandbox = Sandbox::new(
        "func.func @other() -> tensor<i32> {
           %x = stablehlo.constant dense<7> : tensor<i32>
           return %x : tensor<i32>
         }",
    );
    assert_eq!(sandbox.succeeds("run p.mlir --entry other"), "out0: tensor<i32> 7\n");
    sandbox.refuses("run p.mlir --entry absent", &["absent"]);
}

#[test]
fn replicas_take_and_give_one_slice_each() {
    let sandbox = Sandbox::new(SUM_OVER_REPLICAS);
    let x = Literal::new([2, 2], vec![1, 2, 10, 20]).unwrap();
    sandbox.save("x.npy", &[("", x.clone())]);
    sandbox.succeeds("run p.mlir --devices 2 --input x.npy --output o.npz");
    assert_eq!(sandbox.load("o.npz", "out0"), Literal::new([2, 2], vec![11, 22, 11, 22]).unwrap());
    assert_eq!(sandbox.load("o.npz", "out1"), x);

    sandbox.refuses("run p.mlir --devices 1 --input x.npy", &["2", "device"]);
    sandbox.save("x.npy", &[("", Literal::new([3, 2], vec![0; 6]).unwrap())]);
    let words = ["tensor<3x2xi32>", "2 replicas"];
    sandbox.refuses("run p.mlir --devices 2 --input x.npy", &words);
}

#[test]
fn infeed_goes_in_the_order_of_its_keys() {
    let sandbox = Sandbox::new(RECEIVE);
    let line = "run p.mlir --infeed in.npz";
    sandbox.save("in.npz", &[("2", 30.into()), ("0", 10.into()), ("1", 20i64.into())]);
    let expected = "out0: tensor<i32> 10\nout1: tensor<i64> 20\nout2: tensor<i32> 30\n";
    assert_eq!(sandbox.succeeds(line), expected);

    sandbox.save("in.npz", &[("0", 10.into())]);
    sandbox.refuses(line, &["infeed"]);
    sandbox.save("in.npz", &[("0", 10.into()), ("2", 30.into())]);
    sandbox.refuses(line, &["in.npz", "\"1\""]);
    sandbox.save("in.npz", &[("0", 1.5f32.into())]);
    sandbox.refuses(line, &["tensor<f32>", "tensor<i32>"]);
    sandbox.refuses("run p.mlir", &["--infeed"]);
}

#[test]
fn bad_options_and_programs_are_refused_before_anything_is_written() {
    let sandbox = count_to(1);
    let refuses = |options: &str, words: &[&str]| {
        sandbox.refuses(&format!("run p.mlir --input n.npy --outfeed o.jsonl {options}"), words);
    };
    refuses("--output o.csv", &["o.csv", ".npz"]);
    refuses("--output absent/o.npz", &["absent"]);
    refuses("--output /proc/o.npz", &["/proc/o.npz", "folder"]);
    refuses("--backend tpu", &["tpu"]);
    refuses("--devices 0", &["devices"]);
    refuses("--config absent.toml", &["absent.toml"]);
    sandbox.write("c.toml", "thraeds = 1");
    refuses("--config c.toml", &["c.toml", "thraeds"]);
    sandbox.refuses("run absent.mlir --output o.npz", &["absent.mlir"]);
    sandbox.write("p.mlir", COUNT.replace("stablehlo.add", "stablehlo.frobnicate"));
    refuses("--output o.npz", &["p.mlir:12:", "frobnicate"]);
}

#[test]
fn outfeed_and_traces_never_overwrite_the_other_files() {
    let sandbox = count_to(3);
    for clash in [
        "--outfeed ./n.npy",
        "--trace p.mlir",
        "--outfeed o.npz --output o.npz",
        "--outfeed x --trace x",
    ] {
        sandbox.refuses(&format!("run p.mlir --input n.npy {clash}"), &["already uses"]);
    }
    sandbox.succeeds("run p.mlir --input n.npy --outfeed /dev/null --trace /dev/null");
}

#[test]
fn every_unknown_custom_call_is_named_with_its_place() {
    let sandbox = Sandbox::new(
        "func.func @main() -> tensor<f32> {
      %a = stablehlo.custom_call @first() : () -> tensor<f32>
      %b = stablehlo.custom_call @second(%a) : (tensor<f32>) -> tensor<f32>
      return %b : tensor<f32>
    }",
    );
    sandbox.refuses("run p.mlir", &["p.mlir:2:", "@first", "p.mlir:3:", "@second", "not built in"]);
}
