"""What is fixed at compile time in an op or a function, as properties."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from xdsl.dialects.builtin import (
    ArrayAttr,
    BytesAttr,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i64,
)
from xdsl.ir import Attribute

from cubec.ir import declarations, ops
from cubec.ir.core import Op, TypingError
from cubec.ir.functions import Function, Kernel, KernelAttributes
from cubec.ir.ops.debug import TemplateOp
from cubec.ir.ops.generic import Lanewise
from cubec.ir.ops.intrinsic import IntrinsicOp
from cubec.ir.ops.matrix import MatrixAccess
from cubec.ir.ops.memory import TensorAxis

Kinds = Mapping[str, Any]
Properties = Mapping[str, Attribute]

_TEXT = StringAttr | BytesAttr
"""xDSL prints text that is not ASCII as escapes, and reads those as bytes. So symbols are percent-encoded."""
FUNC: Kinds = {"sym_name": StringAttr, "names": ArrayAttr, "results": ArrayAttr}
_SETTINGS: Kinds = {
    "cube_dim": DenseArrayBase,
    "index": IntegerAttr,
    "plane_dim": IntegerAttr,
    "cluster_dim": DenseArrayBase,
    "max_registers": IntegerAttr,
    "fast_math": ArrayAttr,
    "persistent": IntegerAttr,
    "tiled": UnitAttr,
    "units": IntegerAttr,
    "stages": IntegerAttr,
}
KERNEL: Kinds = {"sym_name": StringAttr, "names": ArrayAttr, **_SETTINGS}
_OF_FAMILY: Sequence[tuple[tuple[type[Op], ...], Kinds]] = (
    ((ops.Access, MatrixAccess), {"padded": UnitAttr, "inbounds": UnitAttr}),
    ((TemplateOp, ops.Assert, ops.CheckBounds), {"text": _TEXT}),
    ((ops.FaultUnless, ops.FaultSite), {"texts": ArrayAttr}),
    ((TensorAxis, ops.TileAlongAxis, ops.RequestedCubes, ops.View), {"axis": IntegerAttr}),
    ((ops.TileTranspose, ops.TensorMapOf), {"axes": DenseArrayBase}),
    ((ops.Switch,), {"case_sizes": DenseArrayBase}),
    ((ops.For,), {"unroll": UnitAttr}),
    ((ops.Call,), {"callee": SymbolRefAttr}),
)


def kinds_of(kind: type[Op]) -> Kinds:
    """The properties that an op may have. It has one at most."""
    if issubclass(kind, Lanewise) and kind.has_approximation:
        return {ops.APPROXIMATE: UnitAttr}
    if issubclass(kind, IntrinsicOp) and any(part.is_count for part in kind.parts):
        return {"count": IntegerAttr}
    return next((kinds for family, kinds in _OF_FAMILY if issubclass(kind, family)), {})


def properties_of(op: Op) -> dict[str, Attribute]:
    if isinstance(op, Function):
        given: dict[str, Any] = {
            "sym_name": quote(op.symbol),
            "names": [each.name or "" for each in op.params],
        }
        given |= asdict(op.settings) if isinstance(op, Kernel) else {}
        given |= {"cube_dim": None} if given.get("tiled") else {}
        return {name: _attribute(KERNEL[name], value) for name, value in given.items() if value}
    return {
        name: _attribute(kind, op.detail)
        for name, kind in kinds_of(type(op)).items()
        if (op.detail in (name, True) if kind is UnitAttr else op.detail is not None)
    }


def detail_in(kind: type[Op], properties: Properties) -> Any:
    """A call's is the name of its callee. Raises TypingError."""
    kinds = kinds_of(kind)
    if len(properties) > 1:
        raise TypingError(f"{kind.opcode} cannot be {' and '.join(properties)}", "keep one")
    flag = next(iter(properties), None)
    if "padded" in kinds:
        return ops.Guard(flag or "")
    if kind is ops.For:
        return bool(flag)
    if kind is ops.View and not flag:
        return None
    for name, attribute in kinds.items():
        if attribute is not UnitAttr:
            if name not in properties and kind is not ops.Assert:
                raise TypingError(f"{kind.opcode} needs the property '{name}'", f"write <{{{name} = …}}>")
            return plain(properties[name]) if properties else ""
    return flag


def settings_in(properties: Properties) -> KernelAttributes:
    given = {name: plain(properties[name]) for name in _SETTINGS if name in properties}
    if "cube_dim" not in given and "tiled" not in given:
        raise TypingError("a kernel needs a cube_dim", "write <{cube_dim = array<i64: 256>}>")
    # An empty list of flags would stand for all of them.
    written = [(name, each if isinstance(each, tuple) else (each,)) for name, each in given.items()]
    return declarations.make_attributes([each for each in written if each != ("fast_math", ())])


def check_kinds(opcode: str, properties: Properties, kinds: Kinds) -> None:
    for name, value in properties.items():
        if name not in kinds:
            raise TypingError(f"{opcode} has no property '{name}'", f"it has: {', '.join(kinds) or 'none'}")
        if not isinstance(value, kinds[name]):
            raise TypingError(
                f"the property '{name}' cannot be {value}", "docs/mlir.md gives each one's kind"
            )


def _attribute(kind: object, value: Any) -> Attribute:
    if kind is UnitAttr:
        return UnitAttr()
    if kind is IntegerAttr:
        return IntegerAttr(int(value), i64)
    if kind is DenseArrayBase:
        return DenseArrayBase.from_list(i64, list(map(int, value)))
    if kind is ArrayAttr:
        return ArrayAttr(map(StringAttr, value))
    return SymbolRefAttr(quote(value.symbol)) if kind is SymbolRefAttr else StringAttr(value)


def plain(attribute: Attribute) -> Any:
    """The inverse of `_attribute`. Raises TypingError."""
    match attribute:
        case UnitAttr():
            return ()
        case IntegerAttr():
            return attribute.value.data
        case StringAttr():
            return attribute.data
        case BytesAttr():
            return attribute.data.decode(errors="replace")
        case SymbolRefAttr() if not attribute.nested_references.data:
            return attribute.root_reference.data
        case DenseArrayBase() if all(isinstance(each, int) for each in attribute.get_values()):
            return tuple(attribute.get_values())
        case ArrayAttr() if all(isinstance(each, _TEXT) for each in attribute):
            return tuple(map(plain, attribute))
    raise TypingError(
        f"{attribute} cannot stand here", 'write array<i64: 1, 2> for sizes, and ["a"] for words'
    )
