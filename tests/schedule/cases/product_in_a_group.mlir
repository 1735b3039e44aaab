// threads: 2
// A product and the steps that read its rows run tile by tile, and its result is only ever scratch.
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
// arena of 32768 bytes
// pack 1x64x128 p1[32768] &t3[32768]
// group
//   product 1x512x128x64 p0[131072] t3[32768] &s4[262144]
//   kernel fold s4[262144] &s5[2048]
//   kernel subtract s4[262144] s5[2048] &o6[262144]
