// passes: gpu expand expand-types narrow-products dead-code
// Matrix units read the operands as they are.
func.func @main(%a: tensor<64x64xf16>, %b: tensor<64x64xf16>) -> tensor<64x64xf32> {
  %p = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<64x64xf16>, tensor<64x64xf16>) -> tensor<64x64xf32>
  return %p : tensor<64x64xf32>
}
// CHECK: dot_general"(%arg0, %arg1)
