"""The math functions that are no ops. Each is written out in ops, so every target gives the same bits."""
