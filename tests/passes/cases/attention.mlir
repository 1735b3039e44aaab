// passes: gpu expand expand-types narrow-products simplify attention dead-code
!heads = tensor<2x256x64xf16>
!scores = tensor<2x256x256xf32>
func.func @main(%q: !heads, %k: !heads, %v: !heads) -> tensor<2x256x64xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (!heads, !heads) -> !scores
  %top = stablehlo.reduce(%s init: %low) applies stablehlo.maximum across dimensions = [2] : (!scores, tensor<f32>) -> tensor<2x256xf32>
  %tops = stablehlo.broadcast_in_dim %top, dims = [0, 1] : (tensor<2x256xf32>) -> !scores
  %shifted = stablehlo.subtract %s, %tops : !scores
  %e = stablehlo.exponential %shifted : !scores
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (!scores, tensor<f32>) -> tensor<2x256xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (tensor<2x256xf32>) -> !scores
  %p = stablehlo.divide %e, %sums : !scores
  %w = stablehlo.convert %p : (!scores) -> tensor<2x256x256xf16>
  %o = stablehlo.dot_general %w, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<2x256x256xf16>, !heads) -> tensor<2x256x64xf32>
  return %o : tensor<2x256x64xf32>
}
// CHECK: hotforge.attention
// CHECK-NOT: dot_general
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<2x256x64xf16>, %arg1: tensor<2x256x64xf16>, %arg2: tensor<2x256x64xf16>) -> (tensor<2x256x64xf32>) {
//     %0 = "stablehlo.custom_call"(%arg0, %arg1, %arg2) ({
//     ^bb0(%1: tensor<f32>):
//       "stablehlo.return"(%1) : (tensor<f32>) -> ()
//     }) {call_target_name = "hotforge.attention", batch_rank = 1 : i64} : (tensor<2x256x64xf16>, tensor<2x256x64xf16>, tensor<2x256x64xf16>) -> tensor<2x256x64xf32>
//     "func.return"(%0) : (tensor<2x256x64xf32>) -> ()
//   }
// }
