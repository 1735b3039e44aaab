// passes: column-fft dead-code
// The transform runs down the columns, and the transposes around it cancel.
func.func @main(%z: tensor<4x8xcomplex<f32>>) -> tensor<4x8xcomplex<f32>> {
  %rows = stablehlo.transpose %z, dims = [1, 0] : (tensor<4x8xcomplex<f32>>) -> tensor<8x4xcomplex<f32>>
  %spectra = stablehlo.fft %rows, type = IFFT, length = [4] : (tensor<8x4xcomplex<f32>>) -> tensor<8x4xcomplex<f32>>
  %columns = stablehlo.transpose %spectra, dims = [1, 0] : (tensor<8x4xcomplex<f32>>) -> tensor<4x8xcomplex<f32>>
  return %columns : tensor<4x8xcomplex<f32>>
}
// CHECK: hotforge.column_fft
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4x8xcomplex<f32>>) -> (tensor<4x8xcomplex<f32>>) {
//     %0 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.column_fft", fft_type = #stablehlo<fft_type IFFT>, fft_length = array<i64: 4>, inner_axes = 1 : i64} : (tensor<4x8xcomplex<f32>>) -> tensor<4x8xcomplex<f32>>
//     "func.return"(%0) : (tensor<4x8xcomplex<f32>>) -> ()
//   }
// }
