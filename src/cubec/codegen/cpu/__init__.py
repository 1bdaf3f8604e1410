"""The CPU: units are SIMD lanes, a gang of them is one vector, and barriers split the loop over gangs.

`emitter.py` is the entry point. One object lowers a kernel, and its class is built up in layers, each of
which overrides `compute`, `access` or `control` for its own cases:

- `gang.py`: values, which are uniform, affine or vectors.
- `accesses.py`, then `records.py`, then `atomics.py`: memory.
- `scalarising.py` and `polls.py`, then `control.py`: control flow.
- `faults.py` and `routines.py`: checks, and calls of math functions.
- `cube.py`: the loops over cubes, phases and gangs.

The other modules are analyses and helpers that those call.
"""
