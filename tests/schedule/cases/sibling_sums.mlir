// threads: 2
// Movement and arithmetic are inlined into two sums that share one pass over memory.
func.func @main(%a: tensor<40x64xf32>) -> (tensor<40xf32>, tensor<40xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %part = stablehlo.slice %a [0:40, 1:63] : (tensor<40x64xf32>) -> tensor<40x62xf32>
  %back = stablehlo.reverse %part, dims = [0] : tensor<40x62xf32>
  %size = stablehlo.abs %back : tensor<40x62xf32>
  %sum = stablehlo.reduce(%size init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<40x62xf32>, tensor<f32>) -> tensor<40xf32>
  %top = stablehlo.reduce(%size init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<40x62xf32>, tensor<f32>) -> tensor<40xf32>
  return %sum, %top : tensor<40xf32>, tensor<40xf32>
}
// expected:
// arena of 0 bytes
// kernel fold p0[10240] &o3[160] &o4[160]
