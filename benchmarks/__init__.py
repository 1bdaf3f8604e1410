"""A package, so that `python -m benchmarks.tiles` finds it before any installed one of the same name."""
