// passes: split-complex expand-types dead-code
// The carry that is doubled travels as two real arrays. The one that a transform gives stays whole.
func.func @main(%z: tensor<4xcomplex<f32>>) -> (tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %a = %z, %b = %z) : tensor<i32>, tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>
  cond {
    %trips = stablehlo.constant dense<2> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %twice = stablehlo.add %a, %a : tensor<4xcomplex<f32>>
    %spectrum = stablehlo.fft %b, type = FFT, length = [4] : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
    stablehlo.return %next, %twice, %spectrum : tensor<i32>, tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>
  }
  return %r#1, %r#2 : tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>
}
// CHECK: (tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<4xcomplex<f32>>) -> ()
