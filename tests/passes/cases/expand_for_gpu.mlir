// passes: gpu expand-for-gpu dead-code
// One long scan is cut into rows, which blocks can share.
func.func @main(%a: tensor<1048576xi32>) -> tensor<1048576xi32> {
  %s = stablehlo.custom_call @hotforge.scan(%a) {dimension = 0 : i64, combiner = "add", reverse = false} : (tensor<1048576xi32>) -> tensor<1048576xi32>
  return %s : tensor<1048576xi32>
}
