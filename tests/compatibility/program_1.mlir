module @"jit_stored" {
  func.func public @main(%arg0: tensor<70x70xf32>, %arg1: tensor<300000xui32>, %arg2: tensor<2xui32>) -> (tensor<70x70xf32>, tensor<70x70xf32>, tensor<69x68xf32>, tensor<70x70xf32>, tensor<70x3xf32>, tensor<70x70xi32>, tensor<70x70xf32>, tensor<70x35xcomplex<f32>>, tensor<ui32>, tensor<2xui32>) {
    %0 = "stablehlo.slice"(%arg0) {start_indices = array<i64: 0, 0>, limit_indices = array<i64: 70, 70>, strides = array<i64: 1, 2>} : (tensor<70x70xf32>) -> tensor<70x35xf32>
    %1 = "stablehlo.slice"(%arg0) {start_indices = array<i64: 0, 1>, limit_indices = array<i64: 70, 70>, strides = array<i64: 1, 2>} : (tensor<70x70xf32>) -> tensor<70x35xf32>
    %2 = "stablehlo.complex"(%0, %1) : (tensor<70x35xf32>, tensor<70x35xf32>) -> tensor<70x35xcomplex<f32>>
    %3 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.erf"} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %4 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.erfc"} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %5 = "stablehlo.multiply"(%3, %4) : (tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %6 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.erf_inv"} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %7 = "stablehlo.add"(%5, %6) : (tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %8 = "stablehlo.transpose"(%arg0) {permutation = array<i64: 1, 0>} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %9 = "stablehlo.dot_general"(%arg0, %8) {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>} : (tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %10 = "stablehlo.constant"() {value = dense<0xFF800000> : tensor<f32>} : () -> tensor<f32>
    %11 = "stablehlo.broadcast_in_dim"(%10) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<f32>
    %12 = "stablehlo.reduce_window"(%arg0, %11) ({
    ^bb0(%13: tensor<f32>, %14: tensor<f32>):
      %15 = "stablehlo.maximum"(%13, %14) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%15) : (tensor<f32>) -> ()
    }) {window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 1, 1>, window_dilations = array<i64: 1, 1>, base_dilations = array<i64: 1, 1>, padding = dense<[[0, 0], [0, 0]]> : tensor<2x2xi64>} : (tensor<70x70xf32>, tensor<f32>) -> tensor<69x68xf32>
    %16 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.scan", dimension = 1 : i64, combiner = "add", reverse = true} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %17:2 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.top_k", k = 3 : i64} : (tensor<70x70xf32>) -> (tensor<70x3xf32>, tensor<70x3xi32>)
    %18 = "stablehlo.iota"() {iota_dimension = 1 : i64} : () -> tensor<70x70xi32>
    %19:2 = "stablehlo.sort"(%arg0, %18) ({
    ^bb0(%20: tensor<f32>, %21: tensor<f32>, %22: tensor<i32>, %23: tensor<i32>):
      %24 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
      %25 = "stablehlo.compare"(%20, %24) {comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %26 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
      %27 = "stablehlo.select"(%25, %26, %20) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %28 = "stablehlo.compare"(%20, %20) {comparison_direction = #stablehlo<comparison_direction NE>} : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %29 = "stablehlo.constant"() {value = dense<0x7FC00000> : tensor<f32>} : () -> tensor<f32>
      %30 = "stablehlo.select"(%28, %29, %27) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %31 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
      %32 = "stablehlo.compare"(%21, %31) {comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %33 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
      %34 = "stablehlo.select"(%32, %33, %21) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %35 = "stablehlo.compare"(%21, %21) {comparison_direction = #stablehlo<comparison_direction NE>} : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %36 = "stablehlo.constant"() {value = dense<0x7FC00000> : tensor<f32>} : () -> tensor<f32>
      %37 = "stablehlo.select"(%35, %36, %34) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %38 = "stablehlo.custom_call"(%30) {call_target_name = "hotforge.order_key"} : (tensor<f32>) -> tensor<ui32>
      %39 = "stablehlo.custom_call"(%37) {call_target_name = "hotforge.order_key"} : (tensor<f32>) -> tensor<ui32>
      %40 = "stablehlo.compare"(%38, %39) {comparison_direction = #stablehlo<comparison_direction LT>} : (tensor<ui32>, tensor<ui32>) -> tensor<i1>
      "stablehlo.return"(%40) : (tensor<i1>) -> ()
    }) {is_stable = true, dimension = 1 : i64} : (tensor<70x70xf32>, tensor<70x70xi32>) -> (tensor<70x70xf32>, tensor<70x70xi32>)
    %41 = "stablehlo.iota"() {iota_dimension = 0 : i64} : () -> tensor<70x70xi32>
    %42 = "stablehlo.iota"() {iota_dimension = 1 : i64} : () -> tensor<70x70xi32>
    %43 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
    %44 = "stablehlo.broadcast_in_dim"(%43) {broadcast_dimensions = array<i64>} : (tensor<i32>) -> tensor<70x70xi32>
    %45 = "stablehlo.add"(%41, %44) : (tensor<70x70xi32>, tensor<70x70xi32>) -> tensor<70x70xi32>
    %46 = "stablehlo.compare"(%45, %42) {comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<70x70xi32>, tensor<70x70xi32>) -> tensor<70x70xi1>
    %47 = "stablehlo.convert"(%46) : (tensor<70x70xi1>) -> tensor<70x70xf32>
    %48 = "stablehlo.constant"() {value = dense<70.0> : tensor<f32>} : () -> tensor<f32>
    %49 = "stablehlo.broadcast_in_dim"(%48) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<70x70xf32>
    %50 = "stablehlo.multiply"(%49, %47) : (tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %51 = "stablehlo.add"(%arg0, %50) : (tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %52:3 = "stablehlo.custom_call"(%51) {call_target_name = "hotforge.lu"} : (tensor<70x70xf32>) -> (tensor<70x70xf32>, tensor<70xi32>, tensor<70xi32>)
    %53 = "stablehlo.slice"(%2) {start_indices = array<i64: 0, 0>, limit_indices = array<i64: 1, 35>, strides = array<i64: 1, 1>} : (tensor<70x35xcomplex<f32>>) -> tensor<1x35xcomplex<f32>>
    %54 = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
    %55 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
    %56 = "stablehlo.dynamic_update_slice"(%2, %53, %54, %55) : (tensor<70x35xcomplex<f32>>, tensor<1x35xcomplex<f32>>, tensor<i32>, tensor<i32>) -> tensor<70x35xcomplex<f32>>
    %57 = "stablehlo.constant"() {value = dense<3> : tensor<ui32>} : () -> tensor<ui32>
    %58 = "stablehlo.broadcast_in_dim"(%57) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<300000xui32>
    %59 = "stablehlo.shift_left"(%arg1, %58) : (tensor<300000xui32>, tensor<300000xui32>) -> tensor<300000xui32>
    %60 = "stablehlo.constant"() {value = dense<29> : tensor<ui32>} : () -> tensor<ui32>
    %61 = "stablehlo.broadcast_in_dim"(%60) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<300000xui32>
    %62 = "stablehlo.shift_right_logical"(%arg1, %61) : (tensor<300000xui32>, tensor<300000xui32>) -> tensor<300000xui32>
    %63 = "stablehlo.or"(%59, %62) : (tensor<300000xui32>, tensor<300000xui32>) -> tensor<300000xui32>
    %64 = "stablehlo.constant"() {value = dense<0> : tensor<ui32>} : () -> tensor<ui32>
    %65 = "stablehlo.reduce"(%63, %64) ({
    ^bb0(%66: tensor<ui32>, %67: tensor<ui32>):
      %68 = "stablehlo.add"(%66, %67) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
      "stablehlo.return"(%68) : (tensor<ui32>) -> ()
    }) {dimensions = array<i64: 0>} : (tensor<300000xui32>, tensor<ui32>) -> tensor<ui32>
    %69 = "stablehlo.slice"(%arg2) {start_indices = array<i64: 0>, limit_indices = array<i64: 1>, strides = array<i64: 1>} : (tensor<2xui32>) -> tensor<1xui32>
    %70 = "stablehlo.reshape"(%69) : (tensor<1xui32>) -> tensor<ui32>
    %71 = "stablehlo.slice"(%arg2) {start_indices = array<i64: 1>, limit_indices = array<i64: 2>, strides = array<i64: 1>} : (tensor<2xui32>) -> tensor<1xui32>
    %72 = "stablehlo.reshape"(%71) : (tensor<1xui32>) -> tensor<ui32>
    %73 = "stablehlo.slice"(%arg2) {start_indices = array<i64: 0>, limit_indices = array<i64: 1>, strides = array<i64: 1>} : (tensor<2xui32>) -> tensor<1xui32>
    %74 = "stablehlo.slice"(%arg2) {start_indices = array<i64: 1>, limit_indices = array<i64: 2>, strides = array<i64: 1>} : (tensor<2xui32>) -> tensor<1xui32>
    %75 = "stablehlo.broadcast_in_dim"(%70) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %76 = "stablehlo.broadcast_in_dim"(%72) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %77:2 = "stablehlo.custom_call"(%75, %76, %73, %74) {call_target_name = "hotforge.threefry2x32"} : (tensor<1xui32>, tensor<1xui32>, tensor<1xui32>, tensor<1xui32>) -> (tensor<1xui32>, tensor<1xui32>)
    %78 = "stablehlo.concatenate"(%77#0, %77#1) {dimension = 0 : i64} : (tensor<1xui32>, tensor<1xui32>) -> tensor<2xui32>
    "func.return"(%7, %9, %12, %16, %17#0, %19#1, %52#0, %56, %65, %78) : (tensor<70x70xf32>, tensor<70x70xf32>, tensor<69x68xf32>, tensor<70x70xf32>, tensor<70x3xf32>, tensor<70x70xi32>, tensor<70x70xf32>, tensor<70x35xcomplex<f32>>, tensor<ui32>, tensor<2xui32>) -> ()
  }
}
