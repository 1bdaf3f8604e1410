"""Translates a `gpu.func` of upstream MLIR's dialects, through the Builder."""
