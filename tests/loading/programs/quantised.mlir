// A layer whose weights have a scale for each output, and whose input and result have one each.
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %w = stablehlo.constant() {value = dense<[[4, 1], [-8, 0], [2, 3]]> : tensor<3x2xi8>} : () -> tensor<3x2x!quant.uniform<i8<-127:127>:f32:1, {0.25, 2.0}>>
  %q = stablehlo.uniform_quantize %x : (tensor<2x3xf32>) -> tensor<2x3x!quant.uniform<u8:f32, 0.5:128>>
  %y = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0] : (tensor<2x3x!quant.uniform<u8:f32, 0.5:128>>, tensor<3x2x!quant.uniform<i8<-127:127>:f32:1, {0.25, 2.0}>>) -> tensor<2x2x!quant.uniform<i8<-100:100>:f32, 0.125:-4>>
  %z = stablehlo.uniform_dequantize %y : (tensor<2x2x!quant.uniform<i8<-100:100>:f32, 0.125:-4>>) -> tensor<2x2xf32>
  return %z : tensor<2x2xf32>
}
