// passes: expand
func.func @main(%a: tensor<6xi32>) -> tensor<6xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = "stablehlo.reduce_window"(%a, %zero) ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %s = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %s : tensor<i32>
  }) {window_dimensions = array<i64: 6>, padding = dense<[[0, 5]]> : tensor<1x2xi64>} : (tensor<6xi32>, tensor<i32>) -> tensor<6xi32>
  return %r : tensor<6xi32>
}
// CHECK: "hotforge.scan", dimension = 0 : i64, combiner = "add", reverse = true
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<6xi32>) -> (tensor<6xi32>) {
//     %0 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
//     %1 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.scan", dimension = 0 : i64, combiner = "add", reverse = true} : (tensor<6xi32>) -> tensor<6xi32>
//     "func.return"(%1) : (tensor<6xi32>) -> ()
//   }
// }
