// mlir-opt matmul.mlir --convert-linalg-to-parallel-loops '--scf-parallel-loop-tiling=parallel-loop-tile-sizes=8,8 no-min-max-bounds' --gpu-map-parallel-loops --convert-parallel-loops-to-gpu --canonicalize --gpu-launch-sink-index-computations --gpu-kernel-outlining --lower-affine --canonicalize --cse --mlir-print-op-generic
"builtin.module"() ({
  "func.func"() <{function_type = (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>) -> (), sym_name = "matmul"}> ({
  ^bb0(%arg4: memref<?x?xf32>, %arg5: memref<?x?xf32>, %arg6: memref<?x?xf32>):
    %22 = "arith.constant"() <{value = 8 : index}> : () -> index
    %23 = "arith.constant"() <{value = 1 : index}> : () -> index
    %24 = "arith.constant"() <{value = 0 : index}> : () -> index
    %25 = "memref.dim"(%arg4, %24) : (memref<?x?xf32>, index) -> index
    %26 = "memref.dim"(%arg5, %23) : (memref<?x?xf32>, index) -> index
    %27 = "arith.cmpi"(%25, %24) <{predicate = 3 : i64}> : (index, index) -> i1
    %28 = "arith.subi"(%24, %25) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %29 = "arith.subi"(%25, %23) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %30 = "arith.select"(%27, %28, %29) : (i1, index, index) -> index
    %31 = "arith.divsi"(%30, %22) : (index, index) -> index
    %32 = "arith.subi"(%24, %31) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %33 = "arith.addi"(%31, %23) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %34 = "arith.select"(%27, %32, %33) : (i1, index, index) -> index
    %35 = "arith.cmpi"(%26, %24) <{predicate = 3 : i64}> : (index, index) -> i1
    %36 = "arith.subi"(%24, %26) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %37 = "arith.subi"(%26, %23) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %38 = "arith.select"(%35, %36, %37) : (i1, index, index) -> index
    %39 = "arith.divsi"(%38, %22) : (index, index) -> index
    %40 = "arith.subi"(%24, %39) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %41 = "arith.addi"(%39, %23) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %42 = "arith.select"(%35, %40, %41) : (i1, index, index) -> index
    "gpu.launch_func"(%34, %42, %23, %22, %22, %23, %arg4, %arg5, %arg6) <{kernel = @matmul_kernel::@matmul_kernel, operandSegmentSizes = array<i32: 0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 3, 0>}> : (index, index, index, index, index, index, memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
  "gpu.module"() <{sym_name = "matmul_kernel"}> ({
    "gpu.func"() <{function_type = (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>) -> (), known_block_size = array<i32: 8, 8, 1>}> ({
    ^bb0(%arg0: memref<?x?xf32>, %arg1: memref<?x?xf32>, %arg2: memref<?x?xf32>):
      %0 = "arith.constant"() <{value = 8 : index}> : () -> index
      %1 = "arith.constant"() <{value = 1 : index}> : () -> index
      %2 = "arith.constant"() <{value = 0 : index}> : () -> index
      %3 = "gpu.block_id"() <{dimension = #gpu<dim x>}> : () -> index
      %4 = "gpu.block_id"() <{dimension = #gpu<dim y>}> : () -> index
      %5 = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
      %6 = "gpu.thread_id"() <{dimension = #gpu<dim y>}> : () -> index
      %7 = "memref.dim"(%arg0, %2) : (memref<?x?xf32>, index) -> index
      %8 = "memref.dim"(%arg1, %1) : (memref<?x?xf32>, index) -> index
      %9 = "memref.dim"(%arg0, %1) : (memref<?x?xf32>, index) -> index
      %10 = "arith.muli"(%3, %0) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      %11 = "arith.muli"(%4, %0) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      %12 = "arith.addi"(%5, %10) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
      %13 = "arith.addi"(%6, %11) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
      %14 = "arith.cmpi"(%12, %7) <{predicate = 6 : i64}> : (index, index) -> i1
      %15 = "arith.cmpi"(%13, %8) <{predicate = 6 : i64}> : (index, index) -> i1
      %16 = "arith.andi"(%14, %15) : (i1, i1) -> i1
      "scf.if"(%16) ({
        "scf.for"(%2, %9, %1) ({
        ^bb0(%arg3: index):
          %17 = "memref.load"(%arg0, %12, %arg3) <{nontemporal = false}> : (memref<?x?xf32>, index, index) -> f32
          %18 = "memref.load"(%arg1, %arg3, %13) <{nontemporal = false}> : (memref<?x?xf32>, index, index) -> f32
          %19 = "memref.load"(%arg2, %12, %13) <{nontemporal = false}> : (memref<?x?xf32>, index, index) -> f32
          %20 = "arith.mulf"(%17, %18) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %21 = "arith.addf"(%19, %20) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          "memref.store"(%21, %arg2, %12, %13) <{nontemporal = false}> : (f32, memref<?x?xf32>, index, index) -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }, {
      }) : (i1) -> ()
      "gpu.return"() : () -> ()
    }) {gpu.kernel, sym_name = "matmul_kernel", workgroup_attributions = 0 : i64} : () -> ()
  }) : () -> ()
}) {gpu.container_module} : () -> ()

