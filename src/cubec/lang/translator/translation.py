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
from cubec.lang.session import CURRENT, Decision, Restart, Session
from cubec.lang.translator.effects import ONCE, random_numbers
from cubec.lang.translator.frames import Frame
from cubec.lang.translator.funcs import Func
from cubec.lang.translator.reads import outside
from cubec.lang.translator.statements import Translator
from cubec.lang.values.annotations import resolve, size
from cubec.lang.values.expr import Expr
from cubec.lang.values.memory import Memory
from cubec.support.gc_pause import collector_paused
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir import Module


class Specialisation(NamedTuple):
    func: Func
    annotations: dict[str, Any]
    """Of the run-time parameters."""
    sizes: dict[str, Any]
    attributes: dict[str, Any]
    properties: DeviceProperties
    bound: dict[object, Any]
    """The type variables' types, and the compile-time parameters' values."""


def translate(kernel: Specialisation) -> tuple[Module, Guards]:
    module, first = _translate_once(kernel)
    if not (first.guards.is_incomplete or first.draw or first.took_entropy) and first.guards.holds():
        return module, first.guards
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
            except CompileError:
                return False

        second.guards.replace_reads(translates_alike)
    return again, second.guards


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
        session.steps = steps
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
    func, annotations, sizes, attributes, *_ = kernel
    arguments, bound = func.definition.args, session.bound
    session.guards.code(func.function)
    translator, types = Translator(Frame(func, is_kernel=True)), {}
    for node in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
        with translator.at(node):
            if node.arg in annotations:
                types[node.arg] = resolve(annotations[node.arg], bound)
            else:
                translator.frame.set(node.arg, outside(bound[node.arg]))
    if any(map(_holds_f64, types.values())):
        session.default_float = t.F64
        types |= {name: t.F64 for name, annotation in annotations.items() if annotation is float}
    if isinstance(limit := sizes.get("max_registers"), str) and bound.get(limit, 0) is None:
        sizes = sizes | {"max_registers": None}  # So that a search can include having no limit.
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
            for name, param in zip(types, params, strict=True):
                wrap = Memory if isinstance(param.ty, t.Container) else Expr
                translator.frame.set(name, wrap(param))
            translator.run()


def _holds_f64(ty: t.Type) -> bool:
    item = ty.item if isinstance(ty, t.Container) else ty
    return (item.element if isinstance(item, t.Vector | t.Atomic) else item) is t.F64
