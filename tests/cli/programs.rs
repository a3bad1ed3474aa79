//! Programs that several tests run.

use crate::sandbox::Sandbox;

/// `x - bias`, with the argument names that JAX records.
pub const SUBTRACT: &str = r#"
func.func @main(%x: tensor<2xf32> loc("x"), %b: tensor<2xf32> loc("params['dense']['bias']"))
    -> tensor<2xf32> {
  %y = stablehlo.subtract %x, %b : tensor<2xf32>
  return %y : tensor<2xf32>
}"#;

/// Sends 0, 1, ... to consumer 3 until it reaches `count`, which it returns.
pub const COUNT: &str = r#"
func.func @main(%count: tensor<i64> loc("count")) -> tensor<i64> {
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %end = stablehlo.while(%i = %zero) : tensor<i64>
  cond {
    %more = stablehlo.compare LT, %i, %count : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    stablehlo.custom_call @hlostream.outfeed(%i)
        {has_side_effect = true, mhlo.backend_config = {consumer = 3 : i32}} : (tensor<i64>) -> ()
    %one = stablehlo.constant dense<1> : tensor<i64>
    %next = stablehlo.add %i, %one : tensor<i64>
    stablehlo.return %next : tensor<i64>
  }
  return %end : tensor<i64>
}"#;

/// [`COUNT`], with its argument in `n.npy`.
pub fn count_to(count: i64) -> Sandbox {
    let sandbox = Sandbox::new(COUNT);
    sandbox.save("n.npy", &[("", count.into())]);
    sandbox
}

/// Returns its one argument, of type `tensor`.
pub fn identity(tensor: &str) -> String {
    format!("func.func @main(%x: {tensor}) -> {tensor} {{\n  return %x : {tensor}\n}}")
}

/// `(state, batch) -> (state, batch)`, which adds the batch to the weight and counts the step.
pub const STEP: &str = r#"
func.func @main(%step: tensor<i32> loc("state.step"), %w: tensor<i32> loc("state.params['w']"),
                %batch: tensor<i32> loc("batch"))
    -> (tensor<i32> {jax.result_info = "result[0].params['w']"},
        tensor<i32> {jax.result_info = "result[0].step"},
        tensor<i32> {jax.result_info = "result[1]"}) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %next = stablehlo.add %step, %one : tensor<i32>
  %sum = stablehlo.add %w, %batch : tensor<i32>
  return %sum, %next, %batch : tensor<i32>, tensor<i32>, tensor<i32>
}"#;
