// passes: simplify dead-code
// Adding +0 changes -0, so only the integer sum may go.
func.func @main(%f: tensor<4xf32>, %i: tensor<4xi32>) -> (tensor<4xf32>, tensor<4xi32>) {
  %fz = stablehlo.constant dense<0.0> : tensor<4xf32>
  %iz = stablehlo.constant dense<0> : tensor<4xi32>
  %a = stablehlo.add %f, %fz : tensor<4xf32>
  %b = stablehlo.add %iz, %i : tensor<4xi32>
  return %a, %b : tensor<4xf32>, tensor<4xi32>
}
// CHECK: add"(%arg0
// CHECK-NOT: add"(%arg1
// CHECK: , %arg1) :
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4xf32>, %arg1: tensor<4xi32>) -> (tensor<4xf32>, tensor<4xi32>) {
//     %0 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
//     %1 = "stablehlo.broadcast_in_dim"(%0) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<4xf32>
//     %2 = "stablehlo.add"(%arg0, %1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     "func.return"(%2, %arg1) : (tensor<4xf32>, tensor<4xi32>) -> ()
//   }
// }
