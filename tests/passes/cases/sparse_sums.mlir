// passes: sparse-sums dead-code
// The second total starts from an argument, which may hold -0, so its sum stays whole.
func.func @main(%row: tensor<1x3xf32>, %start: tensor<5x3xf32>) -> (tensor<5x3xf32>, tensor<5x3xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %zeros = stablehlo.constant dense<0.0> : tensor<5x3xf32>
  %r:3 = stablehlo.while(%i = %zero, %a = %zeros, %b = %start) : tensor<i32>, tensor<5x3xf32>, tensor<5x3xf32>
  cond {
    %trips = stablehlo.constant dense<4> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %none = stablehlo.constant dense<0.0> : tensor<5x3xf32>
    %term = stablehlo.dynamic_update_slice %none, %row, %i, %one : (tensor<5x3xf32>, tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<5x3xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %first = stablehlo.add %a, %term : tensor<5x3xf32>
    %second = stablehlo.add %b, %term : tensor<5x3xf32>
    stablehlo.return %next, %first, %second : tensor<i32>, tensor<5x3xf32>, tensor<5x3xf32>
  }
  return %r#1, %r#2 : tensor<5x3xf32>, tensor<5x3xf32>
}
// CHECK: dynamic_slice
// CHECK: (tensor<1x3xf32>, tensor<1x3xf32>) -> tensor<1x3xf32>
// CHECK: (tensor<5x3xf32>, tensor<5x3xf32>) -> tensor<5x3xf32>
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<1x3xf32>, %arg1: tensor<5x3xf32>) -> (tensor<5x3xf32>, tensor<5x3xf32>) {
//     %0 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
//     %1 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
//     %2 = "stablehlo.broadcast_in_dim"(%1) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<5x3xf32>
//     %3:3 = "stablehlo.while"(%0, %2, %arg1) ({
//     ^bb0(%4: tensor<i32>, %5: tensor<5x3xf32>, %6: tensor<5x3xf32>):
//       %7 = "stablehlo.constant"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
//       %8 = "stablehlo.compare"(%4, %7) {comparison_direction = #stablehlo<comparison_direction LT>} : (tensor<i32>, tensor<i32>) -> tensor<i1>
//       "stablehlo.return"(%8) : (tensor<i1>) -> ()
//     }, {
//     ^bb0(%9: tensor<i32>, %10: tensor<5x3xf32>, %11: tensor<5x3xf32>):
//       %12 = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
//       %13 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
//       %14 = "stablehlo.broadcast_in_dim"(%13) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<5x3xf32>
//       %15 = "stablehlo.dynamic_update_slice"(%14, %arg0, %9, %12) : (tensor<5x3xf32>, tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<5x3xf32>
//       %16 = "stablehlo.add"(%9, %12) : (tensor<i32>, tensor<i32>) -> tensor<i32>
//       %17 = "stablehlo.dynamic_slice"(%10, %9, %12) {slice_sizes = array<i64: 1, 3>} : (tensor<5x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x3xf32>
//       %18 = "stablehlo.add"(%arg0, %17) : (tensor<1x3xf32>, tensor<1x3xf32>) -> tensor<1x3xf32>
//       %19 = "stablehlo.dynamic_update_slice"(%10, %18, %9, %12) : (tensor<5x3xf32>, tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<5x3xf32>
//       %20 = "stablehlo.add"(%11, %15) : (tensor<5x3xf32>, tensor<5x3xf32>) -> tensor<5x3xf32>
//       "stablehlo.return"(%16, %19, %20) : (tensor<i32>, tensor<5x3xf32>, tensor<5x3xf32>) -> ()
//     }) : (tensor<i32>, tensor<5x3xf32>, tensor<5x3xf32>) -> (tensor<i32>, tensor<5x3xf32>, tensor<5x3xf32>)
//     "func.return"(%3#1, %3#2) : (tensor<5x3xf32>, tensor<5x3xf32>) -> ()
//   }
// }
