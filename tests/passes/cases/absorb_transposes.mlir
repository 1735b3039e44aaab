// passes: gpu lower-products absorb-transposes dead-code
func.func @main(%a: tensor<2x40x16xf32>, %b: tensor<2x16x50xf32>) -> tensor<2x50x40xf32> {
  %p = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<2x40x16xf32>, tensor<2x16x50xf32>) -> tensor<2x40x50xf32>
  %t = stablehlo.transpose %p, dims = [0, 2, 1] : (tensor<2x40x50xf32>) -> tensor<2x50x40xf32>
  return %t : tensor<2x50x40xf32>
}
// CHECK: dot_general"(%arg1, %0)
// CHECK-NOT: transpose
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<2x40x16xf32>, %arg1: tensor<2x16x50xf32>) -> (tensor<2x50x40xf32>) {
//     %0 = "stablehlo.transpose"(%arg0) {permutation = array<i64: 0, 2, 1>} : (tensor<2x40x16xf32>) -> tensor<2x16x40xf32>
//     %1 = "stablehlo.dot_general"(%arg1, %0) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>} : (tensor<2x16x50xf32>, tensor<2x16x40xf32>) -> tensor<2x50x40xf32>
//     "func.return"(%1) : (tensor<2x50x40xf32>) -> ()
//   }
// }
