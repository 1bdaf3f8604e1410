"""Tries each edit on ever shorter runs of its sites, and keeps every variant that still fails."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import NamedTuple

from cubec.diagnostics import CompileError
from cubec.ir.core import Literal, TypingError
from cubec.ir.loading import parse
from cubec.ir.module import Module
from cubec.tools.reducer.edits import STAGES, Edit, Needed, copy_of, statements, sweep, unused


class Variant(NamedTuple):
    module: Module
    """Its ops keep the locations that they had at the start."""
    text: str
    edit: str = ""
    position: int = 0
    """The first site that the edit changed."""

    @property
    def op_count(self) -> int:
        return len(statements(self.module))

    def weight(self) -> tuple[int, ...]:
        """Every step lowers it, so the search ends."""
        ops, functions = statements(self.module), self.module.functions
        named = sum(not isinstance(arg, Literal) for op in ops for arg in op.args)
        return len(ops) + len(functions), named, len(self.module.constants), len(self.text)


FirstFailing = Callable[[Iterator[Variant]], Variant | None]
"""Gives the first that still fails. It may look ahead, to test several at once."""


def reduce(
    module: Module, first_failing: FirstFailing, needed: Needed = lambda op: False
) -> Iterator[Variant]:
    """Yields ever smaller modules that verify and still fail, until no single edit gives another."""
    return _Shrinking(module, first_failing, needed).run()


class _Shrinking:
    def __init__(self, module: Module, first_failing: FirstFailing, needed: Needed) -> None:
        self.best = Variant(copy_of(module), str(module))
        self.first_failing = first_failing
        self.needed = needed
        self.passed: set[bytes] = set()
        """The digests of the texts that did not fail."""

    def run(self) -> Iterator[Variant]:
        before = None
        while self.best is not before:
            again, before = before is not None, self.best
            for stage in STAGES:
                # Edits take turns, so that none goes site by site through what another could remove at once.
                lengths = {edit: 1 if again else self._count(edit) for edit in stage}
                while lengths:
                    for edit, length in list(lengths.items()):
                        length = max(1, min(length, self._count(edit)))
                        yield from self._go_through(edit, length)
                        lengths[edit] = (length + 1) // 2
                        if length == 1:
                            del lengths[edit]

    def _count(self, edit: Edit) -> int:
        return len(edit.sites(self.best.module, self.needed))

    def _go_through(self, edit: Edit, length: int) -> Iterator[Variant]:
        position = 0
        while True:
            offered: dict[bytes, int] = {}
            found = self.first_failing(self._variants(edit, position, length, offered))
            # Those after the one found were not tested, or only with several jobs, which must change nothing.
            self.passed |= {digest for digest, at in offered.items() if not found or at < found.position}
            if not found:
                return
            self.best, position = found, found.position
            yield found

    def _variants(self, edit: Edit, start: int, length: int, offered: dict[bytes, int]) -> Iterator[Variant]:
        weight = self.best.weight()
        for position in range(start, self._count(edit), length):
            try:
                module = self._edited(edit, slice(position, position + length))
                variant = Variant(module, str(module), edit.name, position)
                digest = sha256(variant.text.encode()).digest()
                if digest in self.passed or digest in offered or variant.weight() >= weight:
                    continue
                if not parse(variant.text).kernels and self.best.module.kernels:
                    continue
            except (CompileError, TypingError):
                continue
            offered[digest] = position
            yield variant

    def _edited(self, edit: Edit, sites: slice) -> Module:
        module = copy_of(self.best.module)
        # What was unused already has stayed because the failure needs it.
        spared = set(unused(module))
        for site in edit.sites(module, self.needed)[sites]:
            edit.apply(module, site)
        if edit.sweeps:
            sweep(module, spared)
        return module
