// passes: gpu expand expand-types narrow-products dead-code
// Matrix units read the operands as they are.
func.func @main(%a: tensor<64x64xf16>, %b: tensor<64x64xf16>) -> tensor<64x64xf32> {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<64x64xf16>, tensor<64x64xf16>) -> tensor<64x64xf32>
  return %p : tensor<64x64xf32>
}
// CHECK: dot_general"(%arg0, %arg1)
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<64x64xf16>, %arg1: tensor<64x64xf16>) -> (tensor<64x64xf32>) {
//     %0 = "stablehlo.dot_general"(%arg0, %arg1) {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>} : (tensor<64x64xf16>, tensor<64x64xf16>) -> tensor<64x64xf32>
//     "func.return"(%0) : (tensor<64x64xf32>) -> ()
//   }
// }
