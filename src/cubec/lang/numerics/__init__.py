"""The math functions that are no ops. Each is written out in ops, so every target takes the same steps."""
