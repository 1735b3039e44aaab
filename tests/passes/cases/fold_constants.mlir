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
