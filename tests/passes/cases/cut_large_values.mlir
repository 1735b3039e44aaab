// passes: expand cut-large-values dead-code
// A product of 16 MB that only a fold reads exists a few rows at a time.
func.func @main(%a: tensor<2048x2xf32>, %b: tensor<2048x2xf32>) -> tensor<2048xf32> {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [1] : (tensor<2048x2xf32>, tensor<2048x2xf32>) -> tensor<2048x2048xf32>
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %m = stablehlo.reduce(%p init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<2048x2048xf32>, tensor<f32>) -> tensor<2048xf32>
  return %m : tensor<2048xf32>
}
// CHECK-NOT: 2048x2048
// CHECK: stablehlo.while
// CHECK-NOT: 2048x2048
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<2048x2xf32>, %arg1: tensor<2048x2xf32>) -> (tensor<2048xf32>) {
//     %0 = "stablehlo.constant"() {value = dense<0xFF800000> : tensor<f32>} : () -> tensor<f32>
//     %1 = "stablehlo.broadcast_in_dim"(%0) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<1584xf32>
//     %2 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
//     %3:2 = "stablehlo.while"(%2, %1) ({
//     ^bb0(%4: tensor<i32>, %5: tensor<1584xf32>):
//       %6 = "stablehlo.constant"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
//       %7 = "stablehlo.compare"(%4, %6) {comparison_direction = #stablehlo<comparison_direction LT>} : (tensor<i32>, tensor<i32>) -> tensor<i1>
//       "stablehlo.return"(%7) : (tensor<i1>) -> ()
//     }, {
//     ^bb0(%8: tensor<i32>, %9: tensor<1584xf32>):
//       %10 = "stablehlo.constant"() {value = dense<528> : tensor<i32>} : () -> tensor<i32>
//       %11 = "stablehlo.multiply"(%8, %10) : (tensor<i32>, tensor<i32>) -> tensor<i32>
//       %12 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
//       %13 = "stablehlo.dynamic_slice"(%arg0, %11, %12) {slice_sizes = array<i64: 528, 2>} : (tensor<2048x2xf32>, tensor<i32>, tensor<i32>) -> tensor<528x2xf32>
//       %14 = "stablehlo.dot_general"(%13, %arg1) {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>} : (tensor<528x2xf32>, tensor<2048x2xf32>) -> tensor<528x2048xf32>
//       %15 = "stablehlo.custom_call"(%14) {call_target_name = "hotforge.fold", dimensions = array<i64: 1>, combiner = "maximum", chunk = 0 : i64} : (tensor<528x2048xf32>) -> tensor<528xf32>
//       %16 = "stablehlo.dynamic_update_slice"(%9, %15, %11) : (tensor<1584xf32>, tensor<528xf32>, tensor<i32>) -> tensor<1584xf32>
//       %17 = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
//       %18 = "stablehlo.add"(%8, %17) : (tensor<i32>, tensor<i32>) -> tensor<i32>
//       "stablehlo.return"(%18, %16) : (tensor<i32>, tensor<1584xf32>) -> ()
//     }) : (tensor<i32>, tensor<1584xf32>) -> (tensor<i32>, tensor<1584xf32>)
//     %19 = "stablehlo.slice"(%arg0) {start_indices = array<i64: 1584, 0>, limit_indices = array<i64: 2048, 2>, strides = array<i64: 1, 1>} : (tensor<2048x2xf32>) -> tensor<464x2xf32>
//     %20 = "stablehlo.dot_general"(%19, %arg1) {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>} : (tensor<464x2xf32>, tensor<2048x2xf32>) -> tensor<464x2048xf32>
//     %21 = "stablehlo.custom_call"(%20) {call_target_name = "hotforge.fold", dimensions = array<i64: 1>, combiner = "maximum", chunk = 0 : i64} : (tensor<464x2048xf32>) -> tensor<464xf32>
//     %22 = "stablehlo.concatenate"(%3#1, %21) {dimension = 0 : i64} : (tensor<1584xf32>, tensor<464xf32>) -> tensor<2048xf32>
//     "func.return"(%22) : (tensor<2048xf32>) -> ()
//   }
// }
