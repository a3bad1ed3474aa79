// Indices known only at run time, in range and out of it.

func.func @slices_clamp() {
  %x = stablehlo.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %far = stablehlo.constant dense<18446744073709551615> : tensor<ui64>
  %s = stablehlo.dynamic_slice %x, %far, sizes = [2] : (tensor<4xi32>, tensor<ui64>) -> tensor<2xi32>
  // expect %s = dense<[3, 4]> : tensor<2xi32>
  %before = stablehlo.constant dense<-7> : tensor<i8>
  %u = stablehlo.dynamic_update_slice %x, %s, %before : (tensor<4xi32>, tensor<2xi32>, tensor<i8>) -> tensor<4xi32>
  // expect %u = dense<[3, 4, 3, 4]> : tensor<4xi32>
  return
}

func.func @gather_clamps() {
  %x = stablehlo.constant dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>
  %i = stablehlo.constant dense<[1, -1, 9223372036854775807]> : tensor<3xi64>
  %g = "stablehlo.gather"(%x, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}> : (tensor<3x2xi32>, tensor<3xi64>) -> tensor<2x3xi32>
  // expect %g = dense<[[3, 1, 5], [4, 2, 6]]> : tensor<2x3xi32>
  %b = "stablehlo.gather"(%x, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1>}> : (tensor<3x2xi32>, tensor<3xi64>) -> tensor<3xi32>
  // expect %b = dense<[2, 3, 6]> : tensor<3xi32>
  return
}

func.func @scatter_skips_a_window_that_overhangs() {
  %x = stablehlo.constant dense<0> : tensor<4xi32>
  %i = stablehlo.constant dense<[-1, 0, 3, 50]> : tensor<4xi32>
  %u = stablehlo.constant dense<[[1, 2], [30, 40], [500, 600], [7, 7]]> : tensor<4x2xi32>
  %s = "stablehlo.scatter"(%x, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %pq = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %pq : tensor<i32>
  }) : (tensor<4xi32>, tensor<4xi32>, tensor<4x2xi32>) -> tensor<4xi32>
  // expect %s = dense<[30, 40, 0, 0]> : tensor<4xi32>
  return
}
