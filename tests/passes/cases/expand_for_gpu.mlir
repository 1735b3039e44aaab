// passes: gpu expand-for-gpu dead-code
// One long scan is cut into rows, which blocks can share.
func.func @main(%a: tensor<1048576xi32>) -> tensor<1048576xi32> {
  %s = stablehlo.custom_call @hotforge.scan(%a) {dimension = 0 : i64, combiner = "add", reverse = false} : (tensor<1048576xi32>) -> tensor<1048576xi32>
  return %s : tensor<1048576xi32>
}
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<1048576xi32>) -> (tensor<1048576xi32>) {
//     %0 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
//     %1 = "stablehlo.reshape"(%arg0) : (tensor<1048576xi32>) -> tensor<1x1048576x1xi32>
//     %2 = "stablehlo.reshape"(%1) : (tensor<1x1048576x1xi32>) -> tensor<1x512x2048x1xi32>
//     %3 = "stablehlo.custom_call"(%2) {call_target_name = "hotforge.scan", dimension = 2 : i64, combiner = "add", reverse = false} : (tensor<1x512x2048x1xi32>) -> tensor<1x512x2048x1xi32>
//     %4 = "stablehlo.slice"(%3) {start_indices = array<i64: 0, 0, 2047, 0>, limit_indices = array<i64: 1, 512, 2048, 1>, strides = array<i64: 1, 1, 1, 1>} : (tensor<1x512x2048x1xi32>) -> tensor<1x512x1x1xi32>
//     %5 = "stablehlo.reshape"(%4) : (tensor<1x512x1x1xi32>) -> tensor<1x512x1xi32>
//     %6 = "stablehlo.custom_call"(%5) {call_target_name = "hotforge.scan", dimension = 1 : i64, combiner = "add", reverse = false} : (tensor<1x512x1xi32>) -> tensor<1x512x1xi32>
//     %7 = "stablehlo.pad"(%6, %0) {edge_padding_low = array<i64: 0, 1, 0>, edge_padding_high = array<i64: 0, -1, 0>, interior_padding = array<i64: 0, 0, 0>} : (tensor<1x512x1xi32>, tensor<i32>) -> tensor<1x512x1xi32>
//     %8 = "stablehlo.broadcast_in_dim"(%7) {broadcast_dimensions = array<i64: 0, 1, 3>} : (tensor<1x512x1xi32>) -> tensor<1x512x2048x1xi32>
//     %9 = "stablehlo.add"(%3, %8) : (tensor<1x512x2048x1xi32>, tensor<1x512x2048x1xi32>) -> tensor<1x512x2048x1xi32>
//     %10 = "stablehlo.reshape"(%9) : (tensor<1x512x2048x1xi32>) -> tensor<1x1048576x1xi32>
//     %11 = "stablehlo.reshape"(%10) : (tensor<1x1048576x1xi32>) -> tensor<1048576xi32>
//     "func.return"(%11) : (tensor<1048576xi32>) -> ()
//   }
// }
