module @"main" {
  func.func public @main(%arg0: tensor<1x8x8x16xf32>, %arg1: tensor<16x1x16x64xf32>) -> (tensor<1x8x8x20xf32>) {
    %0 = "stablehlo.custom_call"(%arg0, %arg1) {call_target_name = "hotforge.winograd", edge_padding_low = array<i64: 1, 1>} : (tensor<1x8x8x16xf32>, tensor<16x1x16x64xf32>) -> tensor<1x8x8x20xf32>
    "func.return"(%0) : (tensor<1x8x8x20xf32>) -> ()
  }
}
