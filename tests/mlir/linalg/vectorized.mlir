// Each block takes a tile of 8 by 16, and each thread one of 2 by 4, which it computes in vectors.
module attributes {transform.with_named_sequence} {
  func.func @vectorized(%a: memref<24x10xf32>, %b: memref<10x32xf32>, %c: memref<24x32xf32>) {
    linalg.matmul ins(%a, %b : memref<24x10xf32>, memref<10x32xf32>) outs(%c : memref<24x32xf32>)
    return
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %func = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    %matmul = transform.structured.match ops{["linalg.matmul"]} in %func : (!transform.any_op) -> !transform.any_op
    %block, %blocks = transform.structured.tile_using_forall %matmul tile_sizes [8, 16]
      (mapping = [#gpu.block<y>, #gpu.block<x>]) : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %thread, %threads = transform.structured.tile_using_forall %block tile_sizes [2, 4]
      (mapping = [#gpu.thread<y>, #gpu.thread<x>]) : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %step, %steps = transform.structured.tile_using_for %thread tile_sizes [0, 0, 3]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.structured.vectorize %step vector_sizes [2, 4, 3] : !transform.any_op
    %launch = transform.gpu.map_forall_to_blocks %func generate_gpu_launch : (!transform.any_op) -> !transform.any_op
    transform.gpu.map_nested_forall_to_threads %launch block_dims = [4, 4, 1] : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
