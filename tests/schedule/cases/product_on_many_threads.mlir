// threads: 64
// With too few rows for the threads, the product is cut by columns too, and leaves the group.
!rows = tensor<512x128xf32>
func.func @main(%x: tensor<512x64xf32>, %w: tensor<64x128xf32>) -> !rows {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<512x64xf32>, tensor<64x128xf32>) -> !rows
  %top = stablehlo.reduce(%y init: %low) applies stablehlo.maximum across dimensions = [1] : (!rows, tensor<f32>) -> tensor<512xf32>
  %wide = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<512xf32>) -> !rows
  %z = stablehlo.subtract %y, %wide : !rows
  return %z : !rows
}
// expected:
// arena of 294912 bytes
// pack 1x64x128 p1[32768] &t3[32768]
// product 1x512x128x64 p0[131072] t3[32768] &t4[262144]
// group
//   kernel fold t4[262144] &s5[2048]
//   kernel subtract t4[262144] s5[2048] &o6[262144]
