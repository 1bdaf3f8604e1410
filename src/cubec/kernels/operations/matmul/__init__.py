"""`matmul`, `int4_matmul` and `quantize_int4`, written in tiles."""
