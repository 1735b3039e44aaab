// passes: model fold-scales channels-last precompute dead-code
func.func @main(%x: tensor<1x8x4x4xf32>, %second: tensor<8x8x1x1xf32>) -> tensor<1x8x4x4xf32> {
  %kernel = stablehlo.iota dim = 1 : tensor<8x8x1x1xf32>
  %scales = stablehlo.constant dense<[1.0, 2.0, 4.0, 0.5, 1.0, -2.0, 4.0, 0.5]> : tensor<8xf32>
  %a = stablehlo.convolution(%x, %kernel) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x8x4x4xf32>, tensor<8x8x1x1xf32>) -> tensor<1x8x4x4xf32>
  %spread = stablehlo.broadcast_in_dim %scales, dims = [1] : (tensor<8xf32>) -> tensor<1x8x4x4xf32>
  %b = stablehlo.multiply %a, %spread : tensor<1x8x4x4xf32>
  %c = stablehlo.abs %b : tensor<1x8x4x4xf32>
  %d = stablehlo.convolution(%c, %second) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x8x4x4xf32>, tensor<8x8x1x1xf32>) -> tensor<1x8x4x4xf32>
  return %d : tensor<1x8x4x4xf32>
}
// CHECK-NOT: multiply
// CHECK: convolution
// CHECK-NOT: multiply
// CHECK-NOT: transpose
// CHECK: abs
// CHECK: (tensor<1x4x4x8xf32>) -> tensor<1x4x4x8xf32>
// CHECK: convolution
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<1x8x4x4xf32>, %arg1: tensor<8x8x1x1xf32>) -> (tensor<1x8x4x4xf32>) {
//     %0 = "stablehlo.transpose"(%arg0) {permutation = array<i64: 0, 2, 3, 1>} : (tensor<1x8x4x4xf32>) -> tensor<1x4x4x8xf32>
//     %1 = "stablehlo.constant"() {value = dense<[[[[0.0, 0.0, 0.0, 0.0, 0.0, -0.0, 0.0, 0.0], [1.0, 2.0, 4.0, 0.5, 1.0, -2.0, 4.0, 0.5], [2.0, 4.0, 8.0, 1.0, 2.0, -4.0, 8.0, 1.0], [3.0, 6.0, 12.0, 1.5, 3.0, -6.0, 12.0, 1.5], [4.0, 8.0, 16.0, 2.0, 4.0, -8.0, 16.0, 2.0], [5.0, 10.0, 20.0, 2.5, 5.0, -10.0, 20.0, 2.5], [6.0, 12.0, 24.0, 3.0, 6.0, -12.0, 24.0, 3.0], [7.0, 14.0, 28.0, 3.5, 7.0, -14.0, 28.0, 3.5]]]]> : tensor<1x1x8x8xf32>} : () -> tensor<1x1x8x8xf32>
//     %2 = "stablehlo.convolution"(%0, %1) {dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>, window_strides = array<i64: 1, 1>, padding = dense<[[0, 0], [0, 0]]> : tensor<2x2xi64>, lhs_dilation = array<i64: 1, 1>, rhs_dilation = array<i64: 1, 1>, window_reversal = array<i1: false, false>, feature_group_count = 1 : i64, batch_group_count = 1 : i64} : (tensor<1x4x4x8xf32>, tensor<1x1x8x8xf32>) -> tensor<1x4x4x8xf32>
//     %3 = "stablehlo.abs"(%2) : (tensor<1x4x4x8xf32>) -> tensor<1x4x4x8xf32>
//     %4 = "stablehlo.transpose"(%arg1) {permutation = array<i64: 2, 3, 1, 0>} : (tensor<8x8x1x1xf32>) -> tensor<1x1x8x8xf32>
//     %5 = "stablehlo.convolution"(%3, %4) {dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>, window_strides = array<i64: 1, 1>, padding = dense<[[0, 0], [0, 0]]> : tensor<2x2xi64>, lhs_dilation = array<i64: 1, 1>, rhs_dilation = array<i64: 1, 1>, window_reversal = array<i1: false, false>, feature_group_count = 1 : i64, batch_group_count = 1 : i64} : (tensor<1x4x4x8xf32>, tensor<1x1x8x8xf32>) -> tensor<1x4x4x8xf32>
//     %6 = "stablehlo.transpose"(%5) {permutation = array<i64: 0, 3, 1, 2>} : (tensor<1x4x4x8xf32>) -> tensor<1x8x4x4xf32>
//     "func.return"(%6) : (tensor<1x8x4x4xf32>) -> ()
//   }
// }
