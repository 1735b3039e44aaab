// passes: fold-constants dead-code
// The small table is folded. The large one is cheaper to compute than to store.
func.func @main(%a: tensor<3xi32>) -> (tensor<3xi32>, tensor<5000xi32>) {
  %i = stablehlo.iota dim = 0 : tensor<3xi32>
  %s = stablehlo.multiply %i, %i : tensor<3xi32>
  %r = stablehlo.add %a, %s : tensor<3xi32>
  %j = stablehlo.iota dim = 0 : tensor<5000xi32>
  %n = stablehlo.negate %j : tensor<5000xi32>
  return %r, %n : tensor<3xi32>, tensor<5000xi32>
}
// CHECK: dense<[0, 1, 4]>
// CHECK-NOT: multiply
// CHECK: negate
// expected:
// module @"main" {
//   func.func public @main(%arg0: tensor<3xi32>) -> (tensor<3xi32>, tensor<5000xi32>) {
//     %0 = "stablehlo.constant"() {value = dense<[0, 1, 4]> : tensor<3xi32>} : () -> tensor<3xi32>
//     %1 = "stablehlo.add"(%arg0, %0) : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
//     %2 = "stablehlo.iota"() {iota_dimension = 0 : i64} : () -> tensor<5000xi32>
//     %3 = "stablehlo.negate"(%2) : (tensor<5000xi32>) -> tensor<5000xi32>
//     "func.return"(%1, %3) : (tensor<3xi32>, tensor<5000xi32>) -> ()
//   }
// }
