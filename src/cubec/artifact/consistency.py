"""Checks that the fields of a manifest from a file agree. Each check raises ValueError, naming the field."""

import re

from cubec import types as t
from cubec.artifact.manifest import Argument, KernelManifest, Manifest, Role
from cubec.target.record import Abi
from cubec.target.registry import TARGETS

_MOST_PARAMS_BYTES = 1 << 24
_MOST_AXES = 1 << 8
_BYTES_OF = {"ptr": 8, "tensor_map": 128}
_KEYS_OF = {
    "scalar": (),
    "buffer": ("lanes", "mutable", "noalias", "alignment", "max_length"),
    "tensor": ("lanes", "mutable", "noalias", "alignment", "max_length", "rank"),
    "contiguous_tensor": ("lanes", "mutable", "noalias", "alignment", "row_alignment", "max_length", "rank"),
    "tensor_map": ("mutable", "alignment", "rank", "swizzle"),
}


def check_manifest(manifest: Manifest) -> None:
    """What the types cannot say. A kernel that passes can be loaded and launched, if its code is sound."""
    _require(bool(manifest["kernels"]), "a manifest has no kernel")
    abi = next((each.abi for each in TARGETS if each.loaded_format == manifest["target"]), Abi())
    for key in abi.manifest_keys:
        _require(key in manifest, f"{key} is missing")
    _require(_is_ascii(manifest.get("triple", "")), "the triple is not ASCII")
    if (version := manifest.get("language_version")) is not None:
        _require(bool(re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}", version)), "language_version is not like 3.2")
    for kernel in manifest["kernels"]:
        try:
            for key in abi.kernel_keys:
                _require(key in kernel, f"{key} is missing")
            _check_kernel(kernel)
            _check_places(kernel, bound=abi.binds_pointers)
        except ValueError as error:
            raise ValueError(f"in kernel {kernel['name']!r}, {error}") from None


def _check_kernel(kernel: KernelManifest) -> None:
    _require(_is_ascii(kernel["symbol"] + kernel.get("polling_symbol", "")), "the symbol is not ASCII")
    for key, sizes in ("cube_dim", kernel["cube_dim"]), ("cluster_dim", kernel.get("cluster_dim", [1, 1, 1])):
        _require(len(sizes) == 3 and all(0 < size < 1 << 32 for size in sizes), f"{key} is not three sizes")
    _require(kernel.get("dynamic_shared_bytes", 0) < 1 << 31, "dynamic_shared_bytes is too large")
    bits = kernel["index_bits"]
    _require(bits in (32, 64), "index_bits is neither 32 nor 64")
    arguments = kernel["arguments"]
    _require(len({each["name"] for each in arguments}) == len(arguments), "two arguments have one name")
    for argument in arguments:
        _check_argument(argument, bits)
    given = [(each["name"], each["role"], each["type"], each.get("axis")) for each in kernel["params"]]
    if kernel["sites"]:
        _require(
            bool(given) and given.pop()[1:3] == ("fault_buffer", "ptr"), "the sites have no fault buffer"
        )
    wanted = [(each["name"], *param) for each in arguments for param in _params_of(each, f"u{bits}")]
    maps, persistent = kernel.get("derived_maps", []), kernel.get("persistent")
    wanted += [(each["argument"], "derived_map", "tensor_map", None) for each in maps]
    wanted += [("cubes", "requested", f"u{bits}", axis) for axis in range(3) if persistent is not None]
    _require(given == wanted, "the params are not those of the arguments")
    if persistent is not None:
        is_flat = kernel.get("cluster_dim", [1, 1, 1])[1:] == [1, 1]
        _require(persistent > 0 and is_flat, "it cannot be persistent")
    _check_layouts(kernel)
    for site in kernel["sites"]:
        for name in site["types"]:
            _require(t.is_value(t.parse_type(name)), f"a site cannot show {name}")


def _check_layouts(kernel: KernelManifest) -> None:
    arrays = {each["name"]: each for each in kernel["arguments"] if "max_length" in _KEYS_OF[each["kind"]]}
    for each in kernel.get("derived_maps", []):
        name = each["argument"]
        _require(name in arrays and arrays[name]["lanes"] == 1, f"{name!r} cannot have a tensor map")
        rank = arrays[name].get("rank", 1)
        _require(sorted(each["axes"]) == list(range(rank)), f"{name!r} does not have the axes of its map")
        _check_tile(name, rank, each["tile"], each["swizzle"])
    for view in kernel.get("views", []):
        name = view["argument"]
        is_tensor = name in arrays and arrays[name]["kind"] != "buffer"
        fits = is_tensor and view["axis"] < arrays[name]["rank"] and view["alignment"] > 0
        _require(fits, f"{name!r} cannot have this view")


def _check_tile(name: str, rank: int, tile: list[int], swizzle: int) -> None:
    _require(len(tile) == rank and max(tile) < 1 << 32, f"{name!r} cannot have this tile")
    _require(swizzle in (0, *t.SWIZZLE_BYTES), f"{name!r} cannot have this swizzle")


def _check_argument(argument: Argument, index_bits: int) -> None:
    name, kind = argument["name"], argument["kind"]
    element = t.parse_type(argument["element"])
    if kind == "tensor_map" and "tile" not in argument:
        return
    is_number = isinstance(element, t.Element) or (isinstance(element, t.Packed) and kind != "scalar")
    _require(is_number and element is not t.INDEX, f"{name!r} cannot hold {element}")
    for key in _KEYS_OF[kind]:
        _require(key in argument, f"{name!r} has no {key}")
    sizes = argument.get("lanes"), argument.get("alignment"), argument.get("row_alignment")
    _require(0 not in sizes, f"{name!r} has a size of 0")
    _require(argument.get("max_length", 0) >> index_bits == 0, f"{name!r} may be longer than an index counts")
    rank = argument.get("rank", 1)
    _require(1 <= rank <= _MOST_AXES, f"{name!r} cannot have rank {rank}")
    if kind == "tensor_map":
        _check_tile(name, rank, argument["tile"], argument["swizzle"])


def _params_of(argument: Argument, index: str) -> list[tuple[Role, str, int | None]]:
    """The role, the type and the axis of each."""
    match argument["kind"]:
        case "scalar":
            return [("scalar", argument["element"], None)]
        case "tensor_map":
            return [("tensor_map", "tensor_map", None)]
        case "buffer":
            return [("pointer", "ptr", None), ("length", index, None)]
    roles: tuple[Role, ...] = ("shape", "stride")
    extents = [(role, index, axis) for role in roles for axis in range(argument["rank"])]
    return [("pointer", "ptr", None), *extents]


def _check_places(kernel: KernelManifest, bound: bool) -> None:
    """The params lie in order in the block. If `bound`, the pointers take the bindings from 0 up instead."""
    _require(kernel["params_bytes"] < _MOST_PARAMS_BYTES, "the params are too large")
    end = bindings = 0
    for param in kernel["params"]:
        place = param.get("offset"), param.get("binding")
        if bound and param["type"] == "ptr":
            _require(place == (None, bindings), f"{param['name']!r} does not have binding {bindings}")
            bindings += 1
        else:
            _require(
                param.get("offset", -1) >= end and place[1] is None, f"{param['name']!r} is out of place"
            )
            end = param["offset"] + (
                _BYTES_OF.get(param["type"]) or t.size_of(t.parse_type(param["type"]), 64)
            )
    _require(end <= kernel["params_bytes"], "the params do not fit in params_bytes")
    if bound:
        _require(kernel.get("params_binding") == (bindings if end else None), "params_binding is wrong")


def _is_ascii(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
