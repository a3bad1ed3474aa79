// Special functions. The expected values are those of NumPy and SciPy.

func.func @real_functions() {
  %x = stablehlo.constant dense<[0.25, -0.75]> : tensor<2xf64>
  %asin = chlo.asin %x : tensor<2xf64> -> tensor<2xf64>
  // expect %asin ~ dense<[2.5268025514208e-01, -8.4806207898148e-01]> : tensor<2xf64>
  %acos = chlo.acos %x : tensor<2xf64> -> tensor<2xf64>
  // expect %acos ~ dense<[1.3181160716528e+00, 2.4188584057764e+00]> : tensor<2xf64>
  %atan = chlo.atan %x : tensor<2xf64> -> tensor<2xf64>
  // expect %atan ~ dense<[2.4497866312686e-01, -6.4350110879328e-01]> : tensor<2xf64>
  %sinh = chlo.sinh %x : tensor<2xf64> -> tensor<2xf64>
  // expect %sinh ~ dense<[2.5261231680817e-01, -8.2231673193583e-01]> : tensor<2xf64>
  %cosh = chlo.cosh %x : tensor<2xf64> -> tensor<2xf64>
  // expect %cosh ~ dense<[1.0314130998796e+00, 1.2946832846768e+00]> : tensor<2xf64>
  %asinh = chlo.asinh %x : tensor<2xf64> -> tensor<2xf64>
  // expect %asinh ~ dense<[2.4746646154726e-01, -6.9314718055995e-01]> : tensor<2xf64>
  %atanh = chlo.atanh %x : tensor<2xf64> -> tensor<2xf64>
  // expect %atanh ~ dense<[2.5541281188300e-01, -9.7295507452766e-01]> : tensor<2xf64>
  %erf = chlo.erf %x : tensor<2xf64> -> tensor<2xf64>
  // expect %erf ~ dense<[2.7632639016824e-01, -7.1115563365352e-01]> : tensor<2xf64>
  %erfc = chlo.erfc %x : tensor<2xf64> -> tensor<2xf64>
  // expect %erfc ~ dense<[7.2367360983176e-01, 1.7111556336535e+00]> : tensor<2xf64>
  %erf_inv = chlo.erf_inv %x : tensor<2xf64> -> tensor<2xf64>
  // expect %erf_inv ~ dense<[2.2531205501218e-01, -8.1341984759762e-01]> : tensor<2xf64>
  %lgamma = chlo.lgamma %x : tensor<2xf64> -> tensor<2xf64>
  // expect %lgamma ~ dense<[1.2880225246981e+00, 1.5757045971499e+00]> : tensor<2xf64>
  %digamma = chlo.digamma %x : tensor<2xf64> -> tensor<2xf64>
  // expect %digamma ~ dense<[-4.2274535333763e+00, -2.8941202000429e+00]> : tensor<2xf64>
  %bessel_i1e = chlo.bessel_i1e %x : tensor<2xf64> -> tensor<2xf64>
  // expect %bessel_i1e ~ dense<[9.8112628697368e-02, -1.8988779330486e-01]> : tensor<2xf64>
  return
}

func.func @large_arguments() {
  %x = stablehlo.constant dense<[89.0, 1.0e30]> : tensor<2xf32>
  %sinh = chlo.sinh %x : tensor<2xf32> -> tensor<2xf32>
  // expect %sinh ~ dense<[2.2448064e38, 0x7F800000]> : tensor<2xf32>
  %acosh = chlo.acosh %x : tensor<2xf32> -> tensor<2xf32>
  // expect %acosh ~ dense<[5.1817519871263e+00, 6.9770699970381e+01]> : tensor<2xf32>
  %edge = stablehlo.constant dense<[-1.0, 0.999, 1.5]> : tensor<3xf32>
  %inverse = chlo.erf_inv %edge : tensor<3xf32> -> tensor<3xf32>
  // expect %inverse ~ dense<[0xFF800000, 2.3267572, 0x7FC00000]> : tensor<3xf32>
  return
}

func.func @two_arguments() {
  %n = stablehlo.constant dense<[2.0, 3.0]> : tensor<2xf64>
  %x = stablehlo.constant dense<[1.0, 0.5]> : tensor<2xf64>
  %zeta = chlo.zeta %n, %x : tensor<2xf64>, tensor<2xf64> -> tensor<2xf64>
  // expect %zeta ~ dense<[1.6449340668482e+00, 8.4143983221172e+00]> : tensor<2xf64>
  %poly = chlo.polygamma %n, %x : tensor<2xf64>, tensor<2xf64> -> tensor<2xf64>
  // expect %poly ~ dense<[-2.4041138063192e+00, 9.7409091034002e+01]> : tensor<2xf64>
  return
}

func.func @complex_functions() {
  %z = stablehlo.constant dense<[(0.5, 2.0), (-3.0, -0.25)]> : tensor<2xcomplex<f64>>
  %sqrt = stablehlo.sqrt %z : tensor<2xcomplex<f64>>
  // expect %sqrt ~ dense<[(1.1317139242779e+00, 8.8361553087551e-01), (7.2106326692163e-02, -1.7335510728989e+00)]> : tensor<2xcomplex<f64>>
  %log_plus_one = stablehlo.log_plus_one %z : tensor<2xcomplex<f64>>
  // expect %log_plus_one ~ dense<[(9.1629073187416e-01, 9.2729521800161e-01), (7.0089927382793e-01, -3.0172376590430e+00)]> : tensor<2xcomplex<f64>>
  %exponential_minus_one = stablehlo.exponential_minus_one %z : tensor<2xcomplex<f64>>
  // expect %exponential_minus_one ~ dense<[(-1.6861101411498e+00, 1.4991780090004e+00), (-9.5176069101782e-01, -1.2317517833885e-02)]> : tensor<2xcomplex<f64>>
  %tanh = stablehlo.tanh %z : tensor<2xcomplex<f64>>
  // expect %tanh ~ dense<[(1.3212865837712e+00, -8.5087812114494e-01), (-9.9565601790730e-01, -2.3664441570040e-03)]> : tensor<2xcomplex<f64>>
  %asin = chlo.asin %z : tensor<2xcomplex<f64>> -> tensor<2xcomplex<f64>>
  // expect %asin ~ dense<[(2.2101863562288e-01, 1.4657153519473e+00), (-1.4826795045906e+00, -1.7668693026242e+00)]> : tensor<2xcomplex<f64>>
  %acosh = chlo.acosh %z : tensor<2xcomplex<f64>> -> tensor<2xcomplex<f64>>
  // expect %acosh ~ dense<[(1.4657153519473e+00, 1.3497776911720e+00), (1.7668693026242e+00, -3.0534758313855e+00)]> : tensor<2xcomplex<f64>>
  %atan = chlo.atan %z : tensor<2xcomplex<f64>> -> tensor<2xcomplex<f64>>
  // expect %atan ~ dense<[(1.4215468610018e+00, 5.0037000005253e-01), (-1.2509114353816e+00, -2.4865198382660e-02)]> : tensor<2xcomplex<f64>>
  return
}

func.func @complex_powers_at_infinity() {
  %a = stablehlo.constant dense<[(1.0, 0.0), (1.0, 0.0), (0x7F800000, 0.0), (0x7F800000, 0.0), (0x7F800000, 0.0), (0.0, 0.0), (0.5, 0.0)]> : tensor<7xcomplex<f32>>
  %b = stablehlo.constant dense<[(0x7F800000, 0.0), (0x7FC00000, 1.0), (1.0, 0.0), (-1.0, 0.0), (0.0, 0.0), (0x7F800000, 0.0), (0x7F800000, 0.0)]> : tensor<7xcomplex<f32>>
  %p = stablehlo.power %a, %b : tensor<7xcomplex<f32>>
  // expect %p ~ dense<[(1.0, 0.0), (1.0, 0.0), (0x7F800000, 0.0), (0.0, 0.0), (1.0, 0.0), (0.0, 0.0), (0x7FC00000, 0x7FC00000)]> : tensor<7xcomplex<f32>>
  return
}

func.func @base_two() {
  %exponents = stablehlo.constant dense<[-126.0, -1.0, 0.0, 29.0, 127.0]> : tensor<5xf32>
  %powers = stablehlo.exp2 %exponents : tensor<5xf32>
  // expect %powers = dense<[0x00800000, 0.5, 1.0, 536870912.0, 0x7F000000]> : tensor<5xf32>
  %back = stablehlo.log2 %powers : tensor<5xf32>
  // expect %back = dense<[-126.0, -1.0, 0.0, 29.0, 127.0]> : tensor<5xf32>
  return
}

func.func @weak_order() {
  %a = stablehlo.constant dense<[-0.0, 0xFFC00000, 0x7F800000, 1.0]> : tensor<4xf32>
  %b = stablehlo.constant dense<[0.0, 0x7FC00001, 0xFFC00000, 2.0]> : tensor<4xf32>
  %less = stablehlo.compare LT, %a, %b, WEAKORDER : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  // expect %less = dense<[false, false, true, true]> : tensor<4xi1>
  %same = stablehlo.compare EQ, %a, %b, WEAKORDER : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  // expect %same = dense<[true, true, false, false]> : tensor<4xi1>
  return
}
