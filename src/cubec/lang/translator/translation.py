"""Turns a kernel, with its types and compile-time arguments chosen, into a module."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from cubec import types as t
from cubec.diagnostics import CompileError, Location
from cubec.ir.core import Op
from cubec.ir.recursion import deep_recursion
from cubec.lang.inspection.guards import Guards
from cubec.lang.parameters.nodes import Fixed, Node
from cubec.lang.parameters.owners import Unread, ask_for
from cubec.lang.session import CURRENT, Decision, LanesWanted, Restart, Session
from cubec.lang.translator.effects import ONCE, random_numbers
from cubec.lang.translator.frames import Frame
from cubec.lang.translator.funcs import Func
from cubec.lang.translator.reads import outside
from cubec.lang.translator.statements import Translator
from cubec.lang.values.annotations import size
from cubec.lang.values.launch_sizes import SharedSizes
from cubec.lang.values.memory import check_late_reads
from cubec.support.gc_pause import collector_paused
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir import Module


class Specialisation(NamedTuple):
    func: Func
    parameters: dict[str, Node]
    sizes: dict[str, Any]
    attributes: dict[str, Any]
    properties: DeviceProperties
    bound: dict[object, Any]
    """The type variables' types, and the compile-time parameters' values."""
    default_float: t.Element
    shared_sizes: SharedSizes
    """Each attempt starts from a copy."""


def translate(kernel: Specialisation) -> tuple[Module, Guards, SharedSizes]:
    module, first = _translate_once(kernel)
    if not (first.guards.is_incomplete or first.draw or first.took_entropy) and first.guards.holds():
        return module, first.guards, first.shared_sizes or SharedSizes()
    # It changed what it read, or read what cannot be watched. Filling a cache is fine, but counting is not.
    again, second = _translate_once(kernel)
    if first.draw and second.draw:  # Once could be another thread's doing.
        error = random_numbers()
        raise CompileError.at(second.draw, error.message, error.remedy)
    if (text := str(again)) != str(module):
        raise CompileError.at(
            _first_difference(module, again) or kernel.func.source.place(kernel.func.definition),
            f"a value here is different each time that it is computed, {ONCE}",
            "compute it before the launch, and pass it as an argument",
        )
    if second.guards.is_incomplete:

        def translates_alike() -> bool:
            try:
                return str(_translate_once(kernel)[0]) == text
            except (CompileError, Unread, LanesWanted):
                return False

        second.guards.replace_reads(translates_alike)
    return again, second.guards, second.shared_sizes or SharedSizes()


def _first_difference(one: Module, other: Module) -> Location | None:
    from cubec.ir.printer import print_module

    def lines(module: Module) -> tuple[list[Op], list[str]]:
        ops = [op for function in module.functions.values() for op in function.body.all_ops()]
        numbers = {op: f"#{number}#" for number, op in enumerate(ops)}
        return ops, print_module(module, comments=numbers).splitlines()

    (ops, first), (_, second) = lines(one), lines(other)
    line = next((line for line, twin in zip(first, second, strict=False) if line != twin), "")
    number = re.search(r"#(\d+)#$", line)
    return ops[int(number[1])].loc if number else None


@collector_paused()
@deep_recursion()
def _translate_once(kernel: Specialisation) -> tuple[Module, Session]:
    from cubec.ir import Builder
    from cubec.lang.translator.tidying import tidy

    hints: dict[Decision, Any] = {}
    steps, bits = 0, kernel.attributes["index"] or 32
    while True:
        session = Session(Builder(), kernel.properties, bits, dict(kernel.bound), hints, Translator.call)
        session.steps, session.default_float = steps, kernel.default_float
        session.shared_sizes = SharedSizes(kernel.shared_sizes.given, kernel.shared_sizes.is_exact)
        token = CURRENT.set(session)
        try:
            with suppress(Restart):
                _build(session, kernel)
        finally:
            CURRENT.reset(token)
        if not session.is_revised:
            module = session.builder.module()
            module.by_line = True
            for function in module.functions.values():
                tidy(function.body)
            return module, session
        steps = session.steps


def _build(session: Session, kernel: Specialisation) -> None:
    func, parameters, sizes, attributes, *_ = kernel
    bound = session.bound
    session.is_tiled = attributes.get("tiled", False)
    session.guards.code(func.function)
    translator = Translator(Frame(func, is_kernel=True))
    types = {leaf.path: leaf.ty for node in parameters.values() for leaf in node.leaves()}
    for given in sizes.values():
        for path in given if isinstance(given, tuple | list) else [given]:
            if isinstance(path, str) and path not in bound:
                ask_for(path, parameters)
    for optional in ("max_registers", "units", "stages"):
        if isinstance(name := sizes.get(optional), str) and bound.get(name, 0) is None:
            sizes = sizes | {optional: None}  # So that a search can include having none.
    with translator.at(func.definition):
        numbers: dict[str, Any] = {
            key: [size(each, bound) for each in given]
            if isinstance(given, tuple | list)
            else size(given, bound)
            for key, given in sizes.items()
            if given is not None
        }
        if numbers.get("cluster_dim") == 1:
            del numbers["cluster_dim"]  # So that one kernel serves devices with clusters and without.
        with session.builder.kernel(func.function.__name__, types, **numbers, **attributes) as params:
            left = iter(params)
            for name, node in parameters.items():
                translator.frame.set(name, outside(node.value) if type(node) is Fixed else node.make(left))
            translator.run()
            check_late_reads()
