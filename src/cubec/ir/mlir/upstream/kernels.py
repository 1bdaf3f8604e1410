"""Makes a kernel of a `gpu.func`: its parameters, its workgroup and private memory, and its globals."""

import math
from collections import defaultdict

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, SSAValue

from cubec import types as t
from cubec.ir.core import TypingError, Value
from cubec.ir.mlir.syntax import ParsedText
from cubec.ir.mlir.upstream import atomics, control, functions, gpu, transfers  # noqa: F401 (they register)
from cubec.ir.mlir.upstream.arith import constants_of
from cubec.ir.mlir.upstream.attributes import (
    DYNAMIC,
    INDEX,
    Attributes,
    Malformed,
    element_of,
    expect,
    item_of,
    name_of,
    space_of,
    strides_of,
)
from cubec.ir.mlir.upstream.memref import allocate
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, index
from cubec.ir.mlir.upstream.symbols import MemRefUse, SymbolTable, only_block
from cubec.ir.mlir.upstream.translation import BodyReader, cube_name, reported_at
from cubec.ir.mlir.upstream.views import MemRefView, row_major


def build_kernel(
    b: ScalarBuilder, parsed: ParsedText, tables: dict[Block, SymbolTable], function: Operation, name: str
) -> None:
    """`tables` has those of the modules that earlier kernels were in."""
    place, attributes = parsed.places[function], Attributes(function)
    with reported_at(place, function), b.placed(place):
        assert function.parent is not None
        if function.parent not in tables:
            tables[function.parent] = SymbolTable(function.parent)
        symbols = tables[function.parent]
        body, cube_dim = only_block(function.regions[0]), _cube_dim(attributes)
        b.kernel_ops = 0
        count = len(expect(attributes.get("function_type"), builtin.FunctionType, "function_type").inputs)
        arguments, shared = body.args[:count], attributes.integer("workgroup_attributions", 0)
        params: dict[str, t.Type] = {}
        for position, argument in enumerate(arguments):
            wanted = cube_name(argument.name_hint or f"arg{position}")
            while wanted in params:
                wanted += f"_{position}"
            params[wanted] = _parameter(
                argument.type, symbols.use_of(argument), _is_noalias(attributes, position)
            )
        index_bits = attributes.integer("cubec.index") if "cubec.index" in attributes else None
        with b.kernel(name, params, cube_dim=cube_dim, index=index_bits) as values:
            reader = BodyReader(b, parsed, symbols, math.prod(cube_dim))
            held = [
                _argument(b, value, each.type, index_bits)
                for value, each in zip(values, arguments, strict=True)
            ]
            for position, each in enumerate(body.args[count:]):
                ty = expect(each.type, builtin.MemRefType, "an attribution")
                space = t.Space.SHARED if position < shared else t.Space.LOCAL
                held.append(allocate(b, ty, space, symbols.use_of(each), each.name_hint))
            _allocate_globals(reader, function)
            reader.run(body, held, "gpu.return")


def _cube_dim(attributes: Attributes) -> list[int]:
    for name in ("known_block_size", "gpu.known_block_size"):
        if name in attributes:
            return attributes.integers(name)
    raise TypingError(
        "this kernel has no known_block_size, and cubec compiles for one block size",
        "add known_block_size = array<i32: 256, 1, 1> beside its function_type, with your block size",
    )


def _is_noalias(attributes: Attributes, position: int) -> bool:
    if "arg_attrs" not in attributes:
        return False
    return (
        "llvm.noalias"
        in expect(attributes.array("arg_attrs")[position], builtin.DictionaryAttr, "arg_attrs").data
    )


def _parameter(ty: Attribute, use: MemRefUse, noalias: bool) -> t.Type:
    if isinstance(ty, builtin.VectorType):
        raise TypingError(f"a kernel cannot take {ty}", "pass its elements, or a memref")
    if not isinstance(ty, builtin.MemRefType):
        return element_of(ty)
    if space_of(ty) in (t.Space.SHARED, t.Space.LOCAL):
        raise TypingError(f"a launch cannot pass {ty}", "declare it in the workgroup(…) or private(…) list")
    item, rank, strides, written = item_of(ty), ty.get_num_dims(), strides_of(ty), MemRefUse.WRITTEN in use
    if MemRefUse.ATOMIC in use and isinstance(item, t.Element):
        item = t.Atomic(item)
    if rank == 0:
        return t.Buffer(item, written, noalias)
    return t.Tensor(item, rank, written, noalias, contiguous=strides is None or strides[-1:] == (1,))


def _argument(b: ScalarBuilder, value: Value, ty: Attribute, index_bits: int | None) -> Value | MemRefView:
    """A tensor's type has no shape, so the kernel tests the static one before it touches anything."""
    if not isinstance(ty, builtin.MemRefType):
        return value

    def require(size: Value, wanted: int, where: str) -> None:
        if wanted >> (index_bits or 32):
            remedy = "give the kernel the attribute {cubec.index = 64}"
            raise TypingError(f"{ty} has too many items{where} for an index of 32 bits", remedy)
        with b.if_(b.ne(size, wanted)):
            text = str(ty).replace("{", "{{").replace("}", "}}")
            b.op(
                "fault_unless", False, "assert", f"%{value.name} is a {text}, but has {{}} items{where}", size
            )
            b.return_()

    if ty.get_num_dims() == 0:
        require(b.len(value), 1, "")
        return row_major(b, value, ())
    sizes: list[Value] = []
    for axis, size in enumerate(ty.get_shape()):
        if size != DYNAMIC:
            require(b.shape(value, axis), size, f" on axis {axis}")
        sizes.append(b.cast(b.shape(value, axis), type=INDEX) if size == DYNAMIC else index(size))
    return MemRefView(value, sizes, sizes, is_row_major=strides_of(ty) is None)


def _allocate_globals(reader: BodyReader, function: Operation) -> None:
    """At the start of the kernel, so that every `get_global` of one sees the same memory."""
    users: dict[Operation, list[SSAValue]] = defaultdict(list)
    for op in reader.symbols.reachable(function):
        if name_of(op) == "memref.get_global":
            with reader.at(op):
                users[reader.symbols.find(op, "name")] += op.results
    for declaration, results in users.items():
        with reader.at(declaration) as site:
            b, attributes = site.b, site.attributes
            ty, name = expect(attributes.get("type"), builtin.MemRefType, "type"), attributes.text("sym_name")
            first = attributes.get("initial_value")
            has_value = first is not None and not isinstance(first, builtin.UnitAttr)
            if space_of(ty) is t.Space.SHARED and not has_value:
                memref = allocate(b, ty, t.Space.SHARED, reader.symbols.use_of(*results), name)
            elif "constant" in attributes and has_value and strides_of(ty) is None:
                if DYNAMIC in ty.get_shape():
                    raise Malformed("its size is not static")
                array = t.Array(t.Space.CONSTANT, item_of(ty), ty.element_count())
                b.count_constants(count := ty.element_count() * t.lanes_of(array.item))
                items = constants_of(first, element_of(ty.element_type), count)
                memref = row_major(b, b.alloc(items, type=array, name=cube_name(name)), ty.get_shape())
            else:
                raise TypingError(
                    f"@{name} is neither a constant nor uninitialized workgroup memory",
                    "pass it to the kernel as an argument",
                )
            reader.globals[declaration] = memref
