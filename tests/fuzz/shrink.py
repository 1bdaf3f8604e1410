"""Makes a failing case smaller with cubec's reducer, which is told what keeps the kernel's result defined."""

import re
from dataclasses import replace

import cubec
from cubec.ir.printer import print_module
from cubec.tools.reducer.search import reduce
from tests.fuzz.case import Part

_MARK = re.compile(r"// needed(?: by %(\w+))?$")
_LOCATION = re.compile(r' loc\("[^"]*", (\d+)[^)]*\)')


def shrink(case, still_fails, attempts=400):
    """`still_fails` takes a case, and is asked at most `attempts` times."""

    def first_failing(candidates):
        nonlocal attempts
        while attempts and (candidate := next(candidates, None)):
            attempts -= 1
            if still_fails(_with_module(case, candidate.module)):
                return candidate
        return None

    for launch in reversed(case.later or ()):
        fewer = replace(case, later=tuple(each for each in case.later if each is not launch))
        case = fewer if attempts and still_fails(fewer) else case
    smaller = [best.module for best in reduce(cubec.parse(case.source), first_failing, _is_needed)]
    return _with_module(case, smaller[-1]) if smaller else case


def _is_needed(op):
    if op.block is None:
        return True  # The arguments are sized for the kernel's attributes.
    mark = op.loc and _MARK.search(op.loc.text)
    if not mark or not mark[1]:
        return bool(mark)
    # Memory may go, and takes its users along. Then so may the loop that filled it and the barriers round it.
    *_, function = op.ancestors()
    return any(
        other is not op and each.name == mark[1]
        for other in function.body.all_ops()
        for each in other.outputs
    )


def _with_module(case, module):
    source = _marked(print_module(module, locations=True), case.source.splitlines())
    (kernel,) = (module.functions[name] for name in module.kernels)
    launches = [
        (each.cube_count, {param.name: each.arguments[param.name] for param in kernel.params})
        for each in case.launches()
    ]
    used = {each.block for _, arguments in launches for each in arguments.values() if isinstance(each, Part)}
    blocks = {name: block for name, block in case.blocks.items() if name in used}
    return replace(
        case, source=source, arguments=launches[0][1], blocks=blocks, later=case.later and tuple(launches[1:])
    )


def _marked(text, original):
    """Turns each statement's location into the mark that its line had, for whoever edits the case next."""
    lines = []
    for line in text.splitlines():
        place = _LOCATION.search(line)
        mark = place and _MARK.search(original[int(place[1]) - 1])
        lines.append(_LOCATION.sub("", line) + (f" {mark[0]}" if mark else ""))
    return "\n".join(lines) + "\n"
