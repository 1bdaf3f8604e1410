"""What a pass changed. Values are compared by what defines them, since a pass renumbers their names."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from cubec.tools.explore.positions import Line

_STRING_OR_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"|(%(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])+)(:?)')
_NUMBERING = re.compile(r"(?<=%)\d+$|(?:\.\d+)+$")


class Changes(NamedTuple):
    """Lines are numbered from 0. Those not listed are the same but for names and indentation."""

    pairs: list[tuple[int, int]]
    """Each old line that survives, with its new line, in order."""
    edited: dict[int, list[tuple[str, str]]]
    """The new line of each pair that differs, with the old and new names of the operands that it keeps."""


class _DumpedOp(NamedTuple):
    shape: str
    """The text with each value's name left out."""
    uses: list[tuple[str, int | None]]
    """Each value that it reads, and the line that defines it."""
    keys: tuple[Hashable, ...]
    """What tells it from other lines, the strictest first: its place with its ancestry, shape, op or kind."""


def compare(before: Sequence[Line], after: Sequence[Line]) -> Changes:
    old, new = _statements(before), _statements(after)
    pairs = _align(old, new)
    if len(pairs) < len(new) < len(old):
        pairs = _as_removals(old, new) or pairs
    successor: dict[int | None, int] = dict(pairs)
    # The definitions that surely are the same on both sides.
    sure: dict[int | None, int] = {was: now for was, now in pairs if old[was].keys[0] == new[now].keys[0]}
    survivors = set(sure.values())

    def is_same(name: str, origin: int | None, new_name: str, new_origin: int | None) -> bool:
        if origin in successor and successor[origin] == new_origin:
            return True
        if origin in sure and new_origin in survivors:
            return False
        # One of the two definitions shows as a change, and so its users need not.
        return _NUMBERING.sub("", name) == _NUMBERING.sub("", new_name)

    edited = {}
    for was, now in pairs:
        uses = list(zip(old[was].uses, new[now].uses, strict=False))
        if old[was].shape != new[now].shape or not all(is_same(*a, *b) for a, b in uses):
            names = {successor[origin]: name for name, origin in old[was].uses if origin in successor}
            edited[now] = [(names[origin], name) for name, origin in new[now].uses if origin in names]
            if len(old[was].uses) == len(new[now].uses):
                edited[now] += [(a[0], b[0]) for a, b in uses if is_same(*a, *b) and b[1] not in names]
    return Changes(pairs, edited)


def _statements(lines: Sequence[Line]) -> list[_DumpedOp]:
    statements: list[_DumpedOp] = []
    origins: dict[str, int] = {}
    for number, line in enumerate(lines):
        text = line.text.strip()
        values = [found for found in _STRING_OR_VALUE.findall(text) if found[0]]
        uses = [(name, origins.get(name)) for name, colon in values if not colon]
        shape = _STRING_OR_VALUE.sub(lambda found: "%" + found[2] if found[1] else found[0], text)
        parents = tuple(name if origin is None else statements[origin].keys[0] for name, origin in uses)
        opcode = shape.split(" = ", 1)[-1].partition(" ")[0]
        kind = (text[:1] == "}", text[-1:] == "{", any(colon for _, colon in values))
        place = line.place and line.place[:3]  # Inlining moves a line, and gives it a call.
        keys = hash((line.place, shape, parents)), (place, shape), (place, opcode), (place, kind)
        statements.append(_DumpedOp(shape, uses, keys))
        origins.update((name, number) for name, colon in values if colon)
    return statements


# Which key pairs lines, and whether both sides must have as many lines with that key.
_ROUNDS = ((0, True), (1, True), (0, False), (1, False), (2, True), (3, True))


def _align(old: list[_DumpedOp], new: list[_DumpedOp]) -> list[tuple[int, int]]:
    """Pairs the surest lines, then looks between them. Unrolled code would take difflib quadratic time."""
    pairs = []
    gaps = [(range(len(old)), range(len(new)))]
    while gaps:
        left, right = gaps.pop()
        for level, evenly in _ROUNDS:
            sides: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
            for number in left:
                sides[old[number].keys[level]][0].append(number)
            for number in right:
                sides[new[number].keys[level]][1].append(number)
            alike = (side for side in sides.values() if not evenly or len(side[0]) == len(side[1]))
            if found := _longest_rising(sorted(pair for side in alike for pair in zip(*side, strict=False))):
                pairs += found
                edges = [(left.start - 1, right.start - 1), *found, (left.stop, right.stop)]
                between = ((range(a + 1, c), range(b + 1, d)) for (a, b), (c, d) in pairwise(edges))
                gaps += filter(all, between)
                break
    return sorted(pairs)


def _as_removals(old: list[_DumpedOp], new: list[_DumpedOp]) -> list[tuple[int, int]] | None:
    """The pairs, if removing lines explains it all. Merged values change ancestries, and mislead `_align`."""
    rest, pairs = iter(enumerate(old)), []
    for now, op in enumerate(new):
        was = next((was for was, other in rest if other.keys[1] == op.keys[1]), None)
        if was is None:
            return None
        pairs.append((was, now))
    return pairs


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most of these sorted pairs whose second members rise too."""
    ends: list[tuple[int, int]] = []
    previous = {}
    for pair in pairs:
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    chain = []
    link = ends[-1] if ends else None
    while link:
        chain.append(link)
        link = previous[link]
    return chain[::-1]
