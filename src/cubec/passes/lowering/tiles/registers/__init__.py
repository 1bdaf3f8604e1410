"""Lowers tiles for a GPU, where each is spread over the registers of a cube's units.

`lowering.py` runs these steps, and repeats the last two until the kernel fits in shared memory:

1. `streams.py` chooses the loads that are staged in shared memory ahead of their use. `rotation.py` and
   `grid.py` then rearrange the loops.
2. `products.py` chooses each matmul's instructions, and `inference.py` gives every tile its layouts.
3. `assembly.py` writes the units' code through `emitter.py`, and `barriers.py` removes the needless barriers.

Read `layouts.py` and `fragments.py` first, since every step uses their terms.
"""

from cubec.passes.lowering.tiles.registers.lowering import lower as lower
