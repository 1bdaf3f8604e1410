// mlir-opt convolution.mlir --convert-linalg-to-parallel-loops '--scf-parallel-loop-tiling=parallel-loop-tile-sizes=1,4,8,5 no-min-max-bounds' --gpu-map-parallel-loops --convert-parallel-loops-to-gpu --canonicalize --gpu-launch-sink-index-computations --gpu-kernel-outlining --lower-affine --canonicalize --cse --mlir-print-op-generic
"builtin.module"() ({
  "func.func"() <{function_type = (memref<2x13x12x3xf32>, memref<3x3x3x5xf32>, memref<2x6x8x5xf32>) -> (), sym_name = "convolution"}> ({
  ^bb0(%arg7: memref<2x13x12x3xf32>, %arg8: memref<3x3x3x5xf32>, %arg9: memref<2x6x8x5xf32>):
    %30 = "arith.constant"() <{value = 2 : index}> : () -> index
    %31 = "arith.constant"() <{value = 1 : index}> : () -> index
    %32 = "arith.constant"() <{value = 8 : index}> : () -> index
    %33 = "arith.constant"() <{value = 4 : index}> : () -> index
    "gpu.launch_func"(%30, %30, %31, %31, %33, %32, %arg7, %arg8, %arg9) <{kernel = @convolution_kernel::@convolution_kernel, operandSegmentSizes = array<i32: 0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 3, 0>}> : (index, index, index, index, index, index, memref<2x13x12x3xf32>, memref<3x3x3x5xf32>, memref<2x6x8x5xf32>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
  "gpu.module"() <{sym_name = "convolution_kernel"}> ({
    "gpu.func"() <{function_type = (memref<2x13x12x3xf32>, memref<3x3x3x5xf32>, memref<2x6x8x5xf32>) -> (), known_block_size = array<i32: 1, 4, 8>, known_grid_size = array<i32: 2, 2, 1>}> ({
    ^bb0(%arg0: memref<2x13x12x3xf32>, %arg1: memref<3x3x3x5xf32>, %arg2: memref<2x6x8x5xf32>):
      %0 = "arith.constant"() <{value = 4 : index}> : () -> index
      %1 = "arith.constant"() <{value = 1 : index}> : () -> index
      %2 = "arith.constant"() <{value = 3 : index}> : () -> index
      %3 = "arith.constant"() <{value = 0 : index}> : () -> index
      %4 = "arith.constant"() <{value = 5 : index}> : () -> index
      %5 = "arith.constant"() <{value = 8 : index}> : () -> index
      %6 = "arith.constant"() <{value = 6 : index}> : () -> index
      %7 = "arith.constant"() <{value = 2 : index}> : () -> index
      %8 = "gpu.block_id"() <{dimension = #gpu<dim x>}> : () -> index
      %9 = "gpu.block_id"() <{dimension = #gpu<dim y>}> : () -> index
      %10 = "gpu.thread_id"() <{dimension = #gpu<dim y>}> : () -> index
      %11 = "gpu.thread_id"() <{dimension = #gpu<dim z>}> : () -> index
      %12 = "arith.muli"(%9, %0) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      "scf.for"(%3, %4, %1) ({
      ^bb0(%arg3: index):
        %13 = "arith.addi"(%10, %12) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
        %14 = "arith.cmpi"(%8, %7) <{predicate = 6 : i64}> : (index, index) -> i1
        %15 = "arith.cmpi"(%13, %6) <{predicate = 6 : i64}> : (index, index) -> i1
        %16 = "arith.andi"(%14, %15) : (i1, i1) -> i1
        %17 = "arith.cmpi"(%11, %5) <{predicate = 6 : i64}> : (index, index) -> i1
        %18 = "arith.andi"(%16, %17) : (i1, i1) -> i1
        %19 = "arith.cmpi"(%arg3, %4) <{predicate = 6 : i64}> : (index, index) -> i1
        %20 = "arith.andi"(%18, %19) : (i1, i1) -> i1
        "scf.if"(%20) ({
          "scf.for"(%3, %2, %1) ({
          ^bb0(%arg4: index):
            "scf.for"(%3, %2, %1) ({
            ^bb0(%arg5: index):
              "scf.for"(%3, %2, %1) ({
              ^bb0(%arg6: index):
                %21 = "arith.muli"(%13, %7) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
                %22 = "arith.addi"(%arg4, %21) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
                %23 = "arith.muli"(%arg5, %7) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
                %24 = "arith.addi"(%23, %11) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
                %25 = "memref.load"(%arg0, %8, %22, %24, %arg6) <{nontemporal = false}> : (memref<2x13x12x3xf32>, index, index, index, index) -> f32
                %26 = "memref.load"(%arg1, %arg4, %arg5, %arg6, %arg3) <{nontemporal = false}> : (memref<3x3x3x5xf32>, index, index, index, index) -> f32
                %27 = "memref.load"(%arg2, %8, %13, %11, %arg3) <{nontemporal = false}> : (memref<2x6x8x5xf32>, index, index, index, index) -> f32
                %28 = "arith.mulf"(%25, %26) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
                %29 = "arith.addf"(%27, %28) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
                "memref.store"(%29, %arg2, %8, %13, %11, %arg3) <{nontemporal = false}> : (f32, memref<2x6x8x5xf32>, index, index, index, index) -> ()
                "scf.yield"() : () -> ()
              }) : (index, index, index) -> ()
              "scf.yield"() : () -> ()
            }) : (index, index, index) -> ()
            "scf.yield"() : () -> ()
          }) : (index, index, index) -> ()
          "scf.yield"() : () -> ()
        }, {
        }) : (i1) -> ()
        "scf.yield"() : () -> ()
      }) : (index, index, index) -> ()
      "gpu.return"() : () -> ()
    }) {gpu.kernel, sym_name = "convolution_kernel", workgroup_attributions = 0 : i64} : () -> ()
  }) : () -> ()
}) {gpu.container_module} : () -> ()

