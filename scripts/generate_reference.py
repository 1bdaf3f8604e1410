"""Writes docs/ops.md and docs/support.md, from the ops' declarations and the devices' profiles."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS, Op
from cubec.ir.ops.generic import Generic, Lanewise, Slot
from cubec.target.device import (
    FEATURE_FLAGS,
    FEATURE_SETS,
    MMA_FEATURES,
    SEMANTIC_TYPES,
    STORAGE_TYPES,
    DeviceProperties,
    TypeUsage,
)
from cubec.target.mma import MmaConfig
from cubec.target.profiles import properties
from cubec.target.registry import by_format

DOCS = Path(__file__).parent.parent / "docs"
_NOTICE = "<!-- Written by scripts/generate_reference.py. Change the declarations, and run it again. -->"

_FAMILIES = {
    "topology": "Topology",
    "tile": "Tiles",
    "arithmetic": "Arithmetic",
    "floating": "Float functions",
    "logic": "Comparisons, logic and bits",
    "convert": "Conversions",
    "vector": "Vectors",
    "memory": "Memory",
    "atomic": "Atomics",
    "sync": "Barriers",
    "plane": "Planes",
    "matrix": "Cooperative matrices",
    "mma": "Matmul on registers",
    "warpgroup": "Warpgroups",
    "barrier": "Barrier objects",
    "asynchronous": "Asynchronous copies",
    "control": "Control",
    "debug": "Debugging",
    "inline": "Inline code",
}
_SLOTS = {Slot.LANE: "lane", Slot.BOOLS: "bools", Slot.U32S: "u32s", Slot.I32S: "i32s"}
# The two profiles that are left out depend on the machine.
_PROFILES = {
    arch: properties(arch)
    for target in ("obj", "ptx", "msl", "spirv")
    for arch in sorted(by_format()[target].arch_choices, key=lambda arch: (len(arch), arch))
    if arch not in ("host", "native")
}
_PLATFORMS = {"CPU": "obj", "CUDA": "ptx", "Metal": "msl", "Vulkan": "spirv"}


def ops_page() -> str:
    families: dict[str, list[type[Op]]] = defaultdict(list)
    for op in OPS.values():
        if not (issubclass(op, ops.Topology) and op.axis is not None):
            families[op.__module__.rpartition(".")[2]].append(op)
    parts = [
        "# Ops",
        _NOTICE,
        "This page lists every op of the IR. [The language](language.md) gives the syntax and the common\n"
        "rules. The Needs column names the type usages and device features that an op requires, and\n"
        "[Support](support.md) says which devices have them. Further rules follow each table.",
        "In a signature, `T` is a scalar or a vector of the kind named, and `lane` is one lane of `T`.\n"
        "`bools`, `u32s` and `i32s` have as many lanes as `T`. MIN is the least value of a signed type.",
    ]
    columns = {"Op": _name, "Signature": _signature, "Needs": _needs, "Meaning": _meaning, "Error": _error}
    for name in sorted(families, key=list(_FAMILIES).index):
        members, title = families[name], _FAMILIES[name]
        used = {heading: cell for heading, cell in columns.items() if any(map(cell, members))}
        parts += [
            f"## {title}",
            _prose(sys.modules[members[0].__module__]).removeprefix(f"{title}.").strip(),
            _table(list(used), ([cell(op) for cell in used.values()] for op in members)),
            "\n".join(_notes(members)),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _notes(members: Sequence[type[Op]]) -> Iterable[str]:
    """All that follows the first sentence of each docstring, and the variants of the ops."""
    for op in members:
        if details := _prose(op).partition(". ")[2]:
            yield f"- `{op.opcode}`: {details}"
    if with_axes := [op.opcode for op in members if getattr(op, "axes", ())]:
        yield f"- These ops also have forms that end in `_x`, `_y` and `_z`: {_names(with_axes)}."
    if approximate := [op.opcode for op in members if issubclass(op, Lanewise) and op.has_approximation]:
        yield f"- [`approx`](language.md#fast-math) is allowed on {_names(approximate)}."


def _name(op: type[Op]) -> str:
    return f"`{op.opcode}`"


def _signature(op: type[Op]) -> str:
    if issubclass(op, Generic):
        takes, gives = ([_SLOTS.get(slot, slot.value) for slot in slots] for slots in (op.takes, [op.gives]))
        return f"`{', '.join(takes)} -> {gives[0]}` on {op.accepts.description}"
    if issubclass(op, ops.IntrinsicOp):
        return f"`{op.form}`" * bool(op.form)
    if issubclass(op, ops.AtomicAccess):
        return f"`atomic<T>[…]{', T' * op.inputs}{' -> T' * op.reads}` on {op.accepts.description}"
    return "`-> index`" if issubclass(op, ops.Topology) else ""


def _needs(op: type[Op]) -> str:
    return ", ".join(f"`{need}`" for need in (op.usage and op.usage.name, op.feature) if need)


def _meaning(op: type[Op]) -> str:
    return _prose(op).partition(". ")[0].removesuffix(".")


def _error(op: type[Op]) -> str:
    return f"≤ {op.ulps} ULP" if issubclass(op, ops.MathOp) else ""


def _prose(documented: object) -> str:
    return " ".join((inspect.getdoc(documented) or "").split())


def support_page() -> str:
    usages = [usage for usage in TypeUsage if not str(usage.name).startswith("Atomic")]
    atomics = [ty for ty in STORAGE_TYPES if isinstance(ty, t.Atomic)]
    features = [f"{group}.{name}" for group in FEATURE_SETS for name in FEATURE_SETS[group]] + [
        *FEATURE_FLAGS,
        *MMA_FEATURES,
    ]
    needs = {
        need: _names(op.opcode for op in OPS.values() if f"`{need}`" in _needs(op).split(", "))
        for need in (*(usage.name for usage in TypeUsage), *features)
    }
    parts = [
        "# Support",
        _NOTICE,
        "This page shows which types and features each device profile has. [Devices](devices.md) describes\n"
        "the profiles and their limits. If an op needs something that the profile lacks, the compiler\n"
        "reports an error at that line.",
        "A *usage* is a class of operations on a type, such as arithmetic. A vector has the usages of its\n"
        "lanes. A buffer or tensor of non-atomic items needs `Buffer`. An op that is not listed under\n"
        "[What ops need](#what-ops-need) accepts any type that has at least one usage.",
        "## Types",
        _usage_table([ty for ty in STORAGE_TYPES if ty not in atomics], usages),
        "## Atomics",
        _usage_table(atomics, [usage for usage in TypeUsage if usage not in usages]),
        "Under `index(64)`, `atomic<index>` also needs what `atomic<u64>` needs.",
        "## Features and semantic types",
        _presence_table(
            {name: _has_feature(name) for name in features}
            | {str(ty): _has_type(ty) for ty in SEMANTIC_TYPES}
        ),
        "## Matrix products",
        "Each row is a matmul `a * b + c` that a feature provides, for any listed type of a with any listed\n"
        "type of b. `cmma` and `wgmma` also take multiples of the shape, within the limits of their ops.\n"
        "[Tensor cores](tensor-cores.md) explains how to use them.",
        _table(["Feature", "a", "b", "c", "m, n, k", "Profiles"], _product_rows()),
        "## What ops need",
        "\n".join(f"- **`{need}`** is needed by {names}." for need, names in needs.items() if names),
    ]
    return "\n\n".join(parts) + "\n"


_Test = Callable[[DeviceProperties], bool]


def _has_feature(name: str) -> _Test:
    return lambda profile: profile.features.has(name)


def _has_type(ty: t.Type) -> _Test:
    return lambda profile: profile.supports_type(ty)


def _product_rows() -> Iterable[list[str]]:
    for name in MMA_FEATURES:
        products = {each for profile in _PROFILES.values() for each in getattr(profile.features, name)}
        b_types: dict[tuple[str, ...], list[t.Type]] = defaultdict(list)
        for each in sorted(products, key=str):
            shape = f"{each.m}, {each.n}, {each.k}"
            if each.scales_type:
                shape += f" scaled by {each.scales_factor} `{each.scales_type}`"
            where = _where(_has_product(name, each))
            b_types[str(each.a_type), f"`{each.cd_type}`", shape, where].append(each.b_type)
        a_types: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for (a, *cells), b in b_types.items():
            a_types[_names(b), *cells].append(a)
        yield from ([f"`{name}`", _names(a), *cells] for cells, a in a_types.items())


def _has_product(name: str, product: MmaConfig) -> _Test:
    return lambda profile: product in getattr(profile.features, name)


def _has_usage(ty: t.Type, usage: TypeUsage) -> _Test:
    return lambda profile: usage in profile.type_usage(ty)


def _where(holds: _Test) -> str:
    """The profiles that pass, with a platform's name for all of its own."""
    passing = [arch for arch, profile in _PROFILES.items() if holds(profile)]
    if len(passing) == len(_PROFILES):
        return "all"
    names = []
    for platform, target in _PLATFORMS.items():
        own = [arch for arch in _PROFILES if arch in by_format()[target].arch_choices]
        found = [arch for arch in own if arch in passing]
        if found == own:
            names.append(platform)
        elif len(found) > 1 and found == own[-len(found) :] and platform != "CPU":
            names.append(f"`{found[0]}` and later")
        else:
            names += (f"`{arch}`" for arch in found)
    return ", ".join(names) or "none"


def _usage_table(types: Sequence[t.Type], usages: Sequence[TypeUsage]) -> str:
    alike: dict[tuple[str, ...], list[t.Type]] = defaultdict(list)
    for ty in types:
        alike[tuple(_where(_has_usage(ty, usage)) for usage in usages)].append(ty)
    rows = ([_names(members), *cells] for cells, members in alike.items())
    return _table(["Types", *(f"`{usage.name}`" for usage in usages)], rows)


def _presence_table(tests: dict[str, _Test]) -> str:
    return _table(["Name", "Profiles"], ([f"`{name}`", _where(holds)] for name, holds in tests.items()))


def _names(things: Iterable[object]) -> str:
    return ", ".join(f"`{thing}`" for thing in things)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (titles, *rows)]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


PAGES = {"ops.md": ops_page, "support.md": support_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
