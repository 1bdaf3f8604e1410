// y = x transposed, through a tile in workgroup memory. Launch one block for each 16 by 16 tile of x.
// This is MLIR's generic form, which `mlir-opt --mlir-print-op-generic` prints.
!matrix = memref<?x?xf32>
!tile = memref<16x17xf32, #gpu.address_space<workgroup>>

"gpu.module"() <{sym_name = "kernels"}> ({
  "gpu.func"() <{function_type = (!matrix, !matrix) -> (), known_block_size = array<i32: 16, 16, 1>}> ({
  ^bb0(%x: !matrix, %y: !matrix, %tile: !tile):
    %c0 = "arith.constant"() <{value = 0 : index}> : () -> index
    %c1 = "arith.constant"() <{value = 1 : index}> : () -> index
    %c16 = "arith.constant"() <{value = 16 : index}> : () -> index
    %rows = "memref.dim"(%x, %c0) : (!matrix, index) -> index
    %columns = "memref.dim"(%x, %c1) : (!matrix, index) -> index
    %tx = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
    %ty = "gpu.thread_id"() <{dimension = #gpu<dim y>}> : () -> index
    %bx = "gpu.block_id"() <{dimension = #gpu<dim x>}> : () -> index
    %by = "gpu.block_id"() <{dimension = #gpu<dim y>}> : () -> index
    %left = "arith.muli"(%bx, %c16) : (index, index) -> index
    %top = "arith.muli"(%by, %c16) : (index, index) -> index

    %row = "arith.addi"(%top, %ty) : (index, index) -> index
    %column = "arith.addi"(%left, %tx) : (index, index) -> index
    %reads = "func.call"(%row, %column, %rows, %columns) <{callee = @inside}> : (index, index, index, index) -> i1
    "scf.if"(%reads) ({
      %item = "memref.load"(%x, %row, %column) : (!matrix, index, index) -> f32
      "memref.store"(%item, %tile, %ty, %tx) : (f32, !tile, index, index) -> ()
      "scf.yield"() : () -> ()
    }, {}) : (i1) -> ()

    "gpu.barrier"() : () -> ()

    %i = "arith.addi"(%left, %ty) : (index, index) -> index
    %j = "arith.addi"(%top, %tx) : (index, index) -> index
    %writes = "func.call"(%j, %i, %rows, %columns) <{callee = @inside}> : (index, index, index, index) -> i1
    "scf.if"(%writes) ({
      %item = "memref.load"(%tile, %tx, %ty) : (!tile, index, index) -> f32
      "memref.store"(%item, %y, %i, %j) : (f32, !matrix, index, index) -> ()
      "scf.yield"() : () -> ()
    }, {}) : (i1) -> ()
    "gpu.return"() : () -> ()
  }) {gpu.kernel, sym_name = "transpose", workgroup_attributions = 1 : i64} : () -> ()

  "func.func"() <{sym_name = "inside", function_type = (index, index, index, index) -> i1}> ({
  ^bb0(%row: index, %column: index, %rows: index, %columns: index):
    // Predicate 2 is slt.
    %above = "arith.cmpi"(%row, %rows) <{predicate = 2 : i64}> : (index, index) -> i1
    %before = "arith.cmpi"(%column, %columns) <{predicate = 2 : i64}> : (index, index) -> i1
    %both = "arith.andi"(%above, %before) : (i1, i1) -> i1
    "func.return"(%both) : (i1) -> ()
  }) : () -> ()
}) : () -> ()
