// The ops of other dialects with which torch-mlir computes sizes.

func.func @shapes_broadcast_under_constraints() {
  %x = stablehlo.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  %dynamic = tensor.cast %x : tensor<2x1xf32> to tensor<?x1xf32>
  %own = shape.shape_of %dynamic : tensor<?x1xf32> -> tensor<2xindex>
  %other = shape.const_shape [3] : tensor<1xindex>
  %fits = shape.cstr_broadcastable %own, %other : tensor<2xindex>, tensor<1xindex>
  %same = shape.cstr_eq %own, %own : tensor<2xindex>, tensor<2xindex>
  %given = shape.const_witness true
  %all = shape.assuming_all %fits, %same, %given
  %y = shape.assuming %all -> (tensor<?x3xf32>) {
    %both = shape.broadcast %own, %other : tensor<2xindex>, tensor<1xindex> -> tensor<2xindex>
    %wide = stablehlo.dynamic_broadcast_in_dim %dynamic, %both, dims = [0, 1] : (tensor<?x1xf32>, tensor<2xindex>) -> tensor<?x3xf32>
    shape.assuming_yield %wide : tensor<?x3xf32>
  }
  // expect %y = dense<[[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]> : tensor<2x3xf32>
  %sizes = shape.shape_of %y : tensor<?x3xf32> -> tensor<2xindex>
  %count = shape.num_elements %sizes : tensor<2xindex> -> index
  %flat_shape = tensor.from_elements %count : tensor<1xindex>
  %flat = stablehlo.dynamic_reshape %y, %flat_shape : (tensor<?x3xf32>, tensor<1xindex>) -> tensor<?xf32>
  // expect %flat = dense<[1.0, 1.0, 1.0, 2.0, 2.0, 2.0]> : tensor<6xf32>
  return
}

func.func @arithmetic_on_sizes() {
  %x = stablehlo.constant dense<0.0> : tensor<7x3xf32>
  %c0 = arith.constant 0 : index
  %minus_two = arith.constant -2 : i64
  %true = arith.constant true
  %rows = tensor.dim %x, %c0 : tensor<7x3xf32>
  %seven = arith.index_cast %rows : index to i64
  %product = arith.muli %seven, %minus_two overflow<nsw> : i64
  %floor = arith.floordivsi %seven, %minus_two : i64
  %ceiling = arith.ceildivsi %seven, %minus_two : i64
  %unsigned = arith.divui %seven, %minus_two : i64
  %less = arith.cmpi slt, %minus_two, %seven : i64
  %below = "arith.cmpi"(%minus_two, %seven) <{predicate = 6 : i64}> : (i64, i64) -> i1
  cf.assert %less, "sizes are in order"
  %witness = shape.cstr_require %true, "it holds"
  %chosen = arith.select %below, %minus_two, %seven : i64
  %one = arith.extui %less : i1 to i64
  %minus_one = arith.extsi %less : i1 to i64
  %all = tensor.from_elements %product, %floor, %ceiling, %unsigned, %chosen, %one, %minus_one : tensor<7xi64>
  // expect %all = dense<[-14, -4, -3, 0, 7, 1, -1]> : tensor<7xi64>
  %first = tensor.extract %all[%c0] : tensor<7xi64>
  %float = arith.sitofp %first : i64 to f64
  %half = arith.constant 5.000000e-01 : f64
  %infinity = arith.constant 0x7FF0000000000000 : f64
  %scaled = arith.mulf %float, %half : f64
  %floats = tensor.from_elements %scaled, %infinity : tensor<2xf64>
  // expect %floats = dense<[-7.0, 0x7FF0000000000000]> : tensor<2xf64>
  return
}
