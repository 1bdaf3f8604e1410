"""The types that a kernel's author writes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

import numpy as np

from cubec import types as t
from cubec.diagnostics import suggestion
from cubec.lang.session import CURRENT, Misuse, session, without_our_frames
from cubec.lang.values.complex_numbers import complex64, complex128
from cubec.lang.values.compounds import Annotation, CompoundType, numpy_dtype
from cubec.lang.values.expr import Expr, convert, emit, is_number
from cubec.lang.values.quotients import cast
from cubec.lang.values.vectors import ELEMENT_OF, Vec3, Vector, made_vector
from cubec.runtime.interop.registry import adapter_for
from cubec.types.numbers import TypingError

_PYTHON_TYPES: dict[object, t.Element] = {bool: t.BOOL, int: t.I32, float: t.F32}


@dataclass(frozen=True, eq=False)
class ValueType(Annotation):
    """A scalar or vector type. Calling it converts to it, or builds a vector from its lanes."""

    _ty: t.Type

    @without_our_frames
    def __call__(self, *values: Any) -> Any:
        ty, lane = self._ty, t.lane_of(self._ty)
        if isinstance(ty, t.Vector) and isinstance(lane, t.Element) and not _is_one_value(values):
            return made_vector(lane, ty.lanes, values)
        if len(values) == 1 and isinstance(values[0], tuple | list):
            values = tuple(values[0])
        if len(values) > 1:
            if len(values) != t.lanes_of(ty):
                raise Misuse(
                    f"{self} cannot be made of {len(values)} values", "give one, or one for each lane"
                )
            return emit("vec", *(convert(value, lane) for value in values))
        value = values[0] if values else 0
        if isinstance(value, Vector) and isinstance(ty, t.Element):
            return made_vector(ty, len(value), [value])
        return cast(
            value, t.like(value.ty, ty) if isinstance(value, Expr) and isinstance(ty, t.Element) else ty
        )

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

    @property
    def dtype(self) -> np.dtype[Any]:
        """So that NumPy takes it as a dtype."""
        element = numpy_dtype(t.lane_of(self._ty))
        return np.dtype((element, (self.lanes,))) if isinstance(self._ty, t.Vector) else element

    def __eq__(self, other: object) -> bool:
        """Every spelling of a type is equal, as NumPy's dtypes are."""
        if isinstance(other, ValueType):
            return self._ty == other._ty
        return _named(other) == self._ty

    def __hash__(self) -> int:
        return hash(self._ty)

    def __str__(self) -> str:
        return str(self._ty)

    __repr__ = __str__


def _is_one_value(values: tuple[Any, ...]) -> bool:
    return len(values) == 1 and CURRENT.get() is not None and is_number(values[0])


@dataclass(frozen=True)
class TypeForm(Annotation):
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
        return self._whole(*values)

    @property
    def _whole(self) -> ValueType | CompoundType:
        if compound := compound_type(self, _bound()):
            return compound
        if not t.is_value(self._ty):
            raise Misuse(f"a value cannot be {self._ty}", "name a scalar or vector type")
        return ValueType(self._ty)

    def __getattr__(self, name: str) -> Any:
        """A vector type has the attributes of any other type."""
        if name in ("element", "lanes", "is_float", "size", "dtype") and self._name == "Vec" and self._parts:
            return getattr(self._whole, name)
        if name.startswith("_"):  # Pickle asks before there are any fields.
            raise AttributeError(name)
        raise AttributeError(f"'{self._name}' has no attribute '{name}'")

    @property
    def _ty(self) -> t.Type:
        return resolve(self, _bound())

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


def _bound() -> dict[object, Any]:
    current = CURRENT.get()
    return current.bound if current else {}


def _named(given: object) -> t.Type | CompoundType | None:
    """The type that a dtype or a `Vec[…]` names, for a comparison."""
    if not (_dtype_name(given) or isinstance(given, TypeForm | CompoundType)):
        return None
    try:
        return compound_type(given, _bound()) or resolve(given, _bound())
    except Misuse:
        return None


def _dtype_name(given: object) -> str | None:
    """Of a dtype or a scalar class of NumPy's, or a dtype of another framework's."""
    if isinstance(given, type) and issubclass(given, np.generic):
        return np.dtype(given).name if given in np.sctypeDict.values() else given.__name__
    if isinstance(given, np.dtype):
        return given.name
    return adapter_for(type(given)).dtype_name(given)


def _as_vector(given: object) -> object:
    """A subarray dtype, such as `np.dtype(("f4", 3))`, is a vector."""
    is_row = isinstance(given, np.dtype) and given.ndim == 1 and given.base.name in ELEMENT_OF
    return Vec[given.base, given.shape[0]] if is_row else given  # type: ignore[attr-defined]


def size(given: object, bound: dict[object, Any]) -> int:
    """An integer, or the name of a compile-time parameter that holds one."""
    number: Any = bound.get(given) if isinstance(given, str) else given
    if number is None and isinstance(given, str):
        hint = suggestion(given, [name for name in bound if isinstance(name, str)])
        raise Misuse(f"there is no compile-time parameter '{given}'", hint or f"add {given}: Comptime[int]")
    if not hasattr(number, "__index__"):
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
    if compound := compound_type(given, bound):
        raise Misuse(
            f"{compound} cannot be used here", f"use {compound._element}, once for each of its parts"
        )
    if name := _dtype_name(given := _as_vector(given)):
        if name not in ELEMENT_OF:
            raise Misuse(
                f"no type of a kernel has the dtype {name}", "use one such as np.float32 or np.int64"
            )
        return ELEMENT_OF[name]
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
            raise Misuse(f"a vector cannot have {lanes} lanes", "it has 1, 2, 3, 4, 8, 16, 32 or 64")
        return t.with_lanes(inner, lanes)
    raise Misuse(f"a {given._name} cannot hold {inner}", f"write it like {_FORMS[given._name]}")


def compound_type(given: object, bound: dict[object, Any]) -> CompoundType | None:
    """The type that an annotation names, if the IR has none for it."""
    if isinstance(given, TypeVar | str) and given in bound:
        return compound_type(bound[given], bound)
    if given is complex:
        return complex128 if resolve(float, bound) is t.F64 else complex64
    given = _as_vector(given)
    if isinstance(given, TypeForm) and given._name == "Vec" and given._parts:
        element = resolve(given._parts[0], bound) if size(given._parts[1], bound) == 3 else None
        return CompoundType(Vec3, element, 3) if isinstance(element, t.Element) else None
    if isinstance(given, CompoundType):
        return given
    return {"complex64": complex64, "complex128": complex128}.get(_dtype_name(given) or "")


def _is_same(compound: CompoundType, other: object) -> bool:
    named = _named(other)
    return isinstance(named, CompoundType) and vars(named) == vars(compound)


CompoundType.__eq__ = _is_same  # type: ignore[assignment, method-assign]
CompoundType.element = property(lambda self: ValueType(self._element))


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
