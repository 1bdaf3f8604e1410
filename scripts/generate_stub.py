"""Writes the stubs of the Builder's op methods and of `cubec.lang`, for type checkers and editors."""

import inspect
import textwrap
from pathlib import Path

from cubec import lang
from cubec.ir import ops
from cubec.ir.core import OPS as ALL_OPS
from cubec.ir.core import Op
from cubec.ir.op_methods import METHODS
from cubec.ir.ops.generic import Generic, Lanewise, Slot
from cubec.lang.values.intrinsics import OPS

STUB = Path(__file__).parent.parent / "src" / "cubec" / "ir" / "op_methods.pyi"
LANG_STUB = STUB.parent.parent / "lang" / "__init__.pyi"
_WIDTH = 110
_OPS_MARK = "# scripts/generate_stub.py writes the rest, from the ops' declarations.\n"
_HEAD = """# Written by scripts/generate_stub.py. Change the declarations, and run it again.

from collections.abc import Sequence
from typing import overload

from cubec.ir.core import Op, Operand, Subscripted, Value
from cubec.types import Type

METHODS: dict[str, type[Op]]

class OpMethods:"""

_TYPE, _NEEDED_TYPE, _NAME = "type: Type | str | None = None", "type: Type | str", "name: str | None = None"
_RESULT = f"{_TYPE}; {_NAME}"
_SLOTS = {Slot.INDEX: "Value | int", Slot.I32S: "Value | int", Slot.BOOLS: "Value | bool"}

# The parameters and result of each op whose family does not fix them. Several forms are overloads.
_FORMS: dict[type[Op], list[tuple[str, str]]] = {
    ops.Alloc: [(f"initial: Operand | Sequence[Operand] = ...; /; *; {_RESULT}", "Value")],
    ops.Assert: [("condition: Value | bool; message: str = ...; /", "None")],
    ops.Bitcast: [(f"a: Value; /; *; {_NEEDED_TYPE}; {_NAME}", "Value")],
    ops.Cast: [(f"a: Value | bool; /; *; {_NEEDED_TYPE}; {_NAME}", "Value")],
    ops.CheckBounds: [(f"index: Value | int; length: Value | int; what: str; /; *; {_RESULT}", "Value")],
    ops.InlinePtx: [
        (f"text: str; /; *operands: Value | bool; {_NEEDED_TYPE}; {_NAME}", "Value"),
        ("text: str; /; *operands: Value | bool; type: None = None", "None"),
    ],
    ops.Len: [(f"memory: Value; /; *; {_RESULT}", "Value")],
    ops.PlaneElect: [(f"*; {_RESULT}", "Value")],
    ops.Print: [("text: str; /; *values: Value | bool", "None")],
    ops.Return: [("*results: Operand", "None")],
    ops.Shape: [(f"tensor: Value; axis: int; /; *; {_RESULT}", "Value")],
    ops.Slice: [(f"memory: Value; start: Value | int; stop: Value | int; /; *; {_RESULT}", "Value")],
    ops.Splat: [(f"a: Operand; /; *; {_NEEDED_TYPE}; {_NAME}", "Value")],
    ops.Stride: [(f"tensor: Value; axis: int; /; *; {_RESULT}", "Value")],
    ops.RequestedCubes: [(f"axis: int; /; *; {_RESULT}", "Value")],
    ops.TensorMapOf: [(f"array: Value; /; *axes: int; {_NEEDED_TYPE}; {_NAME}", "Value")],
    ops.TileArange: [(f"*; {_NEEDED_TYPE}; {_NAME}", "Value")],
    ops.TileBroadcast: [(f"a: Operand; /; *; {_NEEDED_TYPE}; {_NAME}", "Value")],
    ops.TileMatmul: [(f"a: Value; b: Value; c: Operand; /; *; {_RESULT}", "Value")],
    ops.TileReshape: [(f"tile: Value; /; *; {_NEEDED_TYPE}; {_NAME}", "Value")],
    ops.TileTranspose: [(f"tile: Value; /; *axes: int; {_RESULT}", "Value")],
    ops.ToIndex: [(f"a: Value | int; /; *; {_RESULT}", "Value")],
    ops.Vec: [(f"*lanes: Operand; {_RESULT}", "Value")],
    ops.View: [(f"memory: Value; axis: int = ...; /; *; {_NEEDED_TYPE}; {_NAME}", "Value")],
}


def _forms(op: type[Op]) -> list[tuple[str, str]]:
    if op in _FORMS:
        return _FORMS[op]
    if issubclass(op, ops.TileAccess):
        loading = f"place: Subscripted; fill: Operand; /; *; {_RESULT}", "Value"
        return [("place: Subscripted; tile: Value; /", "None") if op.writes else loading]
    if issubclass(op, ops.TileAlongAxis):
        return [(f"tile: Value; axis: int; /; *; {_RESULT}", "Value")]
    if issubclass(op, ops.MatrixAccess):
        listed = "matrix: Value; place: Subscripted; /; *steps: Value | int"
        return [(f"{listed}; padded: bool = False; inbounds: bool = False", "None")]
    if issubclass(op, ops.IntrinsicOp):
        kinds = [
            "int" if part.is_count else "Subscripted" if part.is_place else "Operand" for part in op.parts
        ]
        params = [f"{part.name}: {kind}" for part, kind in zip(op.parts, kinds, strict=True)] + ["/"] * bool(
            kinds
        )
        return [("; ".join(params + ["*", _RESULT] * op.gives_value), "Value" if op.gives_value else "None")]
    if issubclass(op, Generic):
        operands = [
            f"{name}: {_SLOTS.get(slot, 'Operand')}" for name, slot in zip("abc", op.takes, strict=False)
        ]
        flags = ["approx: bool = False"] * (issubclass(op, Lanewise) and op.has_approximation)
        return [("; ".join([*operands, "/", "*", _RESULT, *flags]), "Value")]
    if issubclass(op, ops.Access):
        values = [f"{name}: Operand" for name in [[], ["value"], ["expected", "new"]][op.inputs]]
        options = [*[_RESULT] * op.reads, "padded: bool = False", "inbounds: bool = False"]
        listed = "; ".join(["place: Value | Subscripted", *values, "/", "*", *options])
        return [(listed, "Value" if op.reads else "None")]
    if issubclass(op, ops.Topology):
        return [(f"*; {_RESULT}", "Value")]
    if not any("signature" in vars(base) for base in op.__mro__[: op.__mro__.index(Op)]):
        return [("", "None")]
    raise SystemExit(f"{op.opcode} has a typing rule of its own: give it a row in _FORMS, in {__file__}")


def _heading(name: str, listed: str, result: str) -> list[str]:
    """Broken into lines as the formatter would."""
    params = ["self", *filter(None, listed.split("; "))]
    whole = f"    def {name}({', '.join(params)}) -> {result}:"
    if len(whole) <= _WIDTH:
        return [whole]
    together = " " * 8 + ", ".join(params)
    inside = [together] if len(together) <= _WIDTH else [f"        {param}," for param in params]
    return [f"    def {name}(", *inside, f"    ) -> {result}:"]


def _docstring(op: type[Op]) -> list[str]:
    paragraphs = [" ".join(part.split()) for part in (inspect.getdoc(op) or "").split("\n\n")]
    whole = f'        """{paragraphs[0]}"""'
    if len(paragraphs) == 1 and len(whole) <= _WIDTH:
        return [whole]
    paragraphs[0] = '"""' + paragraphs[0]
    text = "\n\n".join(textwrap.fill(part, _WIDTH - 12) for part in paragraphs)
    return textwrap.indent(text + '\n"""', " " * 8).split("\n")


def stub() -> str:
    lines = [_HEAD]
    for name, op in METHODS.items():
        forms = _forms(op)
        for listed, result in forms:
            lines += [*["    @overload"] * (len(forms) > 1), *_heading(name, listed, result), *_docstring(op)]
    return "\n".join([*lines, ""])


def _lang_parameter(op: type[Op], parameter: inspect.Parameter) -> str:
    if parameter.name == "approx":
        return "*, approx: bool = False"
    is_count = any(part.is_count and part.name == parameter.name for part in getattr(op, "parts", ()))
    return f"{parameter.name}: {'int' if is_count else 'Any'}" + " = None" * (parameter.default is None)


def _gives_value(op: type[Op]) -> bool:
    return _forms(op)[0][1] != "None"


def lang_stub() -> str:
    """The part above the mark is written by hand."""
    lines = [LANG_STUB.read_text(encoding="utf-8").partition(_OPS_MARK)[0] + _OPS_MARK]
    for name in OPS:
        function, op = getattr(lang, name), ALL_OPS[name]
        listed = ", ".join(
            _lang_parameter(op, each) for each in inspect.signature(function).parameters.values()
        )
        summary = textwrap.fill(f'"""{function.__doc__}"""', _WIDTH - 4)
        summary = summary[:-3] + '\n"""' if "\n" in summary else summary
        forms = [listed]
        if issubclass(op, ops.AtomicAccess):
            forms.append(listed.replace("item: Any", "array: Any, subscripts: Any") + ", /")
        for form in forms:
            lines += [
                *["@overload"] * (len(forms) > 1),
                f"def {name}({form}) -> {'Any' if _gives_value(op) else 'None'}:",
                textwrap.indent(summary, " " * 4),
                "",
            ]
    return "\n".join(lines)


if __name__ == "__main__":
    LANG_STUB.write_text(lang_stub(), encoding="utf-8")
    STUB.write_text(stub(), encoding="utf-8")
