"""The rules for what is declared rather than computed: names, types, parameters and kernel attributes."""

from collections.abc import Sequence

from cubec import types as t
from cubec.diagnostics import suggestion
from cubec.ir import ops
from cubec.ir.core import TypingError
from cubec.ir.functions import FAST_MATH_FLAGS, KernelAttributes
from cubec.ir.limits import MAX_RANK

TypeArgument = t.Type | t.Space | t.Word | int

TYPE_FORMS = {
    "vec": "vec<f32, 4>",
    "packed": "packed<e2m1, 2>",
    "atomic": "atomic<u32>",
    "buffer": "buffer<f32>",
    "tensor": "tensor<f32, 2>",
    "var": "var<f32>",
    "local": "local<f32, 16>",
    "shared": "shared<f32, 256>",
    "constant": "constant<f32, 3>",
    "slice": "slice<f32, global>",
    "matrix": "matrix<f16, 16, 16, a>, with a, b or acc",
    "tensor_map": "tensor_map<f16, 128, 64> or tensor_map<f16, 128, 64, swizzled>",
    "tile": "tile<128, 64, f32>, or for an operand of wgmma, tile<f16, 64> or tile<f16, 64, transposed>",
}
_QUALIFIERS = {
    "buffer": ("mut", "noalias", "aligned"),
    "tensor": ("mut", "noalias", "aligned", "contiguous"),
    "slice": ("mut",),
    "tensor_map": ("mut",),
}
QUALIFIERS = _QUALIFIERS["tensor"]
_MAX_MAP_RANK = 5
_MAX_TILE_SIDE = 256
_ATTRIBUTES = ("cube_dim", "index", "plane_dim", "cluster_dim", "max_registers", "fast_math", "persistent")
_OF_TILES = ("tiled", "units", "stages", "index", "fast_math")
_MAX_STAGES = 8
_REGISTERS = range(24, 256)
"""NVIDIA's assembler raises a lower limit, and ignores a higher one."""
_FOREIGN_NAMES = {
    "float": "f32",
    "double": "f64",
    "half": "f16",
    "int": "i32",
    "uint": "u32",
    "usize": "index",
    "bfloat16": "bf16",
    **{f"{word}{bits}": f"{word[0]}{bits}" for word in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
}


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name or not ("_" + name.replace(".", "_")).isidentifier():
        raise TypingError(f"{name!r} is not a name", "names hold letters, digits, '_' and '.'")


def make_type(name: str, arguments: Sequence[TypeArgument], qualifiers: Sequence[str] = ()) -> t.Type:
    """The type that the text form writes as `qualifiers name<arguments>`."""
    if name not in TYPE_FORMS and name not in t.NAMED_TYPES:
        hint = suggestion(_FOREIGN_NAMES.get(name, name), [*t.NAMED_TYPES, *TYPE_FORMS])
        raise TypingError(f"unknown type '{name}'", hint or "types look like f32, u8, index or vec<f32, 4>")
    for qualifier in qualifiers:
        if (name, qualifier) == ("buffer", "contiguous"):
            raise TypingError("a buffer is always contiguous", "leave contiguous out")
        if qualifier not in _QUALIFIERS.get(name, ()):
            raise TypingError(f"{name} cannot be {qualifier}", f"leave {qualifier} out")
    mutable, noalias, aligned, contiguous = (word in qualifiers for word in _QUALIFIERS["tensor"])
    match name, *arguments:
        case (_,) if name in t.NAMED_TYPES and not mutable:
            return t.NAMED_TYPES[name]
        case "vec", t.Element() | t.Packed() as lane, int(lanes):
            if lanes not in t.VECTOR_LANES:
                raise TypingError(f"a vector cannot have {lanes} lanes", "it has 2, 4, 8, 16, 32 or 64")
            return t.Vector(lane, lanes)
        case "packed", t.E2M1, 2:
            return t.E2M1X2
        case "atomic", t.Element() as element:
            return t.Atomic(element)
        case "var", t.Type() as item if t.is_value(item):
            return t.Var(item)
        case "buffer", t.Type() as item:
            return t.Buffer(_item(item, t.Space.GLOBAL), mutable, noalias, aligned)
        case "tensor", t.Type() as item, int(rank):
            if not 1 <= rank <= MAX_RANK:
                raise TypingError(f"a tensor cannot have rank {rank}", f"ranks go from 1 to {MAX_RANK}")
            return t.Tensor(_item(item, t.Space.GLOBAL), rank, mutable, noalias, aligned, contiguous)
        case "local" | "shared" | "constant", t.Type() as item, int(length):
            if length < 1:
                raise TypingError(f"an array cannot have length {length}", "give it 1 item at least")
            return t.Array(t.Space(name), _item(item, t.Space(name)), length)
        case "slice", t.Type() as item, t.Space() as space:
            if mutable and space is t.Space.CONSTANT:
                raise TypingError("constant memory cannot be mut", "leave mut out")
            return t.Slice(_item(item, space), space, mutable)
        case "matrix", t.Element() as item, int(rows), int(columns), t.Word.A | t.Word.B | t.Word.ACC as use:
            if rows not in t.MATRIX_SIDES or columns not in t.MATRIX_SIDES:
                raise TypingError(f"a matrix cannot be {rows} by {columns}", "each side is 8, 16, 32 or 64")
            return t.Matrix(_sized_number(item, name), rows, columns, t.Word(use))
        case "tensor_map", t.Element() as item, *rest:
            swizzled = rest[-1:] == [t.Word.SWIZZLED]
            tile = tuple(side for side in rest if isinstance(side, int))
            if tile and len(tile) + swizzled == len(rest):
                return _tensor_map(t.TensorMap(_sized_number(item, name), tile, swizzled, mutable))
        case "tile", *sides, t.Element() as item if sides and all(isinstance(side, int) for side in sides):
            return ops.tile_type(item, sides)  # type: ignore[arg-type]
        case "tile", t.Element() as item, int(row), *rest if rest in ([], [t.Word.TRANSPOSED]):
            return _tile(t.WgmmaOperand(_sized_number(item, name), row, bool(rest)))
    raise TypingError(f"this is not a valid {name} type", f"write it like {TYPE_FORMS.get(name, name)}")


def _sized_number(element: t.Element, holder: str) -> t.Element:
    if element in (t.BOOL, t.INDEX):
        raise TypingError(f"a {holder} cannot hold {element}", "use a number of a fixed width, such as u32")
    return element


def _tensor_map(ty: t.TensorMap) -> t.TensorMap:
    if ty.rank > _MAX_MAP_RANK or not all(1 <= side <= _MAX_TILE_SIDE for side in ty.tile):
        limit = f"a tile has up to {_MAX_MAP_RANK} sides, each from 1 to {_MAX_TILE_SIDE}"
        raise TypingError(f"{ty} has no such tile", limit)
    if ty.row_bytes % 16 or (ty.swizzled and ty.row_bytes not in t.SWIZZLE_BYTES):
        allowed = "32, 64 or 128 bytes if it is swizzled" if ty.swizzled else "a multiple of 16 bytes"
        raise TypingError(
            f"a row of {ty} takes {ty.row_bytes} bytes", f"the tile's last side takes {allowed}"
        )
    return ty


def _tile(ty: t.WgmmaOperand) -> t.WgmmaOperand:
    if ty.row_bytes not in t.SWIZZLE_BYTES:
        raise TypingError(f"a row of {ty} takes {ty.row_bytes} bytes", "a swizzled row takes 32, 64 or 128")
    if ty.transposed and ty.element.bits != 16:
        raise TypingError(f"a tile of {ty.element} cannot be transposed", "only f16 and bf16 can")
    return ty


def _item(item: t.Type, space: t.Space) -> t.Type:
    if isinstance(item, t.Container | t.Semantic | t.WgmmaOperand | t.Tile):
        raise TypingError(f"memory cannot hold {item}", "items are elements, vectors, packed or atomic types")
    if isinstance(item, t.Atomic) and space not in (t.Space.GLOBAL, t.Space.SHARED):
        raise TypingError(f"{space} memory cannot be atomic", f"use {item.element}")
    if isinstance(item, t.Opaque) and space is not t.Space.SHARED:
        raise TypingError(f"a {item} lives in shared memory", f"write shared<{item}, 1>")
    return item


def check_position(line: int, column: int, length: int) -> None:
    if line < 0 or column < 0:
        raise TypingError("a line or column cannot be negative", "both count from 1")
    if line >> 32:
        raise TypingError("a line's number must fit in 32 bits", "lines count from 1")
    if length < 0:
        raise TypingError("a length cannot be negative", "it counts the characters that the carets cover")


def check_parameter(ty: t.Type, of_kernel: bool) -> None:
    if of_kernel and not (
        isinstance(ty, t.Element | t.Buffer | t.Tensor | t.TensorMap) or ty == t.TENSOR_MAP
    ):
        raise TypingError(f"a kernel cannot take {ty}", "it takes scalars, buffers, tensors and tensor maps")
    if isinstance(ty, t.Atomic | t.Opaque):
        raise TypingError(f"{ty} exists only in memory", "pass the container that holds it")
    # A frontend's type has not been through `make_type`.
    if isinstance(ty, t.Buffer):
        make_type("buffer", [ty.item])
    elif isinstance(ty, t.Tensor):
        make_type("tensor", [ty.item, ty.rank])
    elif isinstance(ty, t.TensorMap):
        _sized_number(ty.item, "tensor_map")
        _tensor_map(ty)


def check_result(ty: t.Type) -> None:
    if not t.is_value(ty):
        raise TypingError(f"a func cannot give {ty}", "it gives scalars and vectors; pass memory in instead")


def make_attributes(written: Sequence[tuple[str, Sequence[int | str]]]) -> KernelAttributes:
    """Kernel attributes from their names and arguments."""
    given = dict(written)
    is_tiled = "tiled" in given
    known = _OF_TILES if is_tiled else _ATTRIBUTES
    for name, _ in written:
        if name not in known:
            hint = suggestion(name, known) or f"there are {', '.join(known)}"
            raise TypingError(f"unknown {'tiled ' * is_tiled}kernel attribute '{name}'", hint)
    if given.get("tiled"):
        raise TypingError("tiled takes no arguments", "write it alone")
    if len(given) < len(written):
        raise TypingError("an attribute is given twice", "keep one")
    if "cube_dim" not in given and not is_tiled:
        raise TypingError("a kernel needs a cube_dim", "write cube_dim(256) after the parameters")
    return KernelAttributes(
        cube_dim=_dimensions("cube_dim", given.get("cube_dim", [1])),
        index=_one_of("index", given.get("index"), (32, 64)),
        plane_dim=_one_of("plane_dim", given.get("plane_dim"), (1, 2, 4, 8, 16, 32, 64)),
        cluster_dim=_dimensions("cluster_dim", given["cluster_dim"]) if "cluster_dim" in given else None,
        fast_math=_fast_math(given["fast_math"]) if "fast_math" in given else (),
        max_registers=_max_registers(given["max_registers"]) if "max_registers" in given else None,
        tiled=is_tiled,
        units=_one_of("units", given.get("units"), (32, 64, 128, 256, 512, 1024)),
        stages=_one_of("stages", given.get("stages"), range(1, _MAX_STAGES + 1)),
        persistent=_one_of("persistent", given.get("persistent"), range(1, 33)),
    )


def _dimensions(name: str, arguments: Sequence[int | str]) -> tuple[int, ...]:
    sizes = tuple(size for size in arguments if isinstance(size, int) and size > 0)
    if not 1 <= len(sizes) == len(arguments) <= 3:
        raise TypingError(f"{name} takes 1 to 3 positive integers", "give a size for x, or for x, y and z")
    return sizes


def _one_of(name: str, arguments: Sequence[int | str] | None, choices: Sequence[int]) -> int | None:
    if arguments is None:
        return None
    if len(arguments) != 1 or not isinstance(arguments[0], int) or arguments[0] not in choices:
        wanted = next((each for each in arguments if isinstance(each, int)), 0)
        nearest = min(reversed(choices), key=lambda choice: abs(choice - wanted))
        raise TypingError(
            f"{name} takes one of {', '.join(map(str, choices))}", f"make it {nearest}, or leave it out"
        )
    return arguments[0]


def _max_registers(arguments: Sequence[int | str]) -> int:
    if len(arguments) != 1 or not isinstance(arguments[0], int) or arguments[0] not in _REGISTERS:
        raise TypingError(
            f"max_registers takes one integer from {_REGISTERS[0]} to {_REGISTERS[-1]}",
            "give a number in that range, or leave it out",
        )
    return arguments[0]


def _fast_math(flags: Sequence[int | str]) -> tuple[str, ...]:
    for flag in flags:
        if flag not in FAST_MATH_FLAGS:
            hint = suggestion(str(flag), FAST_MATH_FLAGS) or f"there are {', '.join(FAST_MATH_FLAGS)}"
            raise TypingError(f"unknown fast_math flag '{flag}'", hint)
    return tuple(flag for flag in FAST_MATH_FLAGS if flag in flags or not flags)
