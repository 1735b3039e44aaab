// threads: 2
// Nothing is fused across an optimization barrier.
func.func @main(%a: tensor<100xf32>) -> tensor<100xf32> {
  %b = stablehlo.negate %a : tensor<100xf32>
  %c = stablehlo.optimization_barrier %b : tensor<100xf32>
  %d = stablehlo.abs %c : tensor<100xf32>
  return %d : tensor<100xf32>
}
// expected:
// arena of 448 bytes
// kernel negate p0[400] &t2[400]
// kernel abs t2[400] &o3[400]
