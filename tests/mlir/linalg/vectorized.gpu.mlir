// mlir-opt vectorized.mlir --transform-interpreter --test-transform-dialect-erase-schedule --canonicalize --gpu-launch-sink-index-computations --gpu-kernel-outlining --lower-affine --canonicalize --cse --mlir-print-op-generic
#map = affine_map<(d0, d1) -> (d0, 0, d1)>
#map1 = affine_map<(d0, d1) -> (0, d1, d0)>
#map2 = affine_map<(d0, d1) -> (d0, d1)>
"builtin.module"() ({
  "func.func"() <{function_type = (memref<24x10xf32>, memref<10x32xf32>, memref<24x32xf32>) -> (), sym_name = "vectorized"}> ({
  ^bb0(%arg4: memref<24x10xf32>, %arg5: memref<10x32xf32>, %arg6: memref<24x32xf32>):
    %37 = "arith.constant"() <{value = 1 : index}> : () -> index
    %38 = "arith.constant"() <{value = 4 : index}> : () -> index
    %39 = "arith.constant"() <{value = 2 : index}> : () -> index
    %40 = "arith.constant"() <{value = 3 : index}> : () -> index
    "gpu.launch_func"(%39, %40, %37, %38, %38, %37, %arg4, %arg5, %arg6) <{kernel = @vectorized_kernel::@vectorized_kernel, operandSegmentSizes = array<i32: 0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 3, 0>}> : (index, index, index, index, index, index, memref<24x10xf32>, memref<10x32xf32>, memref<24x32xf32>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
  "gpu.module"() <{sym_name = "vectorized_kernel"}> ({
    "gpu.func"() <{function_type = (memref<24x10xf32>, memref<10x32xf32>, memref<24x32xf32>) -> (), known_block_size = array<i32: 4, 4, 1>, known_grid_size = array<i32: 2, 3, 1>}> ({
    ^bb0(%arg0: memref<24x10xf32>, %arg1: memref<10x32xf32>, %arg2: memref<24x32xf32>):
      %0 = "arith.constant"() <{value = 16 : index}> : () -> index
      %1 = "arith.constant"() <{value = 8 : index}> : () -> index
      %2 = "arith.constant"() <{value = 3 : index}> : () -> index
      %3 = "arith.constant"() <{value = 10 : index}> : () -> index
      %4 = "arith.constant"() <{value = 4 : index}> : () -> index
      %5 = "ub.poison"() <{value = #ub.poison}> : () -> f32
      %6 = "arith.constant"() <{value = 0 : index}> : () -> index
      %7 = "arith.constant"() <{value = 2 : index}> : () -> index
      %8 = "gpu.block_id"() <{dimension = #gpu<dim x>}> : () -> index
      %9 = "gpu.block_id"() <{dimension = #gpu<dim y>}> : () -> index
      %10 = "arith.muli"(%9, %1) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      %11 = "arith.muli"(%8, %0) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      %12 = "memref.subview"(%arg0, %10) <{operandSegmentSizes = array<i32: 1, 1, 0, 0>, static_offsets = array<i64: -9223372036854775808, 0>, static_sizes = array<i64: 8, 10>, static_strides = array<i64: 1, 1>}> : (memref<24x10xf32>, index) -> memref<8x10xf32, strided<[10, 1], offset: ?>>
      %13 = "memref.subview"(%arg1, %11) <{operandSegmentSizes = array<i32: 1, 1, 0, 0>, static_offsets = array<i64: 0, -9223372036854775808>, static_sizes = array<i64: 10, 16>, static_strides = array<i64: 1, 1>}> : (memref<10x32xf32>, index) -> memref<10x16xf32, strided<[32, 1], offset: ?>>
      %14 = "memref.subview"(%arg2, %10, %11) <{operandSegmentSizes = array<i32: 1, 2, 0, 0>, static_offsets = array<i64: -9223372036854775808, -9223372036854775808>, static_sizes = array<i64: 8, 16>, static_strides = array<i64: 1, 1>}> : (memref<24x32xf32>, index, index) -> memref<8x16xf32, strided<[32, 1], offset: ?>>
      %15 = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
      %16 = "gpu.thread_id"() <{dimension = #gpu<dim y>}> : () -> index
      %17 = "arith.muli"(%16, %7) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      %18 = "arith.muli"(%15, %4) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      %19 = "memref.subview"(%12, %17) <{operandSegmentSizes = array<i32: 1, 1, 0, 0>, static_offsets = array<i64: -9223372036854775808, 0>, static_sizes = array<i64: 2, 10>, static_strides = array<i64: 1, 1>}> : (memref<8x10xf32, strided<[10, 1], offset: ?>>, index) -> memref<2x10xf32, strided<[10, 1], offset: ?>>
      %20 = "memref.subview"(%13, %18) <{operandSegmentSizes = array<i32: 1, 1, 0, 0>, static_offsets = array<i64: 0, -9223372036854775808>, static_sizes = array<i64: 10, 4>, static_strides = array<i64: 1, 1>}> : (memref<10x16xf32, strided<[32, 1], offset: ?>>, index) -> memref<10x4xf32, strided<[32, 1], offset: ?>>
      %21 = "memref.subview"(%14, %17, %18) <{operandSegmentSizes = array<i32: 1, 2, 0, 0>, static_offsets = array<i64: -9223372036854775808, -9223372036854775808>, static_sizes = array<i64: 2, 4>, static_strides = array<i64: 1, 1>}> : (memref<8x16xf32, strided<[32, 1], offset: ?>>, index, index) -> memref<2x4xf32, strided<[32, 1], offset: ?>>
      "scf.for"(%6, %3, %2) ({
      ^bb0(%arg3: index):
        %22 = "arith.subi"(%3, %arg3) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
        %23 = "arith.minsi"(%22, %2) : (index, index) -> index
        %24 = "memref.subview"(%19, %arg3, %23) <{operandSegmentSizes = array<i32: 1, 1, 1, 0>, static_offsets = array<i64: 0, -9223372036854775808>, static_sizes = array<i64: 2, -9223372036854775808>, static_strides = array<i64: 1, 1>}> : (memref<2x10xf32, strided<[10, 1], offset: ?>>, index, index) -> memref<2x?xf32, strided<[10, 1], offset: ?>>
        %25 = "memref.subview"(%20, %arg3, %23) <{operandSegmentSizes = array<i32: 1, 1, 1, 0>, static_offsets = array<i64: -9223372036854775808, 0>, static_sizes = array<i64: -9223372036854775808, 4>, static_strides = array<i64: 1, 1>}> : (memref<10x4xf32, strided<[32, 1], offset: ?>>, index, index) -> memref<?x4xf32, strided<[32, 1], offset: ?>>
        %26 = "vector.create_mask"(%7, %23) : (index, index) -> vector<2x3xi1>
        %27 = "vector.mask"(%26) ({
          %36 = "vector.transfer_read"(%24, %6, %6, %5) <{in_bounds = [true, true, true], operandSegmentSizes = array<i32: 1, 2, 1, 0>, permutation_map = #map}> : (memref<2x?xf32, strided<[10, 1], offset: ?>>, index, index, f32) -> vector<2x4x3xf32>
          "vector.yield"(%36) : (vector<2x4x3xf32>) -> ()
        }) : (vector<2x3xi1>) -> vector<2x4x3xf32>
        %28 = "vector.create_mask"(%23, %4) : (index, index) -> vector<3x4xi1>
        %29 = "vector.mask"(%28) ({
          %35 = "vector.transfer_read"(%25, %6, %6, %5) <{in_bounds = [true, true, true], operandSegmentSizes = array<i32: 1, 2, 1, 0>, permutation_map = #map1}> : (memref<?x4xf32, strided<[32, 1], offset: ?>>, index, index, f32) -> vector<2x4x3xf32>
          "vector.yield"(%35) : (vector<2x4x3xf32>) -> ()
        }) : (vector<3x4xi1>) -> vector<2x4x3xf32>
        %30 = "vector.transfer_read"(%21, %6, %6, %5) <{in_bounds = [true, true], operandSegmentSizes = array<i32: 1, 2, 1, 0>, permutation_map = #map2}> : (memref<2x4xf32, strided<[32, 1], offset: ?>>, index, index, f32) -> vector<2x4xf32>
        %31 = "arith.mulf"(%27, %29) <{fastmath = #arith.fastmath<none>}> : (vector<2x4x3xf32>, vector<2x4x3xf32>) -> vector<2x4x3xf32>
        %32 = "vector.create_mask"(%7, %4, %23) : (index, index, index) -> vector<2x4x3xi1>
        %33 = "vector.mask"(%32) ({
          %34 = "vector.multi_reduction"(%31, %30) <{kind = #vector.kind<add>, reduction_dims = array<i64: 2>}> : (vector<2x4x3xf32>, vector<2x4xf32>) -> vector<2x4xf32>
          "vector.yield"(%34) : (vector<2x4xf32>) -> ()
        }) : (vector<2x4x3xi1>) -> vector<2x4xf32>
        "vector.transfer_write"(%33, %21, %6, %6) <{in_bounds = [true, true], operandSegmentSizes = array<i32: 1, 1, 2, 0>, permutation_map = #map2}> : (vector<2x4xf32>, memref<2x4xf32, strided<[32, 1], offset: ?>>, index, index) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "gpu.barrier"() : () -> ()
      "gpu.return"() : () -> ()
    }) {gpu.kernel, sym_name = "vectorized_kernel", workgroup_attributions = 0 : i64} : () -> ()
  }) : () -> ()
}) {gpu.container_module, transform.with_named_sequence} : () -> ()

