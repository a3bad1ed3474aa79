// Sums and products that would stall, drift or overflow if they were rounded at every step.

func.func @sums_and_products() {
  %ones = stablehlo.constant dense<1.0> : tensor<2048xbf16>
  %zero = stablehlo.constant dense<0.0> : tensor<bf16>
  %sum = stablehlo.reduce(%ones init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2048xbf16>, tensor<bf16>) -> tensor<bf16>
  // expect %sum = dense<2048.0> : tensor<bf16>
  %factors = stablehlo.constant dense<[1024.0, 1024.0, 0.0009765625]> : tensor<3xf16>
  %one = stablehlo.constant dense<1.0> : tensor<f16>
  %product = stablehlo.reduce(%factors init: %one) applies stablehlo.multiply across dimensions = [0] : (tensor<3xf16>, tensor<f16>) -> tensor<f16>
  // expect %product = dense<1024.0> : tensor<f16>
  %steps = stablehlo.constant dense<(0.1, 0.3)> : tensor<5000xcomplex<f32>>
  %origin = stablehlo.constant dense<(0.0, 0.0)> : tensor<complex<f32>>
  %walk = stablehlo.reduce(%steps init: %origin) applies stablehlo.add across dimensions = [0] : (tensor<5000xcomplex<f32>>, tensor<complex<f32>>) -> tensor<complex<f32>>
  // expect %walk ~ dense<(500.0, 1500.0)> : tensor<complex<f32>>
  return
}

func.func @windows() {
  %ones = stablehlo.constant dense<1.0> : tensor<1024xbf16>
  %zero = stablehlo.constant dense<0.0> : tensor<bf16>
  %running = "stablehlo.reduce_window"(%ones, %zero) <{window_dimensions = array<i64: 1024>, padding = dense<[[1023, 0]]> : tensor<1x2xi64>}> ({
  ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
    %c = stablehlo.add %b, %a : tensor<bf16>
    stablehlo.return %c : tensor<bf16>
  }) : (tensor<1024xbf16>, tensor<bf16>) -> tensor<1024xbf16>
  %sampled = stablehlo.slice %running [511:1024:256] : (tensor<1024xbf16>) -> tensor<3xbf16>
  // expect %sampled = dense<[512.0, 768.0, 1024.0]> : tensor<3xbf16>
  %pooled = "stablehlo.reduce_window"(%ones, %zero) <{window_dimensions = array<i64: 512>, window_strides = array<i64: 512>}> ({
  ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
    %c = stablehlo.add %a, %b : tensor<bf16>
    stablehlo.return %c : tensor<bf16>
  }) : (tensor<1024xbf16>, tensor<bf16>) -> tensor<2xbf16>
  // expect %pooled = dense<512.0> : tensor<2xbf16>
  return
}

func.func @every_window_selects_one_element() {
  %x = stablehlo.constant dense<1.0> : tensor<1xbf16>
  %ones = stablehlo.constant dense<1.0> : tensor<512xbf16>
  %zero = stablehlo.constant dense<0.0> : tensor<bf16>
  %total = "stablehlo.select_and_scatter"(%x, %ones, %zero) <{window_dimensions = array<i64: 512>, padding = dense<511> : tensor<1x2xi64>}> ({
  ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
    %c = stablehlo.compare GE, %a, %b : (tensor<bf16>, tensor<bf16>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
    %c = stablehlo.add %a, %b : tensor<bf16>
    stablehlo.return %c : tensor<bf16>
  }) : (tensor<1xbf16>, tensor<512xbf16>, tensor<bf16>) -> tensor<1xbf16>
  // expect %total = dense<512.0> : tensor<1xbf16>
  return
}

// The squares add up to 160,000, and the gradient's terms to 80,000 before they cancel.
func.func @batch_norm_in_f16() {
  %x = stablehlo.constant dense<[[200.0], [200.0], [-200.0], [-200.0]]> : tensor<4x1xf16>
  %one = stablehlo.constant dense<1.0> : tensor<1xf16>
  %zero = stablehlo.constant dense<0.0> : tensor<1xf16>
  %n:3 = "stablehlo.batch_norm_training"(%x, %one, %zero) <{epsilon = 0.0 : f32, feature_index = 1 : i64}> : (tensor<4x1xf16>, tensor<1xf16>, tensor<1xf16>) -> (tensor<4x1xf16>, tensor<1xf16>, tensor<1xf16>)
  // expect %n#0 = dense<[[1.0], [1.0], [-1.0], [-1.0]]> : tensor<4x1xf16>
  // expect %n#2 = dense<40000.0> : tensor<1xf16>
  %upstream = stablehlo.constant dense<40000.0> : tensor<4x1xf16>
  %g:3 = "stablehlo.batch_norm_grad"(%x, %one, %zero, %n#2, %upstream) <{epsilon = 0.0 : f32, feature_index = 1 : i64}> : (tensor<4x1xf16>, tensor<1xf16>, tensor<1xf16>, tensor<1xf16>, tensor<4x1xf16>) -> (tensor<4x1xf16>, tensor<1xf16>, tensor<1xf16>)
  // expect %g#0 = dense<0.0> : tensor<4x1xf16>
  // expect %g#1 = dense<0.0> : tensor<1xf16>
  return
}

// Added one by one, these come to 1000.0000000001588.
func.func @sums_in_f64() {
  %steps = stablehlo.constant dense<0.1> : tensor<10000xf64>
  %zero = stablehlo.constant dense<0.0> : tensor<f64>
  %sum = stablehlo.reduce(%steps init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<10000xf64>, tensor<f64>) -> tensor<f64>
  // expect %sum = dense<1000.0> : tensor<f64>
  %terms = stablehlo.constant dense<[[1.0, 0x7FF0000000000000, 1.0], [-0.0, -0.0, -0.0]]> : tensor<2x3xf64>
  %nothing = stablehlo.constant dense<-0.0> : tensor<f64>
  %special = stablehlo.reduce(%terms init: %nothing) applies stablehlo.add across dimensions = [1] : (tensor<2x3xf64>, tensor<f64>) -> tensor<2xf64>
  // expect %special = dense<[0x7FF0000000000000, -0.0]> : tensor<2xf64>
  return
}
