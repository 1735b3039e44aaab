// passes: cse
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %p = stablehlo.multiply %a, %b : tensor<4xf32>
  %q = stablehlo.multiply %b, %a : tensor<4xf32>
  %r = stablehlo.subtract %p, %q : tensor<4xf32>
  return %r : tensor<4xf32>
}
// CHECK: subtract"(%0, %0)
