// passes: simplify fold-constants hoist contract
// Nothing is merged, folded or contracted across a barrier.
func.func @main(%a: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %one = stablehlo.constant dense<1.0> : tensor<4xf32>
  %square = stablehlo.multiply %a, %a : tensor<4xf32>
  %kept:3 = stablehlo.optimization_barrier %square, %a, %one : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  %sum = stablehlo.add %kept#0, %a : tensor<4xf32>
  %again = stablehlo.multiply %kept#1, %kept#1 : tensor<4xf32>
  %unit = stablehlo.multiply %kept#2, %one : tensor<4xf32>
  %same = stablehlo.divide %a, %unit : tensor<4xf32>
  return %sum, %again, %same : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
// CHECK: stablehlo.multiply
// CHECK: optimization_barrier
// CHECK: stablehlo.add
// CHECK: stablehlo.multiply
// CHECK: stablehlo.divide
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
//     %0 = "stablehlo.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
//     %1 = "stablehlo.broadcast_in_dim"(%0) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<4xf32>
//     %2 = "stablehlo.multiply"(%arg0, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %3:3 = "stablehlo.optimization_barrier"(%2, %arg0, %1) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
//     %4 = "stablehlo.add"(%arg0, %3#0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %5 = "stablehlo.multiply"(%3#1, %3#1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %6 = "stablehlo.divide"(%arg0, %3#2) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     "func.return"(%4, %5, %6) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> ()
//   }
// }
