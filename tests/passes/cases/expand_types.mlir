// passes: expand-types dead-code
func.func @main(%a: tensor<3xbf16>, %z: tensor<3xcomplex<f32>>) -> (tensor<3xbf16>, tensor<3xcomplex<f32>>) {
  %b = stablehlo.negate %a : tensor<3xbf16>
  %w = stablehlo.add %z, %z : tensor<3xcomplex<f32>>
  return %b, %w : tensor<3xbf16>, tensor<3xcomplex<f32>>
}
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<3xbf16>, %arg1: tensor<3xcomplex<f32>>) -> (tensor<3xbf16>, tensor<3xcomplex<f32>>) {
//     %0 = "stablehlo.bitcast_convert"(%arg0) : (tensor<3xbf16>) -> tensor<3xui16>
//     %1 = "stablehlo.constant"() {value = dense<32768> : tensor<ui16>} : () -> tensor<ui16>
//     %2 = "stablehlo.broadcast_in_dim"(%1) {broadcast_dimensions = array<i64>} : (tensor<ui16>) -> tensor<3xui16>
//     %3 = "stablehlo.xor"(%0, %2) : (tensor<3xui16>, tensor<3xui16>) -> tensor<3xui16>
//     %4 = "stablehlo.bitcast_convert"(%3) : (tensor<3xui16>) -> tensor<3xbf16>
//     %5 = "stablehlo.real"(%arg1) : (tensor<3xcomplex<f32>>) -> tensor<3xf32>
//     %6 = "stablehlo.add"(%5, %5) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
//     %7 = "stablehlo.imag"(%arg1) : (tensor<3xcomplex<f32>>) -> tensor<3xf32>
//     %8 = "stablehlo.add"(%7, %7) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
//     %9 = "stablehlo.complex"(%6, %8) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xcomplex<f32>>
//     "func.return"(%4, %9) : (tensor<3xbf16>, tensor<3xcomplex<f32>>) -> ()
//   }
// }
