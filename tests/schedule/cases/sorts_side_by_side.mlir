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
// expected:
// arena of 144128 bytes
// kernel xor p0[36000] &t4[36000]
// sort 9000 of 9000 t4[36000] &t5[36000]
// kernel gather t5[36000] p0[36000] &o6[36000]
// kernel xor p1[36000] &t7[36000]
// sort 9000 of 9000 t7[36000] &t8[36000]
// kernel gather t8[36000] p1[36000] &o9[36000]
// strand 0 has steps 0 to 0, and comes before [1]
// strand 1 has steps 1 to 1, and comes before [2]
// strand 2 has steps 2 to 2, and comes before []
// strand 3 has steps 3 to 3, and comes before [4]
// strand 4 has steps 4 to 4, and comes before [5]
// strand 5 has steps 5 to 5, and comes before []
