// passes: layout dead-code
func.func @main(%a: tensor<40x16xf32>, %b: tensor<16x50xf32>) -> tensor<50x40xf32> {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<40x16xf32>, tensor<16x50xf32>) -> tensor<40x50xf32>
  %t = stablehlo.transpose %p, dims = [1, 0] : (tensor<40x50xf32>) -> tensor<50x40xf32>
  return %t : tensor<50x40xf32>
}
// CHECK: dot_general"(%arg1, %arg0)
// CHECK-NOT: transpose
