// passes: split-complex expand-types dead-code
// The carry that is doubled travels as two real arrays. The one that a transform gives stays whole.
func.func @main(%z: tensor<4xcomplex<f32>>) -> (tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %a = %z, %b = %z) : tensor<i32>, tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>
  cond {
    %trips = stablehlo.constant dense<2> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %twice = stablehlo.add %a, %a : tensor<4xcomplex<f32>>
    %spectrum = stablehlo.fft %b, type = FFT, length = [4] : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
    stablehlo.return %next, %twice, %spectrum : tensor<i32>, tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>
  }
  return %r#1, %r#2 : tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>
}
// CHECK: (tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<4xcomplex<f32>>) -> ()
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4xcomplex<f32>>) -> (tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) {
//     %0 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
//     %1 = "stablehlo.real"(%arg0) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
//     %2 = "stablehlo.imag"(%arg0) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
//     %3:4 = "stablehlo.while"(%0, %1, %2, %arg0) ({
//     ^bb0(%4: tensor<i32>, %5: tensor<4xf32>, %6: tensor<4xf32>, %7: tensor<4xcomplex<f32>>):
//       %8 = "stablehlo.constant"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
//       %9 = "stablehlo.compare"(%4, %8) {comparison_direction = #stablehlo<comparison_direction LT>} : (tensor<i32>, tensor<i32>) -> tensor<i1>
//       "stablehlo.return"(%9) : (tensor<i1>) -> ()
//     }, {
//     ^bb0(%10: tensor<i32>, %11: tensor<4xf32>, %12: tensor<4xf32>, %13: tensor<4xcomplex<f32>>):
//       %14 = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
//       %15 = "stablehlo.add"(%10, %14) : (tensor<i32>, tensor<i32>) -> tensor<i32>
//       %16 = "stablehlo.add"(%11, %11) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//       %17 = "stablehlo.add"(%12, %12) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//       %18 = "stablehlo.fft"(%13) {fft_type = #stablehlo<fft_type FFT>, fft_length = array<i64: 4>} : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
//       "stablehlo.return"(%15, %16, %17, %18) : (tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<4xcomplex<f32>>) -> ()
//     }) : (tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<4xcomplex<f32>>) -> (tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<4xcomplex<f32>>)
//     %19 = "stablehlo.complex"(%3#1, %3#2) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xcomplex<f32>>
//     "func.return"(%19, %3#3) : (tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) -> ()
//   }
// }
