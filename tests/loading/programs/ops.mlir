// An op of each kind whose attributes an artifact stores in its own way, valid at StableHLO 0.9.0.
module @ops attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: tensor<2x4xf32> {tf.aliasing_output = 0 : i32} loc("x"),
                  %n: tensor<i32> loc("state['n']"), %rows: tensor<?xf32>)
      -> (tensor<2x4xf32> {jax.result_info = "result['y']"}, tensor<i32>) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %bits = stablehlo.constant dense<[true, false, false, true, true, false, true, false, true]> : tensor<9xi1>
    %first_bit = stablehlo.constant dense<[true, false, false]> : tensor<3xi1>
    %all_bits = stablehlo.constant dense<true> : tensor<20xi1>
    %no_bits = stablehlo.constant dense<false> : tensor<5xi1>
    %nibbles = stablehlo.constant dense<[-8, -1, 7]> : tensor<3xi4>
    %halves = stablehlo.constant dense<[1.5, -2.0]> : tensor<2xbf16>
    %tiny = stablehlo.constant dense<[0.5, -3.0]> : tensor<2xf8E4M3FN>
    %complex = stablehlo.constant dense<(1.0, -2.0)> : tensor<4xcomplex<f32>>
    %empty = stablehlo.constant dense<> : tensor<0x3xui16>
    %resource = stablehlo.constant dense_resource<pair> : tensor<2xf32>

    %iota = stablehlo.iota dim = 1 : tensor<2x4xi32>
    %flipped = stablehlo.reverse %x, dims = [1] : tensor<2x4xf32>
    %turned = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x4xf32>) -> tensor<4x2xf32>
    %sliced = stablehlo.slice %x [0:1, 1:4:2] : (tensor<2x4xf32>) -> tensor<1x2xf32>
    %padded = stablehlo.pad %x, %zero, low = [1, -1], high = [0, 2], interior = [0, 1] : (tensor<2x4xf32>, tensor<f32>) -> tensor<3x8xf32>
    %joined = stablehlo.concatenate %x, %flipped, dim = 1 : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
    %spread = stablehlo.broadcast_in_dim %resource, dims = [0] : (tensor<2xf32>) -> tensor<2x4xf32>
    %window = stablehlo.dynamic_slice %x, %n, %n, sizes = [1, 3] : (tensor<2x4xf32>, tensor<i32>, tensor<i32>) -> tensor<1x3xf32>
    %length = stablehlo.get_dimension_size %rows, dim = 0 : (tensor<?xf32>) -> tensor<i32>
    %less = stablehlo.compare LT, %x, %flipped, TOTALORDER : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xi1>
    %coarse = stablehlo.reduce_precision %x, format = e5m3 : tensor<2x4xf32>
    %grown = stablehlo.exponential %x : tensor<2x4xf32>
    %spectrum = stablehlo.fft %x, type = RFFT, length = [4] : (tensor<2x4xf32>) -> tensor<2x3xcomplex<f32>>
    %square = stablehlo.dot_general %x, %turned, contracting_dims = [1] x [0] : (tensor<2x4xf32>, tensor<4x2xf32>) -> tensor<2x2xf32>
    %factor = stablehlo.cholesky %square, lower = true : tensor<2x2xf32>
    %solved = "stablehlo.triangular_solve"(%factor, %x) {left_side = true, lower = false, unit_diagonal = true, transpose_a = #stablehlo<transpose ADJOINT>} : (tensor<2x2xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
    %normal = "stablehlo.batch_norm_inference"(%x, %resource, %resource, %resource, %resource) {epsilon = 1.0e-3 : f32, feature_index = 0 : i64} : (tensor<2x4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x4xf32>
    %seed = stablehlo.constant dense<[1, 18446744073709551615]> : tensor<2xui64>
    %next, %random = stablehlo.rng_bit_generator %seed, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui32>)

    %image = stablehlo.reshape %joined : (tensor<2x8xf32>) -> tensor<1x2x8xf32>
    %kernel = stablehlo.reshape %x : (tensor<2x4xf32>) -> tensor<2x2x2xf32>
    %convolved = stablehlo.convolution(%image, %kernel) dim_numbers = [b, f, 0]x[o, 0, i]->[f, b, 0], window = {stride = [3], pad = [[1, 2]], rhs_dilate = [2], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x8xf32>, tensor<2x2x2xf32>) -> tensor<2x1x3xf32>

    %places = stablehlo.constant dense<[[1], [0], [1]]> : tensor<3x1xi32>
    %gathered = "stablehlo.gather"(%x, %places) {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>} : (tensor<2x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
    %scattered = "stablehlo.scatter"(%x, %places, %gathered) ({
    ^bb0(%old: tensor<f32>, %new: tensor<f32>):
      %difference = stablehlo.subtract %new, %old : tensor<f32>
      stablehlo.return %difference : tensor<f32>
    }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<2x4xf32>, tensor<3x1xi32>, tensor<3x4xf32>) -> tensor<2x4xf32>
    %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
    %pooled = "stablehlo.reduce_window"(%x, %zero) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %larger = stablehlo.maximum %a, %b : tensor<f32>
      stablehlo.return %larger : tensor<f32>
    }) {window_dimensions = array<i64: 1, 2>, window_strides = array<i64: 1, 3>, window_dilations = array<i64: 1, 2>, padding = dense<[[0, 0], [2, 0]]> : tensor<2x2xi64>} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x2xf32>
    %sorted = "stablehlo.sort"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %greater = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %greater : tensor<i1>
    }) {dimension = -1 : i64} : (tensor<2x4xf32>) -> tensor<2x4xf32>

    %pair = stablehlo.tuple %x, %n : tuple<tensor<2x4xf32>, tensor<i32>>
    %second = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<2x4xf32>, tensor<i32>>) -> tensor<i32>
    %end:2 = stablehlo.while(%i = %second, %y = %x) : tensor<i32>, tensor<2x4xf32>
    cond {
      %more = stablehlo.compare LT, %i, %length : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %chosen = "stablehlo.case"(%i) ({
        stablehlo.return %y : tensor<2x4xf32>
      }, {
        %mixed = func.call @mix(%y, %spread) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
        stablehlo.return %mixed : tensor<2x4xf32>
      }) : (tensor<i32>) -> tensor<2x4xf32>
      %later = stablehlo.add %i, %length : tensor<i32>
      stablehlo.return %later, %chosen : tensor<i32>, tensor<2x4xf32>
    }

    %everyone = "stablehlo.all_gather"(%x) {all_gather_dim = 1 : i64, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<2x4xf32>) -> tensor<2x8xf32>
    %dealt = "stablehlo.all_to_all"(%x) {split_dimension = 1 : i64, concat_dimension = 0 : i64, split_count = 2 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2x4xf32>) -> tensor<4x2xf32>
    %passed = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2x4xf32>) -> tensor<2x4xf32>

    %token = stablehlo.after_all : !stablehlo.token
    %out = "stablehlo.outfeed"(%n, %token) {outfeed_config = "3"} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    %sent = "stablehlo.send"(%n, %out) {channel_handle = #stablehlo.channel_handle<handle = 0, type = 2>, is_host_transfer = true} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    %answer = stablehlo.custom_call @ask(%n) {mhlo.backend_config = {
      count = -3 : i32, flag = true, raw = "\FF\00", scale = 0.1 : f32, small = -2 : i8,
      table = dense<[1, 2]> : tensor<2xi16>, words = ["a", "b"]
    }} : (tensor<i32>) -> tensor<i32>
    return %end#1, %answer : tensor<2x4xf32>, tensor<i32>
  }

  func.func private @mix(%a: tensor<2x4xf32>, %b: tensor<2x4xf32>) -> tensor<2x4xf32> {
    %product = stablehlo.multiply %b, %a : tensor<2x4xf32>
    %sum = stablehlo.add %a, %product : tensor<2x4xf32>
    return %sum : tensor<2x4xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      pair: "0x100000000000803F00000040"
    }
  }
#-}
