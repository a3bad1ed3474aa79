// Fourier transforms and factorisations.

func.func @fourier() {
  %x = stablehlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %f = stablehlo.fft %x, type = RFFT, length = [4] : (tensor<4xf32>) -> tensor<3xcomplex<f32>>
  // expect %f ~ dense<[(10.0, 0.0), (-2.0, 2.0), (-2.0, 0.0)]> : tensor<3xcomplex<f32>>
  %back = stablehlo.fft %f, type = IRFFT, length = [4] : (tensor<3xcomplex<f32>>) -> tensor<4xf32>
  // expect %back ~ dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  return
}

func.func @cholesky_and_solve() {
  %a = stablehlo.constant dense<[[4.0, 99.0], [2.0, 10.0]]> : tensor<2x2xf64>
  %l = stablehlo.cholesky %a, lower = true : tensor<2x2xf64>
  // expect %l ~ dense<[[2.0, 0.0], [1.0, 3.0]]> : tensor<2x2xf64>
  %bad = stablehlo.cholesky %a : tensor<2x2xf64>
  // expect %bad ~ dense<0x7FF8000000000000> : tensor<2x2xf64>
  %b = stablehlo.constant dense<[[4.0], [6.0]]> : tensor<2x1xf64>
  %x = "stablehlo.triangular_solve"(%l, %b) <{left_side = true, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose TRANSPOSE>}> : (tensor<2x2xf64>, tensor<2x1xf64>) -> tensor<2x1xf64>
  // expect %x ~ dense<[[1.0], [2.0]]> : tensor<2x1xf64>
  return
}

func.func @lu_of_a_singular_matrix() {
  %a = stablehlo.constant dense<[[0.0, 1.0, 1.0], [0.0, 1.0, 2.0], [0.0, 2.0, 2.0]]> : tensor<3x3xf32>
  %lu:3 = stablehlo.custom_call @lapack_sgetrf_ffi(%a) : (tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<3xi32>, tensor<i32>)
  // expect %lu#0 ~ dense<[[0.0, 1.0, 1.0], [0.0, 2.0, 2.0], [0.0, 0.5, 1.0]]> : tensor<3x3xf32>
  // expect %lu#1 = dense<[1, 3, 3]> : tensor<3xi32>
  return
}

func.func @qr() {
  %a = stablehlo.constant dense<[[3.0, 0.0], [4.0, 5.0]]> : tensor<2x2xf64>
  %qr:2 = stablehlo.custom_call @lapack_dgeqrf_ffi(%a) : (tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2xf64>)
  // expect %qr#0 ~ dense<[[-5.0, -4.0], [0.5, 3.0]]> : tensor<2x2xf64>
  %q = stablehlo.custom_call @lapack_dorgqr_ffi(%qr#0, %qr#1) : (tensor<2x2xf64>, tensor<2xf64>) -> tensor<2x2xf64>
  // expect %q ~ dense<[[-0.6, -0.8], [-0.8, 0.6]]> : tensor<2x2xf64>
  return
}

func.func @spectra() {
  %h = stablehlo.constant dense<[[(2.0, 0.0), (9.0, 9.0)], [(0.0, 1.0), (2.0, 0.0)]]> : tensor<2x2xcomplex<f32>>
  %e:3 = stablehlo.custom_call @lapack_cheevd_ffi(%h) {mhlo.backend_config = {mode = 86 : ui8, uplo = 76 : ui8}} : (tensor<2x2xcomplex<f32>>) -> (tensor<2x2xcomplex<f32>>, tensor<2xf32>, tensor<i32>)
  // expect %e#1 ~ dense<[1.0, 3.0]> : tensor<2xf32>
  %a = stablehlo.constant dense<[[0.0, 3.0, 0.0], [-4.0, 0.0, 0.0]]> : tensor<2x3xf32>
  %s:5 = stablehlo.custom_call @lapack_sgesdd_ffi(%a) {mhlo.backend_config = {mode = 83 : ui8}} : (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2x3xf32>, tensor<i32>)
  // expect %s#1 ~ dense<[4.0, 3.0]> : tensor<2xf32>
  %vt = stablehlo.abs %s#3 : tensor<2x3xf32>
  // expect %vt ~ dense<[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]> : tensor<2x3xf32>
  %turn = stablehlo.constant dense<[[1.0, -2.0], [2.0, 1.0]]> : tensor<2x2xf32>
  %g:5 = stablehlo.custom_call @lapack_sgeev_ffi(%turn) : (tensor<2x2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2x2xcomplex<f32>>, tensor<2x2xcomplex<f32>>, tensor<i32>)
  // expect %g#0 ~ dense<1.0> : tensor<2xf32>
  %im = stablehlo.abs %g#1 : tensor<2xf32>
  // expect %im ~ dense<2.0> : tensor<2xf32>
  return
}

func.func @tridiagonal() {
  %below = stablehlo.constant dense<[0.0, 1.0, 1.0]> : tensor<3xf64>
  %main = stablehlo.constant dense<[0.0, 1.0, 2.0]> : tensor<3xf64>
  %above = stablehlo.constant dense<[2.0, 1.0, 0.0]> : tensor<3xf64>
  %b = stablehlo.constant dense<[[4.0], [6.0], [8.0]]> : tensor<3x1xf64>
  %x:5 = stablehlo.custom_call @lapack_dgtsv_ffi(%below, %main, %above, %b) : (tensor<3xf64>, tensor<3xf64>, tensor<3xf64>, tensor<3x1xf64>) -> (tensor<3xf64>, tensor<3xf64>, tensor<3xf64>, tensor<3x1xf64>, tensor<i32>)
  // expect %x#3 ~ dense<[[1.0], [2.0], [3.0]]> : tensor<3x1xf64>
  return
}

func.func @least_squares_by_reflectors() {
  %a = stablehlo.constant dense<[[3.0], [4.0]]> : tensor<2x1xf64>
  %qr:2 = stablehlo.custom_call @lapack_dgeqrf_ffi(%a) : (tensor<2x1xf64>) -> (tensor<2x1xf64>, tensor<1xf64>)
  %c = stablehlo.custom_call @lapack_dormqr_ffi(%qr#0, %qr#1, %a) {mhlo.backend_config = {left = true, transpose = true}} : (tensor<2x1xf64>, tensor<1xf64>, tensor<2x1xf64>) -> tensor<2x1xf64>
  // expect %c ~ dense<[[-5.0], [0.0]]> : tensor<2x1xf64>
  return
}

func.func @pivoted_qr() {
  %a = stablehlo.constant dense<[[1.0, 3.0], [0.0, 4.0]]> : tensor<2x2xf32>
  %free = stablehlo.constant dense<0> : tensor<2xi32>
  %qr:3 = stablehlo.custom_call @lapack_sgeqp3_ffi(%a, %free) : (tensor<2x2xf32>, tensor<2xi32>) -> (tensor<2x2xf32>, tensor<2xi32>, tensor<2xf32>)
  // expect %qr#0 ~ dense<[[-5.0, -0.6], [0.5, -0.8]]> : tensor<2x2xf32>
  // expect %qr#1 = dense<[2, 1]> : tensor<2xi32>
  // expect %qr#2 ~ dense<[1.6, 0.0]> : tensor<2xf32>
  return
}

func.func @hessenberg_and_tridiagonal_forms() {
  %a = stablehlo.constant dense<[[1.0, 3.0, 4.0], [3.0, 2.0, 0.0], [4.0, 0.0, 2.0]]> : tensor<3x3xf64>
  %h:3 = stablehlo.custom_call @lapack_dgehrd_ffi(%a) {mhlo.backend_config = {low = 1 : i32, high = 3 : i32}} : (tensor<3x3xf64>) -> (tensor<3x3xf64>, tensor<2xf64>, tensor<i32>)
  // expect %h#0 ~ dense<[[1.0, -5.0, 0.0], [-5.0, 2.0, 0.0], [0.5, 0.0, 2.0]]> : tensor<3x3xf64>
  %t:5 = stablehlo.custom_call @lapack_dsytrd_ffi(%a) {mhlo.backend_config = {uplo = 76 : ui8}} : (tensor<3x3xf64>) -> (tensor<3x3xf64>, tensor<3xf64>, tensor<2xf64>, tensor<2xf64>, tensor<i32>)
  // expect %t#1 ~ dense<[1.0, 2.0, 2.0]> : tensor<3xf64>
  // expect %t#2 ~ dense<[-5.0, 0.0]> : tensor<2xf64>
  // expect %t#3 ~ dense<[1.6, 0.0]> : tensor<2xf64>
  return
}

func.func @real_schur_form() {
  %a = stablehlo.constant dense<[[1.0, -4.0], [1.0, 1.0]]> : tensor<2x2xf32>
  %s:6 = stablehlo.custom_call @lapack_sgees_ffi(%a) {mhlo.backend_config = {mode = 86 : ui8, sort = 78 : ui8}} : (tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<i32>, tensor<i32>)
  // expect %s#0 ~ dense<[[1.0, -4.0], [1.0, 1.0]]> : tensor<2x2xf32>
  // expect %s#2 ~ dense<1.0> : tensor<2xf32>
  // expect %s#3 ~ dense<[2.0, -2.0]> : tensor<2xf32>
  return
}

func.func @perturbed_tridiagonal_solve() {
  %off = stablehlo.constant dense<1.0> : tensor<2xf32>
  %main = stablehlo.constant dense<2.0> : tensor<2xf32>
  %b = stablehlo.constant dense<[[4.0], [5.0]]> : tensor<2x1xf32>
  %x = stablehlo.custom_call @tridiagonal_solve_perturbed_ffi(%off, %main, %off, %b) : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x1xf32>) -> tensor<2x1xf32>
  // expect %x ~ dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  return
}

func.func @narrow_floats_are_factorised_in_f32() {
  %a = stablehlo.constant dense<[[4.0, 2.0], [2.0, 10.0]]> : tensor<2x2xbf16>
  %l = stablehlo.cholesky %a, lower = true : tensor<2x2xbf16>
  // expect %l = dense<[[2.0, 0.0], [1.0, 3.0]]> : tensor<2x2xbf16>
  return
}
