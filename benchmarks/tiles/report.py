"""The table. A ratio is a peer's time over ours, so more than 1 is ahead."""

from collections import defaultdict
from statistics import geometric_mean

from benchmarks.tiles.measuring import TRITON
from cubec.tools.bench.comparing import OURS

_FAULT_LENGTH = 400


def _ratio(best, side):
    return best[side].seconds / best[OURS].seconds if OURS in best and side in best else None


def _number(value, digits, scale=1):
    return "-" if value is None else f"{value * scale:.{digits}f}"


def _cells(row, best, compiles):
    others = [side for side in sorted(best) if side not in (OURS, TRITON)]
    times = [_number(best[side].seconds if side in best else None, 1, 1e6) for side in (OURS, TRITON)]
    winners = [
        ",".join(str(value) for _, value in best[side].entry.settings) if side in best else "-"
        for side in (OURS, TRITON)
    ]
    firsts = [_number(compiles.get((row, side)), 2) for side in (OURS, TRITON)]
    peers = [f"{side} {_number(_ratio(best, side), 2)} ({best[side].seconds * 1e6:.0f})" for side in others]
    return [str(row), *times, _number(_ratio(best, TRITON), 2), "/".join(firsts), *winners, ", ".join(peers)]


def _summary(title, ratios, count):
    if not ratios:
        return []
    worst = min(ratios, key=ratios.get)
    mean = f"geometric mean {geometric_mean(ratios.values()):.2f} of Triton"
    return [f"{title}: {mean} over {len(ratios)} of {count} programs; least {ratios[worst]:.2f} ({worst})"]


def table(results, compiles):
    """Each program counts once in the mean, and only if all of its rows have a ratio."""
    head = ["", "cubec µs", "Triton µs", "ratio", "compile s", "cubec's", "Triton's", "other peers (µs)"]
    cells = [head, *(_cells(row, best, compiles) for row, best in results.items())]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = [zip(line, "<>>>><<<", widths, strict=True) for line in cells]
    lines = ["  ".join(f"{cell:{side}{width}}" for cell, side, width in line).rstrip() for line in aligned]
    by_program = defaultdict(list)
    for row, best in results.items():
        if not row.arch:
            by_program[row.program].append(_ratio(best, TRITON))
    speeds = {name: geometric_mean(ratios) for name, ratios in by_program.items() if all(ratios)}
    both = [row for row in results if (row, OURS) in compiles and (row, TRITON) in compiles]
    firsts = {row.program: compiles[row, TRITON] / compiles[row, OURS] for row in both}
    count = len(by_program)
    return "\n".join([*lines, *_summary("speed", speeds, count), *_summary("first compile", firsts, count)])


def faults(found, whole):
    """Candidates that fail alike share a line."""
    alike = defaultdict(list)
    for row, entry, reason in found:
        alike[reason if whole else " ".join(reason.split())[:_FAULT_LENGTH]].append(f"{row}: {entry}")
    return [
        f"{first}{f' (and {len(more)} more)' * bool(more)}: {reason}"
        for reason, (first, *more) in alike.items()
    ]


def as_json(results, compiles, found):
    def side_of(row, timing):
        side, settings = timing.entry
        times = {
            "seconds": timing.seconds,
            "spread": timing.spread,
            "first_compile": compiles.get((row, side)),
        }
        return {"candidate": dict(settings), **times}

    return {
        "rows": {
            str(row): {side: side_of(row, best[side]) for side in best} for row, best in results.items()
        },
        "faults": [list(map(str, fault)) for fault in found],
    }
