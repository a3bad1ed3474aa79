// Adds a multiple of its input to a total among its weights, and returns the total as it was.
// The input has the name of that weight.
func.func @main(%scale: tensor<i32> loc("weights['scale']"), %total: tensor<i32> loc("weights['total']"),
    %x: tensor<i32> loc("total"))
    -> (tensor<i32> {jax.result_info = "result"}, tensor<i32> {jax.result_info = "updated.weights['total']"}) {
  %term = stablehlo.multiply %scale, %x : tensor<i32>
  %sum = stablehlo.add %total, %term : tensor<i32>
  return %total, %sum : tensor<i32>, tensor<i32>
}
