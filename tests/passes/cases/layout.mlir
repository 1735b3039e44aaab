// passes: layout dead-code
func.func @main(%a: tensor<40x16xf32>, %b: tensor<16x50xf32>) -> tensor<50x40xf32> {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<40x16xf32>, tensor<16x50xf32>) -> tensor<40x50xf32>
  %t = stablehlo.transpose %p, dims = [1, 0] : (tensor<40x50xf32>) -> tensor<50x40xf32>
  return %t : tensor<50x40xf32>
}
// CHECK: dot_general"(%arg1, %arg0)
// CHECK-NOT: transpose
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<40x16xf32>, %arg1: tensor<16x50xf32>) -> (tensor<50x40xf32>) {
//     %0 = "stablehlo.dot_general"(%arg1, %arg0) {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [1]>} : (tensor<16x50xf32>, tensor<40x16xf32>) -> tensor<50x40xf32>
//     "func.return"(%0) : (tensor<50x40xf32>) -> ()
//   }
// }
