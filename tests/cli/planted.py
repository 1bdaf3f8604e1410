"""The command with a bug planted in the CPU's back end, and a kernel that shows it.

`python -m tests.cli.planted run …` is that command. Turn the cache off for it.
"""

import random
import sys

from cubec.cli.main import main
from cubec.codegen.mlir import values
from cubec.ir import ops


def plant(setitem):
    """An integer xor becomes an or."""
    setitem(values._ON_INTEGERS, ops.Xor, values._ON_INTEGERS[ops.Or])


def kernel(seed):
    """Over 300 ops that all count, with branches, loops and calls. One of them, in the middle, is an xor."""
    rng = random.Random(seed)
    lines = ["%i = absolute_pos", "%v0 = load %x[%i]", "%sum: var<u32> = alloc 1"]
    for n in range(1, 141):
        last, other, new = f"%v{n - 1}", f"%v{rng.randrange(n)}", f"%v{n}"
        add = f"%old = load %sum; %new = add %old, {other}; store %sum, %new"
        if n == 71:
            lines += [f"%odd = mul {other}, 2654435761", f"{new} = xor {last}, %odd"]
        elif n % 10 == 0:
            lines += [f"%c{n} = lt {last}, {other}", f"if %c{n} {{ {add} }} else {{ store %z[%i], {last} }}"]
            lines += [f"{new} = call @mix({last}, {other})"]
        elif n % 10 == 5:
            lines += [f"for %k in range(3) {{ {add} }}", f"%s{n} = load %sum", f"{new} = add {last}, %s{n}"]
        else:
            opcode = rng.choice(["mul", "shr", "max", "sub"])
            lines += [f"%t{n} = {opcode} {other}, {rng.randrange(3, 30)}", f"{new} = add {last}, %t{n}"]
    return "\n".join(
        [
            "func @mix(%a: u32, %b: u32) -> u32 { %c = mul %a, 33; %d = add %c, %b; return %d }",
            "kernel @k(%x: buffer<u32>, %y: mut buffer<u32>, %z: mut buffer<u32>) cube_dim(8) {",
            *lines,
            "store %y[%i], %v140",
            "}\n",
        ]
    )


if __name__ == "__main__":
    plant(dict.__setitem__)
    sys.exit(main())
