// passes: lower-products dead-code
// A large product gets a packed operand, and one of a matrix and a vector becomes a fold.
func.func @main(%a: tensor<64x80xf32>, %b: tensor<80x96xf32>, %v: tensor<80xf32>) -> (tensor<64x96xf32>, tensor<64xf32>) {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<64x80xf32>, tensor<80x96xf32>) -> tensor<64x96xf32>
  %q = stablehlo.dot_general %a, %v, contracting_dims = [1] x [0] : (tensor<64x80xf32>, tensor<80xf32>) -> tensor<64xf32>
  return %p, %q : tensor<64x96xf32>, tensor<64xf32>
}
// CHECK: packed_dot
// CHECK: fold
