"""Reads a call frame of XLA's foreign function interface, which `xla/ffi/api/c_api.h` defines.

Each struct starts with its size, and later versions only add fields at the end. So a struct here stops at the
last field that is used, and XLA's must be at least that long.
"""

import ctypes
from ctypes import POINTER, Structure, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any, NamedTuple

from cubec.diagnostics import DeviceError
from cubec.runtime.addresses import ArrayLayout
from cubec.runtime.dtypes import named_dtype

_VERSION = 0, 3
"""Of the header that these structs follow. XLA refuses a handler whose version it no longer supports."""
_METADATA_EXTENSION = 1
_STRING_ATTRIBUTE = 4

DTYPE_CODES = {
    1: "bool",
    **{2 + place: f"int{8 << place}" for place in range(4)},
    **{6 + place: f"uint{8 << place}" for place in range(4)},
    10: "float16",
    11: "float32",
    12: "float64",
    15: "complex64",
    16: "bfloat16",
    18: "complex128",
    19: "float8_e5m2",
    20: "float8_e4m3fn",
    33: "float8_e8m0fnu",
}
"""The dtypes that XLA and kernels lay out alike. XLA packs those of less than a byte."""

_START = ("struct_size", c_size_t), ("extension_start", c_void_p)


class _XlaVersion(Structure):
    _fields_ = (*_START, ("major", c_int), ("minor", c_int))


class _XlaMetadata(Structure):
    _fields_ = (("struct_size", c_size_t), ("version", _XlaVersion), ("traits", c_uint32))


class _XlaExtension(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_XlaMetadata)),
    )


class _XlaBuffer(Structure):
    _fields_ = (*_START, ("dtype", c_int), ("data", c_size_t), ("rank", c_int64), ("dims", POINTER(c_int64)))


class _XlaBuffers(Structure):
    _fields_ = (*_START, ("size", c_int64), ("types", c_void_p), ("items", POINTER(POINTER(_XlaBuffer))))


class _XlaString(Structure):
    _fields_ = (("start", POINTER(ctypes.c_char)), ("length", c_size_t))


class _XlaAttributes(Structure):
    _fields_ = (
        *_START,
        ("size", c_int64),
        ("types", POINTER(c_int)),
        ("names", c_void_p),
        ("items", POINTER(POINTER(_XlaString))),
    )


class _XlaFrame(Structure):
    _fields_ = (
        *_START,
        ("api", c_void_p),
        ("context", c_void_p),
        ("stage", c_int),
        ("operands", _XlaBuffers),
        ("results", _XlaBuffers),
        ("attributes", _XlaAttributes),
    )


class _XlaStreamQuery(Structure):
    _fields_ = (*_START, ("context", c_void_p), ("answer", c_size_t))


class _XlaOrdinalQuery(Structure):
    _fields_ = (*_START, ("context", c_void_p), ("answer", c_int32))


class _XlaErrorToDestroy(Structure):
    _fields_ = (*_START, ("error", c_void_p))


_Function = ctypes.PYFUNCTYPE(c_void_p, c_void_p)
"""These return at once, so they keep the GIL."""


class _XlaApi(Structure):
    _fields_ = (
        *_START,
        ("version", _XlaVersion),
        ("_before_errors", c_void_p * 3),
        ("destroy_error", _Function),
        ("_before_stream", c_void_p),
        ("get_stream", _Function),
        ("_before_ordinal", c_void_p * 12),
        ("get_ordinal", _Function),
    )


class XlaCall(NamedTuple):
    name: str
    """The call's one attribute."""
    operands: list[ArrayLayout]
    results: list[ArrayLayout]


def answer_metadata(address: int) -> bool:
    """Whether the frame only asks what the handler is, as XLA does when it registers one."""
    extension = _XlaFrame.from_address(address).extension_start
    if not extension or _XlaExtension.from_address(extension).type != _METADATA_EXTENSION:
        return False
    metadata = _checked(_checked(_XlaExtension.from_address(extension)).metadata[0])
    metadata.version = _XlaVersion(_size(_XlaVersion), None, *_VERSION)
    metadata.traits = 0  # Python runs on each call, so XLA may not record the call in a CUDA graph.
    return True


def read_call(address: int) -> XlaCall:
    frame = _checked(_XlaFrame.from_address(address))
    attributes = frame.attributes
    if attributes.size != 1 or attributes.types[0] != _STRING_ATTRIBUTE:
        raise DeviceError("this call was not made by cubec.jax, or by this version of it")
    name = attributes.items[0][0]
    operands, results = _layouts(frame.operands, writable=False), _layouts(frame.results, writable=True)
    return XlaCall(name.start[: name.length].decode(), operands, results)


def gpu_of(address: int) -> tuple[int, int]:
    """The number of the GPU that runs the call, and the handle of its stream."""
    frame = _XlaFrame.from_address(address)
    api = _checked(_XlaApi.from_address(frame.api))

    def ask(function: Any, kind: type[Structure], subject: str) -> int:
        query = kind(_size(kind), None, frame.context)
        if error := function(ctypes.addressof(query)):
            ending = _XlaErrorToDestroy(_size(_XlaErrorToDestroy), None, error)
            api.destroy_error(ctypes.addressof(ending))
            raise DeviceError(f"XLA does not tell which {subject} runs the call")
        return int(query.answer)

    return ask(api.get_ordinal, _XlaOrdinalQuery, "GPU"), ask(api.get_stream, _XlaStreamQuery, "stream")


def _layouts(buffers: _XlaBuffers, writable: bool) -> list[ArrayLayout]:
    """They are in C order, which is what `jax.ffi.ffi_call` asks XLA for."""
    layouts = []
    for pointer in buffers.items[: buffers.size]:
        buffer = _checked(pointer[0])
        dtype = named_dtype(DTYPE_CODES[buffer.dtype])
        layouts.append(ArrayLayout(buffer.data, dtype, tuple(buffer.dims[: buffer.rank]), None, writable))
    return layouts


@cache
def _size(kind: Any) -> int:
    """As XLA counts it, with no padding after the last field."""
    last = getattr(kind, kind._fields_[-1][0])
    return int(last.offset + last.size)


def _checked(struct: Any) -> Any:
    if struct.struct_size < _size(struct.__class__):
        raise DeviceError("this version of XLA is too old for cubec; install jax 0.10 or later")
    return struct
