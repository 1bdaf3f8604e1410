"""Rewrites of structured control: jumps become flags, and a chosen block takes its construct's place."""

from collections.abc import Collection

from cubec.ir import ops
from cubec.ir.core import Block, Op, Value
from cubec.ir.writer import Writer


def replace_with_block(op: Op, block: Block) -> None:
    """Runs `block` where `op` stood. If it ends in a jump, what followed `op` is dead and goes."""
    dead = op.following() if isinstance(block.last, ops.Jump) else []
    op.block.adopt(block.statements(), op)
    for gone in (op, *dead):
        gone.remove()


class JumpRemover:
    """Makes some jumps set flags and skip ahead instead, so that control reaches the end of a construct.

    Units take the same paths as before, so plane ops see the same units. Each test has a flag of its own,
    so that a later jump which only some units take cannot make an earlier test look divergent.
    """

    def __init__(self, jumps: Collection[ops.Jump], flag_name: str, index_bits: int) -> None:
        self.jumps = set(jumps)
        self.flag_name = flag_name
        self.index_bits = index_bits
        self.holders: set[Op] = set()
        for jump in jumps:
            for ancestor in jump.ancestors():
                if ancestor in self.holders:
                    break
                self.holders.add(ancestor)
        self._flags: list[Value] = []
        """One for each test that the jump at hand must get past."""

    def to_end_of(self, block: Block, in_loop: bool = False) -> None:
        """`in_loop` says that the way on is a `break`, because the block lies in a loop that is left too."""
        statements, home = block.statements(), block
        """`home` is the block that only the units which have taken no jump so far reach."""
        for op in statements:
            if home is not block:
                home.adopt([op])
            if op in self.jumps:
                writer = Writer.ahead_of(op, self.index_bits)
                for flag in self._flags:
                    writer.store(flag, True)
                if in_loop:
                    writer.emit(ops.Break)
                op.remove()
            elif op in self.holders and not in_loop and op is not statements[-1]:
                home = self._way_past(op)
            elif op in self.holders and in_loop and isinstance(op, ops.Repetition):
                writer, taken = self.to_just_after(op)
                writer.break_if(taken)
            elif op in self.holders:
                self._within(op, in_loop)

    def to_just_after(self, op: Op) -> tuple[Writer, Value]:
        """Leads the jumps inside `op` there. Gives a writer at that place, and whether one was taken."""
        self._flags.append(Writer.ahead_of(op, self.index_bits).var(False, name=self.flag_name))
        self._within(op)
        writer = Writer.behind(op, self.index_bits)
        return writer, writer.load(self._flags.pop())

    def _within(self, op: Op, in_loop: bool = False) -> None:
        for block in op.blocks:
            self.to_end_of(block, in_loop or isinstance(op, ops.Repetition))

    def _way_past(self, op: Op) -> Block:
        """Removes the jumps inside `op`. Gives the block for what follows it, which they must skip."""
        if (arm := self._only_way_on(op)) is not None:
            self._within(op)
            return arm
        writer, taken = self.to_just_after(op)
        return writer.open_if(writer.op(ops.Not, taken)).then

    def _only_way_on(self, op: Op) -> Block | None:
        """The arm that every unit which gets past `op` has taken, if it holds no jump itself."""
        if isinstance(op, ops.If):
            for leaving, staying in (op.blocks, op.blocks[::-1]):
                if leaving.last in self.jumps and not ops.escaping_jumps(staying):
                    return staying
        return None
