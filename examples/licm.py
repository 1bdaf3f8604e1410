"""Loop-invariant code motion, on the public pass API.

    cubec opt examples/matmul.cube --passes inline,examples/licm.py:licm
    cubec compile examples/matmul.cube --target ptx --passes examples/licm.py:licm

From Python, give `passes=[licm]` to `cubec.compile`, `client.kernel` or `@cubec.kernel`.
"""

from cubec.ir import Rewriter, Statement

# Any other statement that acts may be a barrier or an atomic, after which other units' stores show.
ORDERS_NO_MEMORY = {"store", "if", "switch", "for", "loop", "break", "continue", "return", "assert", "print"}


def licm(kernel: Rewriter) -> None:
    """Moves what gives the same value in every iteration to just before its loop."""
    # Inner loops go first, so that what leaves one can then leave the next.
    for loop in reversed(list(kernel.statements("for", "loop"))):
        (body,) = loop.regions
        writes = loop.writes
        synchronises = any(
            each.effect == "acts" and each.opcode not in ORDERS_NO_MEMORY for each in body.statements()
        )
        always_runs = has_an_iteration(kernel, loop)
        for statement in body:
            if not any(map(body.defines, statement.operands)):
                # No pure op can fault, not even a division by zero, so it may run where the loop would not.
                # Plane ops are not pure: they depend on which units are still in the loop.
                if statement.effect == "pure":
                    statement.move_before(loop)
                elif statement.opcode == "load" and always_runs and not synchronises:
                    (memory,) = statement.reads
                    if not any(kernel.may_alias(memory, written) for written in writes):
                        statement.move_before(loop)
            # A load can fault, so it must not move ahead of a jump that could skip it.
            always_runs = always_runs and not may_jump(statement)


def has_an_iteration(kernel: Rewriter, loop: Statement) -> bool:
    if loop.opcode == "loop":
        return True
    (_, latest_start), (earliest_stop, _), (least_step, greatest_step) = map(kernel.range, loop.operands)
    # A step is read as signed. One below 128 is positive in every type.
    return latest_start < earliest_stop and least_step > 0 and greatest_step < 128


def may_jump(statement: Statement) -> bool:
    inside = [inner for region in statement.regions for inner in region.statements()]
    return any(each.opcode in ("break", "continue", "return") for each in (statement, *inside))
