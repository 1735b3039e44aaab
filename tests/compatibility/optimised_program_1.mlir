module @"jit_stored" {
  func.func public @main(%arg0: tensor<70x70xf32>, %arg1: tensor<300000xui32>, %arg2: tensor<2xui32>) -> (tensor<70x70xf32>, tensor<70x70xf32>, tensor<69x68xf32>, tensor<70x70xf32>, tensor<70x3xf32>, tensor<70x70xi32>, tensor<70x70xf32>, tensor<70x35xcomplex<f32>>, tensor<ui32>, tensor<2xui32>) {
    %0 = "stablehlo.slice"(%arg0) {start_indices = array<i64: 0, 0>, limit_indices = array<i64: 70, 70>, strides = array<i64: 1, 2>} : (tensor<70x70xf32>) -> tensor<70x35xf32>
    %1 = "stablehlo.slice"(%arg0) {start_indices = array<i64: 0, 1>, limit_indices = array<i64: 70, 70>, strides = array<i64: 1, 2>} : (tensor<70x70xf32>) -> tensor<70x35xf32>
    %2 = "stablehlo.complex"(%0, %1) : (tensor<70x35xf32>, tensor<70x35xf32>) -> tensor<70x35xcomplex<f32>>
    %3 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.erf"} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %4 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.erfc"} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %5 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.erf_inv"} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %6 = "stablehlo.custom_call"(%3, %4, %5) {call_target_name = "hotforge.fma"} : (tensor<70x70xf32>, tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %7 = "stablehlo.transpose"(%arg0) {permutation = array<i64: 1, 0>} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %8 = "stablehlo.custom_call"(%7) {call_target_name = "hotforge.pack", batching_dimensions = array<i64>, contracting_dimensions = array<i64: 0>, panel = 64 : i64} : (tensor<70x70xf32>) -> tensor<2x70x64xf32>
    %9 = "stablehlo.custom_call"(%arg0, %8) {call_target_name = "hotforge.packed_dot", lhs_batching_dimensions = array<i64>, lhs_contracting_dimensions = array<i64: 1>} : (tensor<70x70xf32>, tensor<2x70x64xf32>) -> tensor<70x70xf32>
    %10 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.windows", window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 1, 1>, window_dilations = array<i64: 1, 1>} : (tensor<70x70xf32>) -> tensor<69x68x2x3xf32>
    %11 = "stablehlo.custom_call"(%10) {call_target_name = "hotforge.fold", dimensions = array<i64: 2, 3>, combiner = "maximum", chunk = 0 : i64} : (tensor<69x68x2x3xf32>) -> tensor<69x68xf32>
    %12 = "stablehlo.custom_call"(%arg0) {call_target_name = "hotforge.scan", dimension = 1 : i64, combiner = "add", reverse = true} : (tensor<70x70xf32>) -> tensor<70x70xf32>
    %13 = "stablehlo.bitcast_convert"(%arg0) : (tensor<70x70xf32>) -> tensor<70x70xui32>
    %14 = "stablehlo.constant"() {value = dense<2147483648> : tensor<ui32>} : () -> tensor<ui32>
    %15 = "stablehlo.broadcast_in_dim"(%14) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<70x70xui32>
    %16 = "stablehlo.constant"() {value = dense<31> : tensor<ui32>} : () -> tensor<ui32>
    %17 = "stablehlo.broadcast_in_dim"(%16) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<70x70xui32>
    %18 = "stablehlo.shift_right_arithmetic"(%13, %17) : (tensor<70x70xui32>, tensor<70x70xui32>) -> tensor<70x70xui32>
    %19 = "stablehlo.or"(%18, %15) : (tensor<70x70xui32>, tensor<70x70xui32>) -> tensor<70x70xui32>
    %20 = "stablehlo.xor"(%13, %19) : (tensor<70x70xui32>, tensor<70x70xui32>) -> tensor<70x70xui32>
    %21 = "stablehlo.not"(%20) : (tensor<70x70xui32>) -> tensor<70x70xui32>
    %22 = "stablehlo.custom_call"(%21) {call_target_name = "hotforge.arg_sort", k = 3 : i64} : (tensor<70x70xui32>) -> tensor<70x3xi32>
    %23 = "stablehlo.gather"(%arg0, %22) {dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1>} : (tensor<70x70xf32>, tensor<70x3xi32>) -> tensor<70x3xf32>
    %24 = "stablehlo.iota"() {iota_dimension = 1 : i64} : () -> tensor<70x70xi32>
    %25 = "stablehlo.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
    %26 = "stablehlo.broadcast_in_dim"(%25) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<70x70xf32>
    %27 = "stablehlo.compare"(%arg0, %26) {comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xi1>
    %28 = "stablehlo.select"(%27, %26, %arg0) : (tensor<70x70xi1>, tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %29 = "stablehlo.compare"(%arg0, %arg0) {comparison_direction = #stablehlo<comparison_direction NE>} : (tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xi1>
    %30 = "stablehlo.constant"() {value = dense<0x7FC00000> : tensor<f32>} : () -> tensor<f32>
    %31 = "stablehlo.broadcast_in_dim"(%30) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<70x70xf32>
    %32 = "stablehlo.select"(%29, %31, %28) : (tensor<70x70xi1>, tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %33 = "stablehlo.bitcast_convert"(%32) : (tensor<70x70xf32>) -> tensor<70x70xui32>
    %34 = "stablehlo.shift_right_arithmetic"(%33, %17) : (tensor<70x70xui32>, tensor<70x70xui32>) -> tensor<70x70xui32>
    %35 = "stablehlo.or"(%34, %15) : (tensor<70x70xui32>, tensor<70x70xui32>) -> tensor<70x70xui32>
    %36 = "stablehlo.xor"(%33, %35) : (tensor<70x70xui32>, tensor<70x70xui32>) -> tensor<70x70xui32>
    %37 = "stablehlo.custom_call"(%36) {call_target_name = "hotforge.arg_sort", k = 70 : i64} : (tensor<70x70xui32>) -> tensor<70x70xi32>
    %38 = "stablehlo.gather"(%24, %37) {dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1>} : (tensor<70x70xi32>, tensor<70x70xi32>) -> tensor<70x70xi32>
    %39 = "stablehlo.iota"() {iota_dimension = 0 : i64} : () -> tensor<70x70xi32>
    %40 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
    %41 = "stablehlo.compare"(%24, %39) {comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<70x70xi32>, tensor<70x70xi32>) -> tensor<70x70xi1>
    %42 = "stablehlo.convert"(%41) : (tensor<70x70xi1>) -> tensor<70x70xf32>
    %43 = "stablehlo.constant"() {value = dense<70.0> : tensor<f32>} : () -> tensor<f32>
    %44 = "stablehlo.broadcast_in_dim"(%43) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> tensor<70x70xf32>
    %45 = "stablehlo.custom_call"(%42, %44, %arg0) {call_target_name = "hotforge.fma"} : (tensor<70x70xf32>, tensor<70x70xf32>, tensor<70x70xf32>) -> tensor<70x70xf32>
    %46:3 = "stablehlo.custom_call"(%45) {call_target_name = "hotforge.lu"} : (tensor<70x70xf32>) -> (tensor<70x70xf32>, tensor<70xi32>, tensor<70xi32>)
    %47 = "stablehlo.slice"(%arg0) {start_indices = array<i64: 0, 0>, limit_indices = array<i64: 1, 69>, strides = array<i64: 1, 2>} : (tensor<70x70xf32>) -> tensor<1x35xf32>
    %48 = "stablehlo.slice"(%arg0) {start_indices = array<i64: 0, 1>, limit_indices = array<i64: 1, 70>, strides = array<i64: 1, 2>} : (tensor<70x70xf32>) -> tensor<1x35xf32>
    %49 = "stablehlo.complex"(%47, %48) : (tensor<1x35xf32>, tensor<1x35xf32>) -> tensor<1x35xcomplex<f32>>
    %50 = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
    %51 = "stablehlo.custom_call"(%2) {call_target_name = "hotforge.reinterpret"} : (tensor<70x35xcomplex<f32>>) -> tensor<70x35x2xf32>
    %52 = "stablehlo.custom_call"(%49) {call_target_name = "hotforge.reinterpret"} : (tensor<1x35xcomplex<f32>>) -> tensor<1x35x2xf32>
    %53 = "stablehlo.dynamic_update_slice"(%51, %52, %50, %40, %40) : (tensor<70x35x2xf32>, tensor<1x35x2xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<70x35x2xf32>
    %54 = "stablehlo.custom_call"(%53) {call_target_name = "hotforge.reinterpret"} : (tensor<70x35x2xf32>) -> tensor<70x35xcomplex<f32>>
    %55 = "stablehlo.constant"() {value = dense<3> : tensor<ui32>} : () -> tensor<ui32>
    %56 = "stablehlo.broadcast_in_dim"(%55) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<300000xui32>
    %57 = "stablehlo.constant"() {value = dense<29> : tensor<ui32>} : () -> tensor<ui32>
    %58 = "stablehlo.custom_call"(%arg1, %56) {call_target_name = "hotforge.rotate_left"} : (tensor<300000xui32>, tensor<300000xui32>) -> tensor<300000xui32>
    %59 = "stablehlo.custom_call"(%58) {call_target_name = "hotforge.fold", dimensions = array<i64: 0>, combiner = "add", chunk = 16384 : i64} : (tensor<300000xui32>) -> tensor<19xui32>
    %60 = "stablehlo.custom_call"(%59) {call_target_name = "hotforge.fold", dimensions = array<i64: 0>, combiner = "add", chunk = 0 : i64} : (tensor<19xui32>) -> tensor<ui32>
    %61 = "stablehlo.slice"(%arg2) {start_indices = array<i64: 0>, limit_indices = array<i64: 1>, strides = array<i64: 1>} : (tensor<2xui32>) -> tensor<1xui32>
    %62 = "stablehlo.reshape"(%61) : (tensor<1xui32>) -> tensor<ui32>
    %63 = "stablehlo.slice"(%arg2) {start_indices = array<i64: 1>, limit_indices = array<i64: 2>, strides = array<i64: 1>} : (tensor<2xui32>) -> tensor<1xui32>
    %64 = "stablehlo.reshape"(%63) : (tensor<1xui32>) -> tensor<ui32>
    %65 = "stablehlo.broadcast_in_dim"(%62) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %66 = "stablehlo.broadcast_in_dim"(%64) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %67 = "stablehlo.xor"(%62, %64) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
    %68 = "stablehlo.constant"() {value = dense<466688986> : tensor<ui32>} : () -> tensor<ui32>
    %69 = "stablehlo.xor"(%67, %68) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
    %70 = "stablehlo.broadcast_in_dim"(%69) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %71 = "stablehlo.add"(%61, %65) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %72 = "stablehlo.add"(%63, %66) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %73 = "stablehlo.add"(%71, %72) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %74 = "stablehlo.constant"() {value = dense<13> : tensor<ui32>} : () -> tensor<ui32>
    %75 = "stablehlo.broadcast_in_dim"(%74) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %76 = "stablehlo.custom_call"(%72, %75) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %77 = "stablehlo.xor"(%73, %76) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %78 = "stablehlo.add"(%73, %77) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %79 = "stablehlo.constant"() {value = dense<15> : tensor<ui32>} : () -> tensor<ui32>
    %80 = "stablehlo.broadcast_in_dim"(%79) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %81 = "stablehlo.custom_call"(%77, %80) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %82 = "stablehlo.xor"(%78, %81) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %83 = "stablehlo.add"(%78, %82) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %84 = "stablehlo.constant"() {value = dense<26> : tensor<ui32>} : () -> tensor<ui32>
    %85 = "stablehlo.broadcast_in_dim"(%84) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %86 = "stablehlo.custom_call"(%82, %85) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %87 = "stablehlo.xor"(%83, %86) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %88 = "stablehlo.add"(%83, %87) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %89 = "stablehlo.constant"() {value = dense<6> : tensor<ui32>} : () -> tensor<ui32>
    %90 = "stablehlo.broadcast_in_dim"(%89) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %91 = "stablehlo.custom_call"(%87, %90) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %92 = "stablehlo.xor"(%88, %91) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %93 = "stablehlo.add"(%66, %88) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %94 = "stablehlo.constant"() {value = dense<1> : tensor<ui32>} : () -> tensor<ui32>
    %95 = "stablehlo.add"(%69, %94) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
    %96 = "stablehlo.broadcast_in_dim"(%95) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %97 = "stablehlo.add"(%92, %96) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %98 = "stablehlo.add"(%93, %97) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %99 = "stablehlo.constant"() {value = dense<17> : tensor<ui32>} : () -> tensor<ui32>
    %100 = "stablehlo.broadcast_in_dim"(%99) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %101 = "stablehlo.custom_call"(%97, %100) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %102 = "stablehlo.xor"(%98, %101) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %103 = "stablehlo.add"(%98, %102) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %104 = "stablehlo.broadcast_in_dim"(%57) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %105 = "stablehlo.custom_call"(%102, %104) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %106 = "stablehlo.xor"(%103, %105) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %107 = "stablehlo.add"(%103, %106) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %108 = "stablehlo.constant"() {value = dense<16> : tensor<ui32>} : () -> tensor<ui32>
    %109 = "stablehlo.broadcast_in_dim"(%108) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %110 = "stablehlo.custom_call"(%106, %109) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %111 = "stablehlo.xor"(%107, %110) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %112 = "stablehlo.add"(%107, %111) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %113 = "stablehlo.constant"() {value = dense<24> : tensor<ui32>} : () -> tensor<ui32>
    %114 = "stablehlo.broadcast_in_dim"(%113) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %115 = "stablehlo.custom_call"(%111, %114) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %116 = "stablehlo.xor"(%112, %115) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %117 = "stablehlo.add"(%70, %112) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %118 = "stablehlo.constant"() {value = dense<2> : tensor<ui32>} : () -> tensor<ui32>
    %119 = "stablehlo.add"(%62, %118) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
    %120 = "stablehlo.broadcast_in_dim"(%119) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %121 = "stablehlo.add"(%116, %120) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %122 = "stablehlo.add"(%117, %121) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %123 = "stablehlo.custom_call"(%121, %75) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %124 = "stablehlo.xor"(%122, %123) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %125 = "stablehlo.add"(%122, %124) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %126 = "stablehlo.custom_call"(%124, %80) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %127 = "stablehlo.xor"(%125, %126) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %128 = "stablehlo.add"(%125, %127) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %129 = "stablehlo.custom_call"(%127, %85) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %130 = "stablehlo.xor"(%128, %129) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %131 = "stablehlo.add"(%128, %130) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %132 = "stablehlo.custom_call"(%130, %90) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %133 = "stablehlo.xor"(%131, %132) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %134 = "stablehlo.add"(%65, %131) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %135 = "stablehlo.add"(%64, %55) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
    %136 = "stablehlo.broadcast_in_dim"(%135) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %137 = "stablehlo.add"(%133, %136) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %138 = "stablehlo.add"(%134, %137) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %139 = "stablehlo.custom_call"(%137, %100) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %140 = "stablehlo.xor"(%138, %139) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %141 = "stablehlo.add"(%138, %140) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %142 = "stablehlo.custom_call"(%140, %104) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %143 = "stablehlo.xor"(%141, %142) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %144 = "stablehlo.add"(%141, %143) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %145 = "stablehlo.custom_call"(%143, %109) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %146 = "stablehlo.xor"(%144, %145) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %147 = "stablehlo.add"(%144, %146) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %148 = "stablehlo.custom_call"(%146, %114) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %149 = "stablehlo.xor"(%147, %148) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %150 = "stablehlo.add"(%66, %147) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %151 = "stablehlo.constant"() {value = dense<4> : tensor<ui32>} : () -> tensor<ui32>
    %152 = "stablehlo.add"(%69, %151) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
    %153 = "stablehlo.broadcast_in_dim"(%152) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %154 = "stablehlo.add"(%149, %153) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %155 = "stablehlo.add"(%150, %154) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %156 = "stablehlo.custom_call"(%154, %75) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %157 = "stablehlo.xor"(%155, %156) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %158 = "stablehlo.add"(%155, %157) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %159 = "stablehlo.custom_call"(%157, %80) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %160 = "stablehlo.xor"(%158, %159) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %161 = "stablehlo.add"(%158, %160) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %162 = "stablehlo.custom_call"(%160, %85) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %163 = "stablehlo.xor"(%161, %162) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %164 = "stablehlo.add"(%161, %163) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %165 = "stablehlo.custom_call"(%163, %90) {call_target_name = "hotforge.rotate_left"} : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %166 = "stablehlo.xor"(%164, %165) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %167 = "stablehlo.add"(%70, %164) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %168 = "stablehlo.constant"() {value = dense<5> : tensor<ui32>} : () -> tensor<ui32>
    %169 = "stablehlo.add"(%62, %168) : (tensor<ui32>, tensor<ui32>) -> tensor<ui32>
    %170 = "stablehlo.broadcast_in_dim"(%169) {broadcast_dimensions = array<i64>} : (tensor<ui32>) -> tensor<1xui32>
    %171 = "stablehlo.add"(%166, %170) : (tensor<1xui32>, tensor<1xui32>) -> tensor<1xui32>
    %172 = "stablehlo.concatenate"(%167, %171) {dimension = 0 : i64} : (tensor<1xui32>, tensor<1xui32>) -> tensor<2xui32>
    "func.return"(%6, %9, %11, %12, %23, %38, %46#0, %54, %60, %172) : (tensor<70x70xf32>, tensor<70x70xf32>, tensor<69x68xf32>, tensor<70x70xf32>, tensor<70x3xf32>, tensor<70x70xi32>, tensor<70x70xf32>, tensor<70x35xcomplex<f32>>, tensor<ui32>, tensor<2xui32>) -> ()
  }
}
