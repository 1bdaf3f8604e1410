"""Every declared op can be written, printed and read back, and refuses what it cannot take."""

import re

import pytest

import cubec
from cubec.ir import ops
from cubec.ir.core import OPS, Literal
from cubec.ir.ops.generic import Generic
from cubec.ir.type_names import type_from_text
from cubec.ir.verifier import verify
from cubec.types import F16, F32, parse_type
from tests.ir.formed import map_of, use_of
from tests.ir.texts import PARAMS, errors_of, kernel, round_trip

_PARAMS = PARAMS + ", %v: vec<f32, 4>, %w: vec<i32, 4>, %b: vec<bool, 4>"
_PARAMS += f", %memory: mut buffer<f16>, %map: {map_of(F16)}, %at: index"
_PARAMS += ", %tile: tile<4, 4, f32>, %rows: tile<4, 4, i32>, %grid: mut tensor<f32, 2>"
_BY_HAND = {
    "vec": "vec %f, 1",
    "splat": "%r: vec<f32, 4> = splat %f",
    "cast": "%r: f16 = cast %f",
    "bitcast": "%r: vec<u8, 4> = bitcast %f",
    "to_index": "to_index %n",
    "alloc": "%r: constant<vec<u8, 2>, 2> = alloc [1, 2, 3, 4]",
    "load": "load %t[%i, 1] padded",
    "store": "store %y[%i], %f",
    "len": "len %x",
    "shape": "shape %t, 1",
    "stride": "stride %t, 0",
    "slice": "slice %x, 1, %i",
    "view": "%r: slice<u8, global> = view %y",
    "tensor_map_of": "%r: tensor_map<f32, 8, 8> = tensor_map_of %t, 1, 0",
    "requested_cubes": "requested_cubes 1",
    "tile_load": "%r: tile<2, 8, f32> = tile_load %t[%i, -1], 0.5",
    "tile_store": "tile_store %grid[%n, 0], %tile",
    "tile_atomic_add": "tile_atomic_add %grid[0, %i], %tile",
    "tile_gather": "tile_gather %t[%rows, 1], %f",
    "tile_scatter": "tile_scatter %y[%rows], %tile",
    "tile_scatter_add": "tile_scatter_add %grid[%n, %rows], %tile",
    "tile_arange": "%r: tile<8, i32> = tile_arange",
    "tile_broadcast": "%r: tile<2, 4, 4, f32> = tile_broadcast %tile",
    "tile_reshape": "%r: tile<16, f32> = tile_reshape %tile",
    "tile_transpose": "tile_transpose %tile, 1, 0",
    "tile_matmul": "tile_matmul %tile, %tile, 0",
    "if": "if %c { }",
    "switch": "switch %n { case 1 { } }",
    "loop": "loop { }",
    "for": "for %k in range(%n) { }",
    "break": "loop { break }",
    "continue": "loop { continue }",
    "call": "call @g()",
    "print": 'print "{}", %v',
    "assert": 'assert %c, "never"',
    "inline_ptx": '%r: f32 = inline_ptx "add.f32 $0, $1, $2;", %f, 1: f32',
    "fault_unless": 'fault_unless %c, "validate", "{} of {}", %n, 3: index',
    "check_bounds": '%r = check_bounds %i, 3, "the {row}"',
    "fault_site": 'fault_site "print", "{}", "f32"',
}
_VALUES = {"f32": "%f", "i32": "%n", "bool": "%c", "index": "%i"}
_VALUES |= {"vec<f32, 4>": "%v", "vec<i32, 4>": "%w", "vec<bool, 4>": "%b"}
_TILES = {"tile<4, 4, f32>": "%tile", "tile<4, 4, i32>": "%rows"}


def statements(opcode):
    """Uses of an op. One with a type variable is tried on each type, with values and with literals."""
    op = OPS[opcode]
    if opcode in _BY_HAND:
        yield _BY_HAND[opcode]
    elif op is ops.CopyAsync:
        yield use_of(opcode, F32).replace("%memory", "%x")
    elif issubclass(op, ops.IntrinsicOp):
        yield use_of(opcode, F16)
    elif issubclass(op, ops.AtomicAccess):
        yield f"{opcode} %m[%i]" + ", 1" * op.inputs
    elif issubclass(op, ops.TileAlongAxis):
        yield from (f"{opcode} %tile, 0", f"{opcode} 1: tile<4, 2, i32>, 1")
    elif issubclass(op, Generic):
        for ty in filter(op.accepts.holds, map(parse_type, _VALUES)):
            types = [str(slot.given(ty)) for slot in op.takes]
            yield f"{opcode} {', '.join(_VALUES[each] for each in types)}"
            literals = [f"{'true' if 'bool' in each else 1}: {each}" for each in types]
            yield f"{opcode} {', '.join(literals)}"
        for ty in filter(op.accepts.holds, map(type_from_text, _TILES)) if op.takes_tiles else ():
            types = [str(slot.given(ty)) for slot in op.takes]
            yield f"{opcode} {', '.join(_TILES.get(each, f'true: {each}') for each in types)}"
    else:
        yield opcode


def in_func(body):
    return f"func @g() {{ }}\nfunc @f({_PARAMS}) {{\n{body}\n}}"


def outline(module):
    return [
        (op.opcode, str(op.detail), [(arg.ty, getattr(arg, "value", None)) for arg in op.args + op.outputs])
        for op in module.functions["f"].body.all_ops()
    ]


@pytest.mark.parametrize("opcode", OPS)
def test_an_op_reads_back_the_same(opcode):
    module = cubec.parse(in_func("\n".join(statements(opcode))))
    assert opcode in [name for name, _, _ in outline(module)]
    assert outline(cubec.parse(round_trip(module))) == outline(module)
    assert OPS[opcode].__doc__, "the docstring is the op's reference"


@pytest.mark.parametrize("opcode", [name for name, op in OPS.items() if not issubclass(op, ops.Control)])
def test_an_op_refuses_an_operand_too_many(opcode):
    statement = next(statements(opcode)).removesuffix(" padded")
    (fault,) = errors_of(cubec.parse, in_func(statement + (" %t" if statement.endswith(opcode) else ", %t")))
    assert fault.location.line == 3
    assert fault.notes, "it gives no way out"


@pytest.mark.parametrize("opcode", [name for name, op in OPS.items() if getattr(op, "parts", None)])
def test_a_formed_op_refuses_a_strange_operand_anywhere(opcode):
    before, _, operands = next(statements(opcode)).removesuffix(" padded").rpartition(f"{opcode} ")
    operands = re.split(r", (?![^\[]*\])", operands)
    for place in range(len(operands)):
        for strange in ("%t", "%m", "%m[0]", "%f[0]", '"text"', "[1]", "nan"):
            if (opcode, place, strange) != ("matrix_fill", 1, "nan"):
                given = ", ".join([*operands[:place], strange, *operands[place + 1 :]])
                fault, *_ = errors_of(cubec.parse, in_func(f"{before}{opcode} {given}"))
                assert fault.location.line == 3 and fault.notes, given


def test_the_verifier_finds_what_a_pass_could_break():
    module = cubec.parse(kernel("%a = neg %f\n%b = neg %a\n%d = add %f, %f"))
    body = module.functions["k"].body
    first, _, last = body.statements()
    body.adopt([first])
    last.args = (last.args[0], Literal(parse_type("i32"), 1))
    assert [fault.message for fault in errors_of(verify, module)] == [
        "neg uses <%a: f32>, which is not visible there",
        "add needs f32 here, but the second operand is i32",
    ]
