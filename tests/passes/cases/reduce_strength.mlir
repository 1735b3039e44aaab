// passes: reduce-strength dead-code
func.func @main(%f: tensor<4xf32>, %u: tensor<4xui32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xui32>) {
  %four = stablehlo.constant dense<4.0> : tensor<4xf32>
  %three = stablehlo.constant dense<3.0> : tensor<4xf32>
  %exact = stablehlo.divide %f, %four : tensor<4xf32>
  %inexact = stablehlo.divide %f, %three : tensor<4xf32>
  %up = stablehlo.constant dense<13> : tensor<4xui32>
  %down = stablehlo.constant dense<19> : tensor<4xui32>
  %l = stablehlo.shift_left %u, %up : tensor<4xui32>
  %r = stablehlo.shift_right_logical %u, %down : tensor<4xui32>
  %turned = stablehlo.or %l, %r : tensor<4xui32>
  return %exact, %inexact, %turned : tensor<4xf32>, tensor<4xf32>, tensor<4xui32>
}
// CHECK: dense<0.25>
// CHECK: divide
// CHECK: hotforge.rotate_left
// CHECK-NOT: shift
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4xf32>, %arg1: tensor<4xui32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xui32>) {
//     %0 = "stablehlo.constant"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
//     %1 = "stablehlo.broadcast_in_dim"(%0) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<4xf32>
//     %2 = "stablehlo.constant"() {value = dense<0.25> : tensor<f32>} : () -> tensor<f32>
//     %3 = "stablehlo.broadcast_in_dim"(%2) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<4xf32>
//     %4 = "stablehlo.multiply"(%arg0, %3) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %5 = "stablehlo.divide"(%arg0, %1) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
//     %6 = "stablehlo.constant"() {value = dense<13> : tensor<ui32>} : () -> tensor<ui32>
//     %7 = "stablehlo.broadcast_in_dim"(%6) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<4xui32>
//     %8 = "stablehlo.custom_call"(%arg1, %7) {call_target_name = "hotforge.rotate_left"} : (tensor<4xui32>, tensor<4xui32>) -> tensor<4xui32>
//     "func.return"(%4, %5, %8) : (tensor<4xf32>, tensor<4xf32>, tensor<4xui32>) -> ()
//   }
// }
