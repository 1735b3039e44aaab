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
