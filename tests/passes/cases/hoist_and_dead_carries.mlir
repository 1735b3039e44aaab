// passes: hoist dead-code
// The square leaves the loop, the unchanged carry becomes a capture, and the unread one goes.
func.func @main(%a: tensor<4xi32>) -> tensor<4xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:4 = stablehlo.while(%i = %zero, %sum = %a, %same = %a, %unread = %a) : tensor<i32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
  cond {
    %three = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %square = stablehlo.multiply %same, %same : tensor<4xi32>
    %total = stablehlo.subtract %sum, %square : tensor<4xi32>
    %other = stablehlo.xor %unread, %sum : tensor<4xi32>
    stablehlo.return %next, %total, %same, %other : tensor<i32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
  }
  return %r#1 : tensor<4xi32>
}
// CHECK: multiply
// CHECK: :2 = "stablehlo.while"
// CHECK-NOT: multiply
// CHECK-NOT: xor
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<4xi32>) -> (tensor<4xi32>) {
//     %0 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
//     %1 = "stablehlo.multiply"(%arg0, %arg0) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
//     %2:2 = "stablehlo.while"(%0, %arg0) ({
//     ^bb0(%3: tensor<i32>, %4: tensor<4xi32>):
//       %5 = "stablehlo.constant"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
//       %6 = "stablehlo.compare"(%3, %5) {comparison_direction = #stablehlo<comparison_direction LT>} : (tensor<i32>, tensor<i32>) -> tensor<i1>
//       "stablehlo.return"(%6) : (tensor<i1>) -> ()
//     }, {
//     ^bb0(%7: tensor<i32>, %8: tensor<4xi32>):
//       %9 = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
//       %10 = "stablehlo.add"(%7, %9) : (tensor<i32>, tensor<i32>) -> tensor<i32>
//       %11 = "stablehlo.subtract"(%8, %1) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
//       "stablehlo.return"(%10, %11) : (tensor<i32>, tensor<4xi32>) -> ()
//     }) : (tensor<i32>, tensor<4xi32>) -> (tensor<i32>, tensor<4xi32>)
//     "func.return"(%2#1) : (tensor<4xi32>) -> ()
//   }
// }
