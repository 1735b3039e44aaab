// passes: simplify dead-code
func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %t = stablehlo.transpose %a, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %u = stablehlo.transpose %t, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %c = stablehlo.concatenate %a, %b, dim = 0 : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<4x3xf32>
  %s = stablehlo.slice %c [2:4, 0:3] : (tensor<4x3xf32>) -> tensor<2x3xf32>
  return %u, %s : tensor<2x3xf32>, tensor<2x3xf32>
}
// CHECK-NOT: stablehlo
// CHECK: return"(%arg0, %arg1)
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<2x3xf32>, %arg1: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
//     "func.return"(%arg0, %arg1) : (tensor<2x3xf32>, tensor<2x3xf32>) -> ()
//   }
// }
