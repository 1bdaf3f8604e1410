"""Walks a kernel's syntax tree and writes IR. `translation.translate` is the entry point.

The walker's class is built up in layers: `expressions.py`, `branches.py`, `loops.py` and `statements.py`.
A variable that run-time control flow assigns becomes a `Cell` (`variables.py`), and so does a changed field
of an object (`constructs.py`). `python_functions.call` picks what stands in for a function of Python's or
NumPy's. `Session` describes how a walk starts again when a guess turns out wrong.
"""
