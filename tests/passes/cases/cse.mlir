// passes: cse
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %p = stablehlo.multiply %a, %b : tensor<4xf32>
  %q = stablehlo.multiply %b, %a : tensor<4xf32>
  %r = stablehlo.subtract %p, %q : tensor<4xf32>
  return %r : tensor<4xf32>
}
// CHECK: subtract"(%0, %0)
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) -> (tensor<4xf32>) {
//     %0 = "stablehlo.multiply"(%arg0, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %1 = "stablehlo.subtract"(%0, %0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     "func.return"(%1) : (tensor<4xf32>) -> ()
//   }
// }
