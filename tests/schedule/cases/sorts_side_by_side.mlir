// threads: 4
// Neither sort can use a second thread, so they run side by side, and the arena keeps their temporaries apart.
!t = tensor<9000xi32>
func.func @main(%a: !t, %b: !t) -> (!t, !t) {
  %nega = stablehlo.negate %a : !t
  %sorteda = "stablehlo.sort"(%nega) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %less = stablehlo.compare LT, %x, %y : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (!t) -> !t
  %negb = stablehlo.negate %b : !t
  %sortedb = "stablehlo.sort"(%negb) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %less = stablehlo.compare LT, %x, %y : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (!t) -> !t
  return %sorteda, %sortedb : !t, !t
}
