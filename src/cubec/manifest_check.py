"""Checks a manifest that came from a file. Each check raises ValueError, with the field that is wrong."""

from functools import cache
from typing import Any, Literal, NotRequired, get_args, get_origin, get_type_hints, is_typeddict

from cubec.artifact import KernelManifest, Manifest
from cubec.ir.types import parse_type

_MOST_PARAMS_BYTES = 1 << 24
_MOST_AXES = 1 << 8
_FIRST_ROLES = ("pointer", "scalar", "tensor_map")
_NOUNS = {
    bool: "true or false",
    int: "a whole number from 0 to 2**64 - 1",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def check_shape(value: Any, shape: Any, path: str) -> None:
    """Holds JSON data to a type annotation. Unknown keys may stay, so that a version can gain fields."""
    origin, parts = get_origin(shape), get_args(shape)
    if origin is NotRequired:
        return check_shape(value, parts[0], path)
    if origin is Literal:
        return _require(value in parts, f"{path} is not one of {', '.join(map(str, parts))}")
    kind: Any = dict if is_typeddict(shape) else origin or shape
    fits = type(value) is kind and (kind is not int or 0 <= value < 1 << 64)
    _require(fits, f"{path} is not {_NOUNS.get(kind, kind)}")
    if is_typeddict(shape):
        for key, field in _fields(shape).items():
            if key in value:
                check_shape(value[key], field, f"{path}.{key}")
            else:
                _require(get_origin(field) is NotRequired, f"{path} has no {key}")
    elif parts:
        for place, member in enumerate(value) if kind is list else value.items():
            check_shape(member, parts[-1], f"{path}[{place!r}]")
    return None


def check_manifest(manifest: Manifest) -> None:
    """What the shape cannot say, and loading the kernel would not notice before a launch went wrong."""
    _require(bool(manifest["kernels"]), "a manifest has no kernel")
    if manifest["target"] == "obj":
        _require("triple" in manifest and "cpu_features" in manifest, "object code does not name its CPU")
    for kernel in manifest["kernels"]:
        try:
            _check_kernel(kernel)
            _require(manifest["target"] != "obj" or "scratch_bytes" in kernel, "scratch_bytes is missing")
        except ValueError as error:
            raise ValueError(f"in kernel {kernel['name']!r}, {error}") from None


def _check_kernel(kernel: KernelManifest) -> None:
    _require(kernel["symbol"].isascii() and kernel["symbol"].isprintable(), "the symbol is not ASCII")
    sizes = kernel["cube_dim"]
    _require(len(sizes) == 3 and all(0 < size < 1 << 32 for size in sizes), "cube_dim is not three sizes")
    cluster = kernel.get("cluster_dim", [1, 1, 1])
    _require(len(cluster) == 3 and all(cluster), "cluster_dim is not three sizes")
    _require(kernel["index_bits"] in (32, 64), "index_bits is neither 32 nor 64")
    places = [kernel["params_bytes"]]
    places += [param.get("offset", param.get("binding", 0)) for param in kernel["params"]]
    _require(max(places) < _MOST_PARAMS_BYTES, "the params are too large")
    given = {(param["name"], param["role"]) for param in kernel["params"]}
    for argument in kernel["arguments"]:
        name = argument["name"]
        parse_type(argument["element"])
        _require(0 not in (argument.get("lanes"), argument.get("alignment")), f"{name!r} has a size of 0")
        _require(argument.get("rank", 0) < _MOST_AXES, f"{name!r} has too many axes")
        _require(bool(given & {(name, role) for role in _FIRST_ROLES}), f"{name!r} has no param")
        _require(
            len(argument.get("tile", ())) in (0, argument.get("rank")), f"{name!r} has a tile of another rank"
        )
    has_buffer = any(role == "fault_buffer" for _, role in given)
    _require(has_buffer == bool(kernel["sites"]), "sites and a fault buffer do not come together")
    for site in kernel["sites"]:
        for name in site["types"]:
            parse_type(name)


@cache
def _fields(shape: type) -> dict[str, Any]:
    return get_type_hints(shape, include_extras=True)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
