"""The types that a kernel's author writes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, SupportsIndex, TypeVar

from cubec import types as t
from cubec.diagnostics import suggestion
from cubec.lang.session import CURRENT, Misuse, session, without_our_frames
from cubec.lang.values.compounds import CompoundType
from cubec.lang.values.expr import Expr, convert, emit
from cubec.lang.values.quotients import converted
from cubec.types.numbers import TypingError

_PYTHON_TYPES: dict[object, t.Element] = {bool: t.BOOL, int: t.I32, float: t.F32}


@dataclass(frozen=True)
class ValueType:
    """A scalar or vector type. In a kernel, calling it converts to it, or builds a vector from its lanes."""

    _ty: t.Type

    @without_our_frames
    def __call__(self, *values: Any) -> Any:
        if len(values) == 1 and isinstance(values[0], tuple | list):
            values = tuple(values[0])
        if len(values) == 1:
            (value,) = values
            if not isinstance(value, Expr):
                return convert(value, self._ty)
            ty = t.like(value.ty, self._ty) if isinstance(self._ty, t.Element) else self._ty
            # A new Expr, since the user has now said what it is.
            return Expr((converted(value, ty) if value.ratio else convert(value, ty)).value)
        if len(values) != t.lanes_of(self._ty):
            raise Misuse(f"{self} cannot be made of {len(values)} values", "give one, or one for each lane")
        return emit("vec", *(convert(value, t.lane_of(self._ty)) for value in values))

    @property
    def element(self) -> ValueType:
        return ValueType(t.element_of(self._ty))

    @property
    def lanes(self) -> int:
        return int(t.lanes_of(self._ty))

    @property
    def is_float(self) -> bool:
        return t.element_of(self._ty).is_float

    @property
    def size(self) -> int:
        """In bytes."""
        return t.size_of(self._ty, session().index_bits)

    def __str__(self) -> str:
        return str(self._ty)

    __repr__ = __str__


@dataclass(frozen=True)
class TypeForm:
    """A type such as `Vec[T, "width"]`, whose parts may be open until the kernel is launched."""

    _name: str
    _parts: tuple[Any, ...] = ()
    _mutable: bool = False
    _promises: frozenset[str] = frozenset()
    _swizzled: bool = False

    @without_our_frames
    def __getitem__(self, parts: Any) -> Any:
        parts = parts if isinstance(parts, tuple) else (parts,)
        only: Any = parts[0] if len(parts) == 1 else None
        if self._name == "Swizzled" and getattr(only, "_name", "") == "TensorMap":
            return replace(only, _swizzled=True)
        if isinstance(only, TypeForm) and only._name in _PROMISES.get(self._name, ()):
            return replace(only, _promises=only._promises | {self._name.lower()})
        if self._name == "Contiguous" and getattr(only, "_name", "") == "Buffer":
            raise Misuse("a Buffer is always contiguous", "leave Contiguous out")
        wanted = (
            len(parts) > 1 if self._name == "TensorMap" else len(parts) == _FORMS[self._name].count(",") + 1
        )
        if self._parts or not wanted or self._name in (*_PROMISES, "Swizzled"):
            raise Misuse(f"this is not a valid {self._name} type", f"write it like {_FORMS[self._name]}")
        return replace(self, _parts=parts)

    def __call__(self, *values: Any) -> Any:
        return ValueType(value_type(self))(*values)

    @property
    def _ty(self) -> t.Type:
        current = CURRENT.get()
        return resolve(self, current.bound if current else {})

    @property
    def _is_array(self) -> bool:
        return self._name in ("Buffer", "Tensor")

    def _variable(self) -> TypeVar | None:
        """The type variable that stands for its elements, if one does."""
        inner = self._parts[0] if self._parts else None
        if isinstance(inner, TypeForm):
            return inner._variable()
        return inner if isinstance(inner, TypeVar) else None


_FORMS = {
    "Vec": "Vec[f32, 4]",
    "Atomic": "Atomic[u32]",
    "Buffer": "Buffer[f32]",
    "Tensor": "Tensor[f32, 2]",
    "NoAlias": "NoAlias[Buffer[f32]]",
    "Aligned": "Aligned[Buffer[f32]]",
    "Contiguous": "Contiguous[Tensor[f32, 2]]",
    "TensorMap": "TensorMap[f16, 128, 64]",
    "Swizzled": "Swizzled[TensorMap[f16, 128, 64]]",
}
_PROMISES = {"NoAlias": ("Buffer", "Tensor"), "Aligned": ("Buffer", "Tensor"), "Contiguous": ("Tensor",)}
"""Each with the forms that it may wrap."""
_T = TypeVar("_T")
COMPTIME = "known at compile time"
Comptime = Annotated[_T, COMPTIME]

Vec, Atomic, Buffer, Tensor, NoAlias, Aligned, Contiguous, TensorMap, Swizzled = map(TypeForm, _FORMS)
MutBuffer, MutTensor, MutTensorMap = (
    TypeForm(name, _mutable=True) for name in ("Buffer", "Tensor", "TensorMap")
)


def size(given: object, bound: dict[object, Any]) -> int:
    """An integer, or the name of a compile-time parameter that holds one."""
    number = bound.get(given) if isinstance(given, str) else given
    if number is None and isinstance(given, str):
        hint = suggestion(given, [name for name in bound if isinstance(name, str)])
        raise Misuse(f"there is no compile-time parameter '{given}'", hint or f"add {given}: Comptime[int]")
    if not isinstance(number, SupportsIndex):
        raise Misuse(f"{number!r} is not a size", "write an integer, or the name of a Comptime parameter")
    return int(number.__index__())


def resolve(given: object, bound: dict[object, Any]) -> t.Type:
    """The IR's type for an annotation."""
    if isinstance(given, TypeVar | str) and given in bound:
        return resolve(bound[given], bound)
    if isinstance(given, TypeVar):
        raise Misuse(f"nothing says which type {given.__name__} is", "use it in a parameter's annotation")
    if isinstance(given, ValueType | t.Type):
        return given if isinstance(given, t.Type) else given._ty
    if given is float and (current := CURRENT.get()):
        return current.default_float
    if isinstance(given, type) and given in _PYTHON_TYPES:
        return _PYTHON_TYPES[given]
    if not isinstance(given, TypeForm) or not given._parts:
        remedy = (
            f"write it like {_FORMS[given._name]}"
            if isinstance(given, TypeForm)
            else "use one of cubec.lang, such as f32"
        )
        raise Misuse(f"{getattr(given, '_name', None) or given!r} is not a whole kernel type", remedy)
    inner = resolve(given._parts[0], bound)
    promises = dict.fromkeys(given._promises, True)
    if given._name == "Buffer" and not isinstance(inner, t.Container):
        return t.Buffer(inner, given._mutable, **promises)
    if given._name == "Tensor" and not isinstance(inner, t.Container):
        return t.Tensor(inner, size(given._parts[1], bound), given._mutable, **promises)
    if given._name == "TensorMap" and isinstance(inner, t.Element):
        tile = tuple(size(side, bound) for side in given._parts[1:])
        return t.TensorMap(inner, tile, given._swizzled, given._mutable)
    if given._name == "Atomic" and isinstance(inner, t.Element):
        return t.Atomic(inner)
    if given._name == "Vec" and isinstance(inner, t.Element | t.Packed):
        lanes = size(given._parts[1], bound)
        if lanes not in (1, *t.VECTOR_LANES):
            raise Misuse(f"a vector cannot have {lanes} lanes", "it has 1, 2, 4, 8, 16, 32 or 64")
        return t.with_lanes(inner, lanes)
    raise Misuse(f"a {given._name} cannot hold {inner}", f"write it like {_FORMS[given._name]}")


def compound_type(given: object, bound: dict[object, Any]) -> CompoundType | None:
    """The type that an annotation names, if the IR has none for it."""
    if isinstance(given, TypeVar | str) and given in bound:
        return compound_type(bound[given], bound)
    return given if isinstance(given, CompoundType) else None


def made_type(name: str, *arguments: t.Type | t.Word | int) -> t.Type:
    """What the text form writes as `name<arguments>`, with the same checks but with no parser."""
    from cubec.ir.declarations import make_type

    for argument in arguments:
        if isinstance(argument, int) and abs(argument) >> 64:
            raise Misuse("this size does not fit 64 bits", "make it smaller")
    try:
        return make_type(name, arguments)
    except TypingError as error:
        raise Misuse(error.message, error.remedy) from None


def value_type(given: object) -> t.Type:
    ty = resolve(given, session().bound)
    if not t.is_value(ty):
        raise Misuse(f"a value cannot be {ty}", "name a scalar or vector type")
    return ty
