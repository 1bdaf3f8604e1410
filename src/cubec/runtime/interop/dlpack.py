"""DLPack's capsules, read and written."""

from __future__ import annotations

import ctypes

import numpy as np

from cubec import types as t
from cubec.runtime.addresses import ArrayLayout, numpy_at
from cubec.runtime.dtypes import DTYPE_NAMES, named_dtype

CUDA = 2
HOST = (1, 0)
HOST_TYPES = (1, 3)
"""The device types of plain and of pinned host memory."""
VERSION = (1, 1)
UNKNOWN_STREAM = -1
LEGACY_STREAM = 1
"""How DLPack and the CUDA array interface name the default stream."""

_READ_ONLY, _COPIED = 1, 2
_TYPE_CODES = {t.Kind.SIGNED: 0, t.Kind.UNSIGNED: 1, t.Kind.FLOAT: 2, t.Kind.BOOL: 6}
_OWN_CODES = {t.BF16: 4, t.E4M3: 10, t.E5M2: 12, t.UE8M0: 14}
# Ours take a byte for each 4- or 6-bit float. DLPack has a flag for that, which a consumer may overlook.
_CODE_OF = {
    DTYPE_NAMES[element]: (_OWN_CODES.get(element, _TYPE_CODES[element.kind]), element.bits)
    for element in t.ELEMENTS.values()
    if element not in (t.INDEX, t.E2M1, t.E2M3, t.E3M2)
} | {"complex64": (5, 64), "complex128": (5, 128)}
_NAME_OF = {code: name for name, code in _CODE_OF.items()}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_DLTensor, _DLManagedTensorVersioned | None]:
    """The tensor in a capsule, and what holds it from version 1 on."""
    try:
        name = _capsule_name(capsule)
    except ValueError:
        raise BufferError(f"its __dlpack__ gave a {type(capsule).__name__}, not a capsule") from None
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(pointer), None
    managed = _DLManagedTensorVersioned.from_address(pointer) if name == b"dltensor_versioned" else None
    if managed is None or managed.version[0] != VERSION[0]:
        raise BufferError(f"its capsule is not an unused tensor of DLPack {VERSION[0]}")
    return managed.tensor, managed


def read_capsule(capsule: object, may_be_copy: bool = False) -> ArrayLayout:
    """The capsule is not marked as used, so it stays the memory's owner, and calls the deleter as it goes."""
    tensor, managed = _open(capsule)
    if managed and managed.flags & _COPIED and not may_be_copy:
        raise BufferError("it exports only a copy of its memory; copy it with client.array(array)")
    name = _NAME_OF.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    if name is None:
        kind = f"code {tensor.code}, {tensor.bits} bits and {tensor.lanes} lane{'s' * (tensor.lanes != 1)}"
        raise BufferError(f"no element type has DLPack's {kind}")
    dtype = named_dtype(name)
    strides = (
        tuple(step * dtype.itemsize for step in tensor.strides[: tensor.rank]) if tensor.strides else None
    )
    shape = tuple(tensor.shape[: tensor.rank])
    writable = not (managed and managed.flags & _READ_ONLY)
    return ArrayLayout(tensor.data + tensor.byte_offset, dtype, shape, strides, writable)


def write_capsule(
    layout: ArrayLayout,
    device: tuple[int, int],
    owner: object,
    max_version: tuple[int, int] | None,
    copied: bool,
) -> object:
    """NumPy makes the capsule, since its deleter is C and safe on any thread; we relabel what is in it."""
    if layout.dtype.names:
        raise BufferError(f"DLPack has no records; export a field, such as array['{layout.dtype.names[0]}']")
    if not (code := _CODE_OF.get(layout.dtype.name)):
        raise BufferError(f"DLPack has no type for {layout.dtype} in whole bytes; export view(np.uint8)")
    bits = layout.dtype if layout.dtype.kind == "c" else np.dtype(f"u{layout.dtype.itemsize}")
    stand_in = numpy_at(layout.address, bits, layout.shape, layout.strides, owner, layout.writable)
    capsule = stand_in.__dlpack__(max_version=max_version)
    tensor, managed = _open(capsule)
    if managed:
        managed.version[1] = VERSION[1]  # The first to have the codes of the 8-bit floats.
        managed.flags |= _COPIED * copied
    tensor.data = 0 if 0 in layout.shape else layout.address
    tensor.device_type, tensor.device_id = device
    tensor.code = code[0]
    return capsule
