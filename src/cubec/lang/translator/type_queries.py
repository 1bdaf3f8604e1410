"""Questions about a run-time value's class. A scalar answers as the Python number of its kind."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.lang.inspection.bytecode import Inspection, inspections
from cubec.lang.inspection.libraries import is_library
from cubec.lang.session import Misuse
from cubec.lang.values.complex_numbers import Complex
from cubec.lang.values.expr import Expr, describe
from cubec.lang.values.memory import Memory
from cubec.lang.values.reflection import number_class
from cubec.lang.values.vectors import Vector
from cubec.runtime.dtypes import dtype_of

_USE_TYPE = "ask the kernel's own type, as in x.type == f32, x.type.is_float or, for memory, x.item"


def _number(x: object) -> object:
    """What stands for a run-time scalar; any other value stands for itself."""
    kind = number_class(x) if isinstance(x, Expr | Complex) else None
    return kind() if kind else x


def _type(x: object) -> type:
    if isinstance(x, Expr | Memory | Vector) and _number(x) is x:
        raise Misuse(f"{describe(x)} has no class in Python", _USE_TYPE)
    return type(_number(x))


def _is_instance(x: object, kinds: Any) -> bool:
    if isinstance(_number(x), kinds):
        return True
    if isinstance(x, Memory) and issubclass(np.ndarray, kinds):
        raise Misuse(f"{x.ty} is not a NumPy array inside a kernel", _USE_TYPE)
    if isinstance(x, Expr | Complex) and _number(x) is not x and issubclass(_numpy_class(x), kinds):
        raise Misuse(f"{x.type} counts as {_type(x).__name__} in a kernel, not as a NumPy scalar", _USE_TYPE)
    return False


def _numpy_class(x: Expr | Complex) -> type:
    if isinstance(x, Complex):
        return x.type.dtype.type
    element = t.element_of(x.ty)
    is_narrow_float = element.is_float and element not in (t.F16, t.F64)
    kind: type = dtype_of(t.F32 if is_narrow_float else t.U32 if element is t.INDEX else element).type
    return kind


def _has_attribute(x: object, name: str) -> bool:
    return hasattr(x if name == "type" else _number(x), name)


def _attribute(x: object, name: str, *default: object) -> Any:
    return getattr(x, name) if _has_attribute(x, name) or not default else default[0]


def _id(x: object) -> NoReturn:
    raise Misuse("a run-time value has no identity", "compare values with ==")


ANSWERS: dict[object, Callable[..., Any]] = {
    type: _type,
    isinstance: _is_instance,
    hasattr: _has_attribute,
    getattr: _attribute,
    id: _id,
}
"""For a first argument that is known only at run time."""


@contextmanager
def refusing_inspections() -> Iterator[None]:
    """Around a call of ordinary Python, in which `type(x)` would give `Expr`."""
    errors: list[Misuse] = []

    def enter(frame: FrameType, event: str, _: object) -> Any:
        if not inspections(frame.f_code) or is_library(frame.f_globals.get("__name__")):
            return None
        frame.f_trace, frame.f_trace_opcodes = step, True
        return step

    def step(frame: FrameType, event: str, _: object) -> Any:
        found = inspections(frame.f_code).get(frame.f_lasti) if event == "opcode" else None
        if found and any(_misleads(found, frame.f_locals.get(name)) for name in found.variables):
            remedy = "write ==" if found.what == "is" else "use isinstance, or mark the function @cubec.func"
            errors.append(
                Misuse(f"an ordinary function cannot use `{found.what}` on a run-time value", remedy)
            )
            raise errors[0]
        return step

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports no opcode unless one has asked by now.
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(before)
    if errors:
        raise errors[0]


def _misleads(inspection: Inspection, value: object) -> bool:
    if type(value) in (tuple, list) and inspection.is_subscripted:
        return any(_misleads(inspection, item) for item in value)  # type: ignore[attr-defined]
    if inspection.what in ("hasattr", "getattr"):
        return any(
            hasattr(value, name) != _has_attribute(value, name)
            for name in inspection.attributes
            if isinstance(value, Expr | Complex)
        )
    return _number(value) is not value
