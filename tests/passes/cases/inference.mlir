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
