"""How large an input may be. Each limit is far above real kernels, and is tested before the work is done."""

MAX_SOURCE_BYTES = 16 << 20
MAX_WORDS = 2_000_000
"""The names, numbers, line ends and semicolons of a module's text."""
MAX_NESTING = 256
"""Blocks inside blocks after inlining, counting each `else if`. And calls inside calls."""
MAX_OPS = 100_000
"""In one kernel, after inlining and unrolling."""
MAX_MODULE_OPS = 250_000
"""In a module as it is written, and in all the kernels of one compile."""
OPS_IN_A_ROUTINE = 40
"""What an op counts for if it expands into many, as `sin` does."""
OPS_IN_AN_EMULATION = 10
"""And if it expands into a few, as an `add` of bf16 does."""
OPERANDS_IN_AN_OP = 100
CHARACTERS_IN_AN_OP = 1000
"""So many more of a table or of a message count as one more op, since each copy of the op repeats them."""
MAX_TILE_ITEMS = 1 << 20
MAX_RANK = 16
MAX_ERRORS = 100
"""That the parser, or one check, reports."""
