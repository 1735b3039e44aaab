// passes: lower-products dead-code
// A large product gets a packed operand, and one of a matrix and a vector becomes a fold.
func.func @main(%a: tensor<64x80xf32>, %b: tensor<80x96xf32>, %v: tensor<80xf32>) -> (tensor<64x96xf32>, tensor<64xf32>) {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<64x80xf32>, tensor<80x96xf32>) -> tensor<64x96xf32>
  %q = stablehlo.dot_general %a, %v, contracting_dims = [1] x [0] : (tensor<64x80xf32>, tensor<80xf32>) -> tensor<64xf32>
  return %p, %q : tensor<64x96xf32>, tensor<64xf32>
}
// CHECK: packed_dot
// CHECK: fold
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<64x80xf32>, %arg1: tensor<80x96xf32>, %arg2: tensor<80xf32>) -> (tensor<64x96xf32>, tensor<64xf32>) {
//     %0 = "stablehlo.custom_call"(%arg1) {call_target_name = "hotforge.pack", batching_dimensions = array<i64>, contracting_dimensions = array<i64: 0>, panel = 8 : i64} : (tensor<80x96xf32>) -> tensor<12x80x8xf32>
//     %1 = "stablehlo.custom_call"(%arg0, %0) {call_target_name = "hotforge.packed_dot", lhs_batching_dimensions = array<i64>, lhs_contracting_dimensions = array<i64: 1>} : (tensor<64x80xf32>, tensor<12x80x8xf32>) -> tensor<64x96xf32>
//     %2 = "stablehlo.broadcast_in_dim"(%arg2) {broadcast_dimensions = array<i64: 1>} : (tensor<80xf32>) -> tensor<64x80xf32>
//     %3 = "stablehlo.multiply"(%arg0, %2) : (tensor<64x80xf32>, tensor<64x80xf32>) -> tensor<64x80xf32>
//     %4 = "stablehlo.custom_call"(%3) {call_target_name = "hotforge.fold", dimensions = array<i64: 1>, combiner = "add", chunk = 0 : i64} : (tensor<64x80xf32>) -> tensor<64xf32>
//     "func.return"(%1, %4) : (tensor<64x96xf32>, tensor<64xf32>) -> ()
//   }
// }
