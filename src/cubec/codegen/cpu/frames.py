"""Gives a function whose frame might overflow a thread's stack a stack of its own, in the scratch memory."""

from cubec.codegen.mlir.builder import FunctionBuilder
from cubec.codegen.mlir.model import I8, I32, PTR, MlirFunction, V

MOST_STACK_BYTES = 4 << 20
"""What a kernel may take of its caller's stack. It is half of what a thread has by default."""
SPARE_STACK_BYTES = 1 << 20
"""For what runs below the frame: the C library, and signal handlers."""
_ALIGNMENT = 64


def frame_bound(function: MlirFunction) -> int:
    """Its stack memory, and a place to spill each of its values to. A real frame is a small part of this."""
    total = 0
    for block in function.blocks:
        for name, operands, result, attributes, *_ in block.instructions:
            if name == "llvm.alloca":
                total += attributes["item"].bytes * operands[0].constant + attributes["align"]
            elif result:
                total += max(result.ty.bytes, 8)
    return total + -total % _ALIGNMENT


def entry_on_own_stack(body: MlirFunction, stack_top: int) -> MlirFunction:
    """Takes the symbol of `body`, and calls it with the stack pointer `stack_top` bytes into the scratch."""
    b = FunctionBuilder(body.symbol)
    b.function.attributes = dict(body.attributes)
    # The optimiser would drop the last restore as needless, and make the call a jump.
    b.function.flags, body.flags = ("noinline", "optnone"), ("noinline",)
    # Windows' probes would take the scratch for a part of the thread's stack that is yet to be committed.
    body.attributes["no-stack-arg-probe"] = ""
    params = [b.param(param.ty, param.hint or "") for param in body.params]
    first_cube, _, scratch = params[2:5]
    # A size that is not constant makes LLVM find this frame through its own register, not the stack pointer.
    anchor = b.op("llvm.alloca", PTR, b.resize(b.arith("andi", first_cube, 1), I32), item=I8, align=1)
    home = b.intrinsic("stacksave", PTR)
    body.symbol, body.is_internal = f"{body.symbol}.body", True
    body.params.append(V(PTR, hint="anchor"))
    b.do("llvm.call_intrinsic", b.offset(scratch, stack_top), callee="llvm.stackrestore")
    b.do("func.call", *params, anchor, callee=body.symbol)
    b.do("llvm.call_intrinsic", home, callee="llvm.stackrestore")
    b.return_()
    return b.finish()
