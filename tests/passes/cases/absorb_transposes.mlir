// passes: gpu lower-products absorb-transposes dead-code
func.func @main(%a: tensor<2x40x16xf32>, %b: tensor<2x16x50xf32>) -> tensor<2x50x40xf32> {
  %p = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<2x40x16xf32>, tensor<2x16x50xf32>) -> tensor<2x40x50xf32>
  %t = stablehlo.transpose %p, dims = [0, 2, 1] : (tensor<2x40x50xf32>) -> tensor<2x50x40xf32>
  return %t : tensor<2x50x40xf32>
}
// CHECK: dot_general"(%arg1, %arg0)
// CHECK-NOT: transpose
