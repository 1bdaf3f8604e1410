// mlir-opt reduction.mlir --convert-linalg-to-parallel-loops '--scf-parallel-loop-tiling=parallel-loop-tile-sizes=32 no-min-max-bounds' --gpu-map-parallel-loops --convert-parallel-loops-to-gpu --canonicalize --gpu-launch-sink-index-computations --gpu-kernel-outlining --lower-affine --canonicalize --cse --mlir-print-op-generic
"builtin.module"() ({
  "func.func"() <{function_type = (memref<?x?xf32>, memref<?xf32>) -> (), sym_name = "reduction"}> ({
  ^bb0(%arg3: memref<?x?xf32>, %arg4: memref<?xf32>):
    %13 = "arith.constant"() <{value = 32 : index}> : () -> index
    %14 = "arith.constant"() <{value = 1 : index}> : () -> index
    %15 = "arith.constant"() <{value = 0 : index}> : () -> index
    %16 = "memref.dim"(%arg3, %15) : (memref<?x?xf32>, index) -> index
    %17 = "arith.cmpi"(%16, %15) <{predicate = 3 : i64}> : (index, index) -> i1
    %18 = "arith.subi"(%15, %16) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %19 = "arith.subi"(%16, %14) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %20 = "arith.select"(%17, %18, %19) : (i1, index, index) -> index
    %21 = "arith.divsi"(%20, %13) : (index, index) -> index
    %22 = "arith.subi"(%15, %21) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %23 = "arith.addi"(%21, %14) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
    %24 = "arith.select"(%17, %22, %23) : (i1, index, index) -> index
    "gpu.launch_func"(%24, %14, %14, %13, %14, %14, %arg3, %arg4) <{kernel = @reduction_kernel::@reduction_kernel, operandSegmentSizes = array<i32: 0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 2, 0>}> : (index, index, index, index, index, index, memref<?x?xf32>, memref<?xf32>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
  "gpu.module"() <{sym_name = "reduction_kernel"}> ({
    "gpu.func"() <{function_type = (memref<?x?xf32>, memref<?xf32>) -> (), known_block_size = array<i32: 32, 1, 1>}> ({
    ^bb0(%arg0: memref<?x?xf32>, %arg1: memref<?xf32>):
      %0 = "arith.constant"() <{value = 32 : index}> : () -> index
      %1 = "arith.constant"() <{value = 1 : index}> : () -> index
      %2 = "arith.constant"() <{value = 0 : index}> : () -> index
      %3 = "gpu.block_id"() <{dimension = #gpu<dim x>}> : () -> index
      %4 = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
      %5 = "memref.dim"(%arg0, %2) : (memref<?x?xf32>, index) -> index
      %6 = "memref.dim"(%arg0, %1) : (memref<?x?xf32>, index) -> index
      %7 = "arith.muli"(%3, %0) <{overflowFlags = #arith.overflow<nsw>}> : (index, index) -> index
      %8 = "arith.addi"(%4, %7) <{overflowFlags = #arith.overflow<none>}> : (index, index) -> index
      %9 = "arith.cmpi"(%8, %5) <{predicate = 6 : i64}> : (index, index) -> i1
      "scf.if"(%9) ({
        "scf.for"(%2, %6, %1) ({
        ^bb0(%arg2: index):
          %10 = "memref.load"(%arg0, %8, %arg2) <{nontemporal = false}> : (memref<?x?xf32>, index, index) -> f32
          %11 = "memref.load"(%arg1, %8) <{nontemporal = false}> : (memref<?xf32>, index) -> f32
          %12 = "arith.addf"(%11, %10) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          "memref.store"(%12, %arg1, %8) <{nontemporal = false}> : (f32, memref<?xf32>, index) -> ()
          "scf.yield"() : () -> ()
        }) : (index, index, index) -> ()
        "scf.yield"() : () -> ()
      }, {
      }) : (i1) -> ()
      "gpu.return"() : () -> ()
    }) {gpu.kernel, sym_name = "reduction_kernel", workgroup_attributions = 0 : i64} : () -> ()
  }) : () -> ()
}) {gpu.container_module} : () -> ()

