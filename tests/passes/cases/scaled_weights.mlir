// passes: simplify narrow-products dead-code
// Codes stay codes, and each block of 32 keeps its one scale.
func.func @main(%x: tensor<3x64xf32>, %q: tensor<2x32x40xi4>, %s: tensor<2x40xf32>) -> tensor<3x40xf32> {
  %f = stablehlo.convert %q : (tensor<2x32x40xi4>) -> tensor<2x32x40xf32>
  %b = stablehlo.broadcast_in_dim %s, dims = [0, 2] : (tensor<2x40xf32>) -> tensor<2x32x40xf32>
  %m = stablehlo.multiply %f, %b : tensor<2x32x40xf32>
  %w = stablehlo.reshape %m : (tensor<2x32x40xf32>) -> tensor<64x40xf32>
  %p = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<3x64xf32>, tensor<64x40xf32>) -> tensor<3x40xf32>
  return %p : tensor<3x40xf32>
}
// CHECK-NOT: stablehlo.multiply
// CHECK: hotforge.scaled_dot
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<3x64xf32>, %arg1: tensor<2x32x40xi4>, %arg2: tensor<2x40xf32>) -> (tensor<3x40xf32>) {
//     %0 = "stablehlo.broadcast_in_dim"(%arg2) {broadcast_dimensions = array<i64: 0, 2>} : (tensor<2x40xf32>) -> tensor<2x32x40xf32>
//     %1 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
//     %2 = "stablehlo.broadcast_in_dim"(%1) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<2x32x40xf32>
//     %3 = "stablehlo.reshape"(%arg1) : (tensor<2x32x40xi4>) -> tensor<64x40xi4>
//     %4 = "stablehlo.slice"(%2) {start_indices = array<i64: 0, 0, 0>, limit_indices = array<i64: 1, 1, 1>, strides = array<i64: 1, 1, 1>} : (tensor<2x32x40xf32>) -> tensor<1x1x1xf32>
//     %5 = "stablehlo.reshape"(%4) : (tensor<1x1x1xf32>) -> tensor<f32>
//     %6 = "stablehlo.slice"(%3) {start_indices = array<i64: 0, 0>, limit_indices = array<i64: 64, 40>, strides = array<i64: 2, 1>} : (tensor<64x40xi4>) -> tensor<32x40xi4>
//     %7 = "stablehlo.bitcast_convert"(%6) : (tensor<32x40xi4>) -> tensor<32x40xui4>
//     %8 = "stablehlo.convert"(%7) : (tensor<32x40xui4>) -> tensor<32x40xui8>
//     %9 = "stablehlo.constant"() {value = dense<8> : tensor<ui8>} : () -> tensor<ui8>
//     %10 = "stablehlo.broadcast_in_dim"(%9) {broadcast_dimensions = array<i64>} : (tensor<ui8>) -> tensor<32x40xui8>
//     %11 = "stablehlo.xor"(%8, %10) : (tensor<32x40xui8>, tensor<32x40xui8>) -> tensor<32x40xui8>
//     %12 = "stablehlo.slice"(%3) {start_indices = array<i64: 1, 0>, limit_indices = array<i64: 64, 40>, strides = array<i64: 2, 1>} : (tensor<64x40xi4>) -> tensor<32x40xi4>
//     %13 = "stablehlo.bitcast_convert"(%12) : (tensor<32x40xi4>) -> tensor<32x40xui4>
//     %14 = "stablehlo.convert"(%13) : (tensor<32x40xui4>) -> tensor<32x40xui8>
//     %15 = "stablehlo.xor"(%14, %10) : (tensor<32x40xui8>, tensor<32x40xui8>) -> tensor<32x40xui8>
//     %16 = "stablehlo.constant"() {value = dense<4> : tensor<ui8>} : () -> tensor<ui8>
//     %17 = "stablehlo.broadcast_in_dim"(%16) {broadcast_dimensions = array<i64>} : (tensor<ui8>) -> tensor<32x40xui8>
//     %18 = "stablehlo.shift_left"(%15, %17) : (tensor<32x40xui8>, tensor<32x40xui8>) -> tensor<32x40xui8>
//     %19 = "stablehlo.or"(%11, %18) : (tensor<32x40xui8>, tensor<32x40xui8>) -> tensor<32x40xui8>
//     %20 = "stablehlo.slice"(%0) {start_indices = array<i64: 0, 0, 0>, limit_indices = array<i64: 2, 1, 40>, strides = array<i64: 1, 1, 1>} : (tensor<2x32x40xf32>) -> tensor<2x1x40xf32>
//     %21 = "stablehlo.reshape"(%20) : (tensor<2x1x40xf32>) -> tensor<2x40xf32>
//     %22 = "stablehlo.constant"() {value = dense<8.0> : tensor<f32>} : () -> tensor<f32>
//     %23 = "stablehlo.add"(%5, %22) : (tensor<f32>, tensor<f32>) -> tensor<f32>
//     %24 = "stablehlo.custom_call"(%19) {call_target_name = "hotforge.pack", batching_dimensions = array<i64>, contracting_dimensions = array<i64: 0>, panel = 32 : i64} : (tensor<32x40xui8>) -> tensor<2x16x128xui8>
//     %25 = "stablehlo.custom_call"(%21) {call_target_name = "hotforge.pack", batching_dimensions = array<i64>, contracting_dimensions = array<i64: 0>, panel = 32 : i64} : (tensor<2x40xf32>) -> tensor<2x2x32xf32>
//     %26 = "stablehlo.custom_call"(%arg0, %24, %25, %23) {call_target_name = "hotforge.scaled_dot", lhs_batching_dimensions = array<i64>, lhs_contracting_dimensions = array<i64: 1>, bits = 4 : i64, block = 32 : i64, allows_bytes = false} : (tensor<3x64xf32>, tensor<2x16x128xui8>, tensor<2x2x32xf32>, tensor<f32>) -> tensor<3x40xf32>
//     "func.return"(%26) : (tensor<3x40xf32>) -> ()
//   }
// }
