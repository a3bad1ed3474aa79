//! What a host function learns of its custom call.

use std::collections::BTreeMap;
use std::sync::mpsc;

use hlostream::CallAttribute::{Bytes, Dictionary, Float, Integer, List, Tensor, Text};
use hlostream::{HostFunction, Program};

use crate::support::{Outcome, client, fails};

const THREE_CALLS: &str = r#"
func.func @main() {
  stablehlo.custom_call @note() {has_side_effect = true, mhlo.backend_config = {
    call_target_name = "other", limit = 0x7F800000 : f32, raw = "\FF", scale = 0.1 : f32,
    nested = {on = true}, sizes = array<i64: 2, -1>, table = dense<3> : tensor<2xi16>
  }} : () -> ()
  stablehlo.custom_call @note() {has_side_effect = true, backend_config = "opaque"} : () -> ()
  stablehlo.custom_call @note() {has_side_effect = true, backend_config = ""} : () -> ()
  return
}"#;

#[tokio::test]
async fn each_call_brings_its_own_attributes() -> Outcome {
    let first = [
        ("call_target_name", Text("other".into())),
        ("limit", Float(f64::INFINITY)),
        ("nested", Dictionary([("on".into(), Integer(1))].into())),
        ("raw", Bytes(vec![0xff])),
        ("scale", Float(0.1f32.into())),
        ("sizes", List(vec![Integer(2), Integer(-1)])),
        ("table", Tensor(vec![3i16; 2].into())),
    ];
    let expected = [
        BTreeMap::from(first.map(|(name, value)| (name.to_owned(), value))),
        [("backend_config".to_owned(), Text("opaque".into()))].into(),
        BTreeMap::new(),
    ];

    let client = client(1);
    let program = client.compile(Program::text(THREE_CALLS)).await?;
    let printed = client.compile(Program::text(program.modules()?.remove(0))).await?;
    for program in [program, printed] {
        let (sender, seen) = mpsc::channel();
        let note = HostFunction::new(move |call| {
            sender.send((*call.attributes).clone()).unwrap();
            async { Ok(Vec::new()) }
        });
        program.with_function("note", note).call().await?;
        assert_eq!(Vec::from_iter(seen.try_iter()), expected);
    }
    Ok(())
}

#[tokio::test]
async fn attributes_are_not_written_out_without_bound() {
    let huge = THREE_CALLS.replace("tensor<2xi16>", "tensor<1000000000000xi16>");
    fails(client(1).compile(Program::text(huge)).await, &["3:3", "@note", "expand past"]);
}
