// Reductions, windows and sorting.

func.func @sums() {
  %x = stablehlo.constant dense<[[100, 100], [1, 2]]> : tensor<2x2xi8>
  %zero = stablehlo.constant dense<0> : tensor<i8>
  %s = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x2xi8>, tensor<i8>) -> tensor<2xi8>
  // expect %s = dense<[-56, 3]> : tensor<2xi8>
  %wide = "stablehlo.reduce"(%x, %zero) <{dimensions = array<i64: 1, 0>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %pq = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %pq : tensor<i32>
  }) : (tensor<2x2xi8>, tensor<i8>) -> tensor<i32>
  // expect %wide = dense<203> : tensor<i32>
  %none = stablehlo.constant dense<> : tensor<0x2xi8>
  %empty = stablehlo.reduce(%none init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<0x2xi8>, tensor<i8>) -> tensor<2xi8>
  // expect %empty = dense<0> : tensor<2xi8>
  return
}

func.func @argmax_with_a_captured_constant() {
  %x = stablehlo.constant dense<[1.0, 7.0, 3.0]> : tensor<3xf32>
  %i = stablehlo.iota dim = 0 : tensor<3xi32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %ten = stablehlo.constant dense<10> : tensor<i32>
  %r:2 = stablehlo.reduce(%x init: %least), (%i init: %ten) across dimensions = [0] : (tensor<3xf32>, tensor<3xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
   reducer(%a: tensor<f32>, %b: tensor<f32>) (%j: tensor<i32>, %k: tensor<i32>) {
    %keep = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %value = stablehlo.maximum %a, %b : tensor<f32>
    %chosen = stablehlo.select %keep, %j, %k : tensor<i1>, tensor<i32>
    %index = stablehlo.minimum %chosen, %ten : tensor<i32>
    stablehlo.return %value, %index : tensor<f32>, tensor<i32>
  }
  // expect %r#0 = dense<7.0> : tensor<f32>
  // expect %r#1 = dense<1> : tensor<i32>
  return
}

func.func @windows() {
  %x = stablehlo.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %up = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 4>, padding = dense<[[3, 0]]> : tensor<1x2xi64>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %pq = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %pq : tensor<i32>
  }) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  // expect %up = dense<[1, 3, 6, 10]> : tensor<4xi32>
  %down = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 4>, padding = dense<[[0, 3]]> : tensor<1x2xi64>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %pq = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %pq : tensor<i32>
  }) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  // expect %down = dense<[10, 9, 7, 4]> : tensor<4xi32>
  %holes = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 2>, base_dilations = array<i64: 2>, window_dilations = array<i64: 3>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %pq = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %pq : tensor<i32>
  }) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  // expect %holes = dense<[1, 3, 2, 4]> : tensor<4xi32>
  %vast = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 3000000000001>, base_dilations = array<i64: 1000000000000>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %pq = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %pq : tensor<i32>
  }) : (tensor<4xi32>, tensor<i32>) -> tensor<1xi32>
  // expect %vast = dense<10> : tensor<1xi32>
  return
}

func.func @select_and_scatter() {
  %x = stablehlo.constant dense<[1, 5, 2, 2]> : tensor<4xi32>
  %source = stablehlo.constant dense<[10, 20, 40]> : tensor<3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %s = "stablehlo.select_and_scatter"(%x, %source, %zero) <{window_dimensions = array<i64: 2>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %pq = stablehlo.compare GE, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %pq : tensor<i1>
  }, {
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %sum = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) : (tensor<4xi32>, tensor<3xi32>, tensor<i32>) -> tensor<4xi32>
  // expect %s = dense<[0, 30, 40, 0]> : tensor<4xi32>
  return
}

func.func @sort_is_stable() {
  %keys = stablehlo.constant dense<[2, 1, 2, 0, 1]> : tensor<5xi32>
  %i = stablehlo.iota dim = 0 : tensor<5xi32>
  %s:2 = "stablehlo.sort"(%keys, %i) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %j: tensor<i32>, %k: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<5xi32>, tensor<5xi32>) -> (tensor<5xi32>, tensor<5xi32>)
  // expect %s#1 = dense<[3, 1, 4, 0, 2]> : tensor<5xi32>
  %top, %at = chlo.top_k(%keys, k = 3) : tensor<5xi32> -> (tensor<3xi32>, tensor<3xi32>)
  // expect %top = dense<[2, 2, 1]> : tensor<3xi32>
  // expect %at = dense<[0, 2, 1]> : tensor<3xi32>
  return
}

func.func @batch_norm() {
  %x = stablehlo.constant dense<[[1.0], [5.0]]> : tensor<2x1xf32>
  %scale = stablehlo.constant dense<3.0> : tensor<1xf32>
  %offset = stablehlo.constant dense<1.0> : tensor<1xf32>
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) <{epsilon = 12.0 : f32, feature_index = 1 : i64}> : (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>) -> (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>)
  // expect %y ~ dense<[[-0.5], [2.5]]> : tensor<2x1xf32>
  // expect %variance ~ dense<4.0> : tensor<1xf32>
  %up = stablehlo.constant dense<[[2.0], [0.0]]> : tensor<2x1xf32>
  %g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %up) <{epsilon = 12.0 : f32, feature_index = 1 : i64}> : (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<2x1xf32>) -> (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>)
  // expect %g#0 ~ dense<[[0.5625], [-0.5625]]> : tensor<2x1xf32>
  // expect %g#1 ~ dense<-1.0> : tensor<1xf32>
  // expect %g#2 ~ dense<2.0> : tensor<1xf32>
  return
}

func.func @top_k_as_a_custom_call() {
  %x = stablehlo.constant dense<[[1.0, 5.0, 3.0, 5.0]]> : tensor<1x4xf32>
  %best:2 = stablehlo.custom_call @TopK(%x) : (tensor<1x4xf32>) -> (tensor<1x3xf32>, tensor<1x3xi32>)
  // expect %best#0 = dense<[[5.0, 5.0, 3.0]]> : tensor<1x3xf32>
  // expect %best#1 = dense<[[1, 3, 2]]> : tensor<1x3xi32>
  return
}
