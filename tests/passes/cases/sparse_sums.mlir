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
