// threads: 1
// The loop writes every row of its first array, from the last up, so that one needs no zeros. It misses a row of the
// second.
func.func @main(%row: tensor<1x300xf32>) -> (tensor<4x300xf32>, tensor<5x300xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %four = stablehlo.constant dense<0.0> : tensor<4x300xf32>
  %five = stablehlo.constant dense<0.0> : tensor<5x300xf32>
  %r:3 = stablehlo.while(%i = %zero, %a = %four, %b = %five) : tensor<i32>, tensor<4x300xf32>, tensor<5x300xf32>
  cond {
    %trips = stablehlo.constant dense<4> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %none = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %last = stablehlo.constant dense<3> : tensor<i32>
    %back = stablehlo.subtract %last, %i : tensor<i32>
    %first = stablehlo.dynamic_update_slice %a, %row, %back, %none : (tensor<4x300xf32>, tensor<1x300xf32>, tensor<i32>, tensor<i32>) -> tensor<4x300xf32>
    %second = stablehlo.dynamic_update_slice %b, %row, %i, %none : (tensor<5x300xf32>, tensor<1x300xf32>, tensor<i32>, tensor<i32>) -> tensor<5x300xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %first, %second : tensor<i32>, tensor<4x300xf32>, tensor<5x300xf32>
  }
  return %r#1, %r#2 : tensor<4x300xf32>, tensor<5x300xf32>
}
// expected:
// arena of 192 bytes
// kernel broadcast_in_dim &o3[6000]
// copy &t5[4] c4[4]
// while &t8[1] &&t5[4] &&o6[4800] &&o3[6000] p0[1200]
//   kernel LT t5[4] &t8[1]
// do
//   kernel add t5[4] &t10[4]
//   kernel dynamic_update_slice p0[1200] t5[4] &&o6[4800]
//   kernel dynamic_update_slice p0[1200] t5[4] &&o3[6000]
//   copy &t5[4] t10[4]
