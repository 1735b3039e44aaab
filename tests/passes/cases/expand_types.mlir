// passes: expand-types dead-code
func.func @main(%a: tensor<3xbf16>, %z: tensor<3xcomplex<f32>>) -> (tensor<3xbf16>, tensor<3xcomplex<f32>>) {
  %b = stablehlo.negate %a : tensor<3xbf16>
  %w = stablehlo.add %z, %z : tensor<3xcomplex<f32>>
  return %b, %w : tensor<3xbf16>, tensor<3xcomplex<f32>>
}
