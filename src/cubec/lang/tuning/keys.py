"""What of a call's arguments can change the winner."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from cubec import types as t
from cubec.diagnostics import DeviceError
from cubec.lang.devices import client_of
from cubec.lang.parameters.survey import Survey
from cubec.lang.parameters.variants import PythonVariant
from cubec.lang.values.annotations import TypeForm, ValueType
from cubec.runtime.addresses import SKEW_MASK
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import adapter_for, is_foreign_array

KeyParts = list[tuple[int, Callable[[Any], Any]]]
"""The places of the arguments that matter, each with what tells its values apart."""


def key_function(annotation: Any, by_size: bool) -> Callable[[Any], Any] | None:
    """For an array or a scalar. None if it does not matter."""
    if isinstance(annotation, TypeForm) and annotation._is_array:
        return array_key
    if isinstance(annotation, TypeVar) or (isinstance(annotation, TypeForm) and annotation._variable()):
        return type
    return rounded if by_size and isinstance(annotation, ValueType) and annotation._ty is t.INDEX else None


def flat_key_parts(variant: PythonVariant, by_size: bool) -> KeyParts:
    """For a variant's flat arguments."""

    def key_of(ty: t.Type) -> Callable[[Any], Any]:
        if isinstance(ty, t.Container):
            return array_key
        return rounded if by_size and ty is t.INDEX else type

    return [(at, key_of(leaf.ty)) for at, leaf in enumerate(variant.leaves)]


def described(survey: Survey, names: Sequence[str], by_size: bool) -> Iterator[str]:
    """The key as text, in the order of the parameters."""
    parts = [(str(path), f"{path}={value!r}") for path, value in survey.bound.items()]
    for node, value in survey.open:
        of = key_function(node.annotation, by_size)
        if of is array_key and (found := array_key(value)):
            sizes = list(map(rounded, found[1])) if by_size else ""
            parts.append((node.path, f"{node.path}: {str(found[0]).rpartition('.')[2]}{sizes}"))
        elif of:
            parts.append((node.path, f"{node.path}={of(value)!r}"))
    parts.sort(key=lambda part: (names.index(part[0].partition(".")[0]), part[0]))
    return (text for _, text in parts)


def array_key(array: Any) -> tuple[Any, ...] | None:
    """Its dtype and shape, then its strides, device and alignment. None for what no launch would take."""
    if type(array) is Array:
        return array.dtype, array.shape, array.strides, array._device, array.address & SKEW_MASK
    try:
        if read_directly := adapter_for(type(array)).tuning_key:
            return read_directly(array)
    except AttributeError:  # It is the framework's, but no array.
        return None
    with suppress(DeviceError):
        return array_key(client_of([array]).from_dlpack(array)) if is_foreign_array(array) else None
    return None


def rounded(size: object) -> int | None:
    """Up to a power of two."""
    if not isinstance(size, int | np.integer):
        return None
    return 1 << (int(size) - 1).bit_length() if size else 0
