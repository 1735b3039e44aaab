// passes: contract
// A product that is also a result is rounded once, for both of its users. Two products are both rounded.
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %once = stablehlo.multiply %a, %b : tensor<4xf32>
  %fused = stablehlo.subtract %a, %once : tensor<4xf32>
  %shared = stablehlo.multiply %a, %a : tensor<4xf32>
  %sum = stablehlo.add %shared, %fused : tensor<4xf32>
  %left = stablehlo.multiply %sum, %a : tensor<4xf32>
  %right = stablehlo.multiply %sum, %b : tensor<4xf32>
  %difference = stablehlo.subtract %left, %right : tensor<4xf32>
  return %difference, %shared : tensor<4xf32>, tensor<4xf32>
}
// CHECK: hotforge.fma
// CHECK: multiply"(%arg0, %arg0)
// CHECK: stablehlo.add
// CHECK-NOT: hotforge.fma
// CHECK: stablehlo.subtract
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
//     %0 = "stablehlo.negate"(%arg1) : (tensor<4xf32>) -> tensor<4xf32>
//     %1 = "stablehlo.custom_call"(%arg0, %0, %arg0) {call_target_name = "hotforge.fma"} : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %2 = "stablehlo.multiply"(%arg0, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %3 = "stablehlo.add"(%2, %1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %4 = "stablehlo.multiply"(%3, %arg0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %5 = "stablehlo.multiply"(%3, %arg1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %6 = "stablehlo.subtract"(%4, %5) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     "func.return"(%6, %2) : (tensor<4xf32>, tensor<4xf32>) -> ()
//   }
// }
