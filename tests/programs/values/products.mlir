// Matrix products and convolution.

func.func @dots() {
  %a = stablehlo.constant dense<[[100, 100], [1, -2]]> : tensor<2x2xi8>
  %wide = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (tensor<2x2xi8>, tensor<2x2xi8>) -> tensor<2x2xi32>
  // expect %wide = dense<[[10100, 9800], [98, 104]]> : tensor<2x2xi32>
  %b = stablehlo.constant dense<[[0.5, 0.25], [1.0, 1.0]]> : tensor<2x2xf32>
  %mixed = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [1] x [1] : (tensor<2x2xi8>, tensor<2x2xf32>) -> tensor<2xf32>
  // expect %mixed = dense<[75.0, -1.0]> : tensor<2xf32>
  return
}

func.func @bf16_accumulates_wider() {
  %ones = stablehlo.constant dense<1.0> : tensor<1024xbf16>
  %d = stablehlo.dot %ones, %ones : (tensor<1024xbf16>, tensor<1024xbf16>) -> tensor<bf16>
  // expect %d = dense<1024.0> : tensor<bf16>
  return
}

func.func @ragged() {
  %rows = stablehlo.constant dense<[[1], [2], [3]]> : tensor<3x1xi32>
  %weights = stablehlo.constant dense<[[[10]], [[100]]]> : tensor<2x1x1xi32>
  %sizes = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %r = "chlo.ragged_dot"(%rows, %weights, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>} : (tensor<3x1xi32>, tensor<2x1x1xi32>, tensor<2xi32>) -> tensor<3x1xi32>
  // expect %r = dense<[[10], [200], [300]]> : tensor<3x1xi32>
  return
}

func.func @convolutions() {
  %x = stablehlo.constant dense<[[[1, 2, 3], [4, 5, 6]]]> : tensor<1x2x3xi32>
  %k = stablehlo.constant dense<[[[1, 10]], [[1, -1]]]> : tensor<2x1x2xi32>
  %grouped = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {stride = [2], pad = [[1, 0]], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (tensor<1x2x3xi32>, tensor<2x1x2xi32>) -> tensor<1x2x2xi32>
  // expect %grouped = dense<[[[1, 23], [4, 1]]]> : tensor<1x2x2xi32>
  %batched = stablehlo.convolution(%x, %k) dim_numbers = [f, b, 0]x[o, i, 0]->[0, b, f], window = {} {batch_group_count = 2 : i64, feature_group_count = 1 : i64} : (tensor<1x2x3xi32>, tensor<2x1x2xi32>) -> tensor<2x1x2xi32>
  // expect %batched = dense<[[[21, -1]], [[32, -1]]]> : tensor<2x1x2xi32>
  return
}

// The second row is empty, and the last entry is padding.
func.func @compressed_rows() {
  %entries = stablehlo.constant dense<[1.0, 2.0, 3.0, 0x7FC00000]> : tensor<4xf32>
  %starts = stablehlo.constant dense<[0, 2, 2, 3]> : tensor<4xi32>
  %columns = stablehlo.constant dense<[0, 1, 1, 2]> : tensor<4xi32>
  %matrix = stablehlo.constant dense<[[1.0, 10.0], [100.0, 1000.0]]> : tensor<2x2xf32>
  %m = stablehlo.custom_call @cpu_csr_sparse_dense_ffi(%entries, %starts, %columns, %matrix) : (tensor<4xf32>, tensor<4xi32>, tensor<4xi32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  // expect %m = dense<[[201.0, 2010.0], [0.0, 0.0], [300.0, 3000.0]]> : tensor<3x2xf32>
  %vector = stablehlo.constant dense<[1.0, 10.0]> : tensor<2xf32>
  %v = stablehlo.custom_call @cpu_csr_sparse_dense_ffi(%entries, %starts, %columns, %vector) : (tensor<4xf32>, tensor<4xi32>, tensor<4xi32>, tensor<2xf32>) -> tensor<3xf32>
  // expect %v = dense<[21.0, 0.0, 30.0]> : tensor<3xf32>
  return
}
