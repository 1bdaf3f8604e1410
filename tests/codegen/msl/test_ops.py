"""Each op on each type that Metal computes with, at edge values, against the interpreter."""

import numpy as np
import pytest

import cubec
from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.ir.ops.generic import Lanewise, Slot
from cubec.runtime.dtypes import dtype_of
from tests.codegen.msl.running import assert_as_interpreted, bits, filled, on_both
from tests.sampling import sampled

COMPUTED = ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16", "f32"]


def edges(name):
    """16 values."""
    dtype = dtype_of(name)
    if name == "bool":
        return np.arange(16) % 3 == 0
    if t.ELEMENTS[name].is_float:
        small = [0.0, -0.0, 1, -1.5, 2.5, 0.1, 255.9, -129, 6e-8]
        with np.errstate(over="ignore"):
            return np.array([*small, 2.0**31, 3e9, -(2.0**63), 2e19, np.inf, -np.inf, np.nan]).astype(dtype)
    width = 8 * dtype.itemsize
    top = 1 << width - 1
    values = [
        0,
        1,
        2,
        4,
        9,
        -1,
        -4,
        -9,
        width - 1,
        width,
        width + 1,
        top,
        top - 1,
        top + 1,
        top // 3,
        -top // 7,
    ]
    return np.array([value % (2 * top) for value in values], f"u{dtype.itemsize}").view(dtype)


def spelled(name, lanes):
    return str(t.with_lanes(t.ELEMENTS[name], lanes))


def lanewise_ops(element):
    return [
        op
        for op in OPS.values()
        if issubclass(op, Lanewise) and not issubclass(op, ops.MathOp) and op.accepts.holds(element)
    ]


def check_table(name, lanes, statements, operands, **options):
    """Each statement gives a `ty` from %a, %b and %c; it is stored as the element named beside it."""
    ty = spelled(name, lanes)
    params = [f"%in{letter}: buffer<{ty}>" for letter in "abc"]
    lines = [
        "%i = absolute_pos",
        *(f"%{letter} = load %in{letter}[%i]" for letter in "abc"),
        "%less = lt %b, %c",
    ]
    results = sorted({result for _, result in statements})
    rows = {result: [text for text, each in statements if each == result] for result in results}
    count = operands[0].size // lanes
    for result, texts in rows.items():
        params.append(f"%out.{result}: mut tensor<{spelled(result, lanes)}, 2>")
        for row, text in enumerate(texts):
            lines.append(f"%{result}.{row}: {spelled(result, lanes)} = {text}")
            lines.append(f"store %out.{result}[{row}, %i], %{result}.{row}")
    text = f"kernel @k({', '.join(params)}) cube_dim(2) {{\n" + "\n".join(lines) + "\n}"
    outputs = [filled((len(rows[result]), count * lanes), dtype_of(result)) for result in results]
    pairs = on_both(text, count // 2, *operands, *outputs, **options)[3:]
    for result, (found, wanted) in zip(results, pairs, strict=True):
        for row, statement in enumerate(rows[result]):
            np.testing.assert_array_equal(bits(found[row]), bits(wanted[row]), f"{statement} to {result}")


def all_pairs(name):
    values = edges(name)
    return np.repeat(values, 16), np.tile(values, 16), np.resize(values[1:], 256)


def result_of(op, name):
    return str(op.gives.given(t.ELEMENTS[name]))


@sampled(one_in=4)
@pytest.mark.parametrize("lanes", [1, 4, 8])
@pytest.mark.parametrize("name", COMPUTED)
def test_lanewise_ops_and_casts(name, lanes):
    def operands(op):
        return ["%less" if slot is Slot.BOOLS else f"%{x}" for slot, x in zip(op.takes, "abc", strict=False)]

    statements = [
        (f"{op.opcode} {', '.join(operands(op))}", result_of(op, name))
        for op in lanewise_ops(t.ELEMENTS[name])
    ]
    statements += [("cast %a", target) for target in (*COMPUTED, "flex32", "tf32", "e4m3")]
    check_table(name, lanes, statements, all_pairs(name))


@pytest.mark.parametrize(("name", "lanes"), [("i8", 1), ("u16", 2), ("i32", 1), ("u32", 4), ("i64", 1)])
def test_a_literal_operand_takes_the_short_formulas(name, lanes):
    literals = edges(name)[[0, 3, 5, 7, 9, 11]].tolist()
    statements = [
        (f"{opcode} %a, {literal}", name)
        for opcode in ("add", "mul", "div", "rem", "mul_hi", "min", "shl", "shr")
        for literal in literals
    ]
    statements += [(f"{opcode} {literal}", name) for opcode in ("neg", "abs", "not") for literal in literals]
    check_table(name, lanes, statements, all_pairs(name), opt_level=0)


@sampled(one_in=2)
@pytest.mark.parametrize("opcode", [name for name, op in OPS.items() if issubclass(op, ops.MathOp)])
def test_math_routines_give_the_same_bits(opcode):
    operands = {1: "%a", 2: "%a, %b"}[len(OPS[opcode].takes)] if opcode != "powi" else "%a, -3"
    check_table("f32", 1, [(f"{opcode} {operands}", "f32")], all_pairs("f32"))


@pytest.mark.parametrize("size", [2, 4, 8, 16, 32, 64])
def test_bitcasts_between_all_types_of_a_size_keep_the_bytes(size):
    types = [
        spelled(name, size // dtype_of(name).itemsize)
        for name in ("u8", "f16", "i32", "u64")
        if dtype_of(name).itemsize <= size
    ]
    chain = [ty for first in types for second in types for ty in (first, second)]
    lines = [f"%v{n + 1}: {ty} = bitcast %v{n}" for n, ty in enumerate(chain)]
    # Seeing each step through memory keeps two mistakes from cancelling.
    for n, ty in enumerate(chain, 1):
        lines += [f"%w{n}: mut slice<{ty}, global> = view %out", f"%i{n} = add %first, {n - 1}"]
        lines.append(f"store %w{n}[%i{n}], %v{n}")
    text = f"""
        kernel @k(%x: buffer<{types[0]}>, %out: mut buffer<u8>) cube_dim(1) {{
          %cube = cube_pos; %first = mul %cube, {len(chain)}; %v0 = load %x[%cube]
          {"; ".join(lines)}
        }}"""
    x = np.arange(1, 2 * size + 1, dtype=np.uint8)
    _, (found, _) = on_both(text, 2, x, filled(2 * len(chain) * size, np.uint8), opt_level=0)
    np.testing.assert_array_equal(found, np.repeat(x.reshape(2, size), len(chain), axis=0).ravel())


@pytest.mark.parametrize(("name", "lanes"), [("f32", 2), ("bool", 4), ("i64", 4), ("u8", 16)])
def test_lanes_in_and_out_of_range(name, lanes):
    ty, one = spelled(name, lanes), "true" if name == "bool" else "1"
    text = f"""
        kernel @k(%x: buffer<{ty}>, %lanes: mut buffer<{name}>, %vectors: mut tensor<{ty}, 2>) cube_dim(10) {{
          %i = absolute_pos
          %v = load %x[0]
          %lane = extract %v, %i
          store %lanes[%i], %lane
          %first = extract %v, 0
          %none = extract %v, {lanes}
          %a = insert %v, %i, %first
          %b = insert %v, 1, %lane
          %c = insert %v, {lanes}, %lane
          %d: {ty} = splat %lane
          %e = vec {", ".join(["%none", "%lane"] * (lanes // 2))}
          %odd = gt %i, 2
          %f = select %odd, %a, %e
          %g = select %odd, %a, {one}
          %h: {ty} = select %odd, {one}, {one}
          {"; ".join(f"store %vectors[%i, {n}], %{v}" for n, v in enumerate("abcdefgh"))}
        }}"""
    dtype = dtype_of(name)
    x = np.roll(edges(name), -3)[:lanes].copy()
    assert_as_interpreted(text, 2, x, filled(20, dtype), filled((20, 8 * lanes), dtype), opt_level=0)


@pytest.mark.parametrize(
    ("name", "literals", "wanted"),
    [
        ("f32", "0.1, -0.0, 1e-45, 3.4028235e38, -inf", [0x3DCCCCCD, 1 << 31, 1, 0x7F7FFFFF, 0xFF800000]),
        ("f32", "nan(0xFFC00001), 16777216", [0xFFC00001, 0x4B800000]),
        ("f16", "0.1, -0.0, 6e-8, 65504, inf", [0x2E66, 0x8000, 1, 0x7BFF, 0x7C00]),
        ("f16", "nan(0x7E01), -2", [0x7E01, 0xC000]),
        ("bf16", "-1.5, inf", [0xBFC0, 0x7F80]),
        ("i8", "-128, 127", [0x80, 0x7F]),
        ("i32", "-2147483648, 2147483647", [1 << 31, (1 << 31) - 1]),
        ("i64", "-9223372036854775808, -1", [1 << 63, (1 << 64) - 1]),
        ("u64", "0xFFFFFFFFFFFFFFFF, 0x100000000", [(1 << 64) - 1, 1 << 32]),
        ("bool", "false, true", [0, 1]),
    ],
)
def test_literals_keep_their_bits_as_operands_and_in_constants(name, literals, wanted):
    stores = [f"store %out[0, {n}], {literal}" for n, literal in enumerate(literals.split(", "))]
    text = f"""
        kernel @k(%out: mut tensor<{name}, 2>) cube_dim(1) {{
          %table: constant<{name}, {len(wanted)}> = alloc [{literals}]
          %i = cube_pos
          %first = eq %i, 0
          if %first {{ {"; ".join(stores)} }}
          %item = load %table[%i]
          store %out[1, %i], %item
        }}"""
    ((found, _),) = on_both(text, len(wanted), filled((2, len(wanted)), dtype_of(name)))
    assert found.view(f"u{found.itemsize}").tolist() == [wanted, wanted]


@pytest.mark.parametrize("op", ["div", "rem"])
@pytest.mark.parametrize(
    ("ty", "divisor", "is_hidden"),
    [
        ("u32", "%d", True),
        ("index", "3", True),
        ("vec<u32, 4>", "%d", True),
        ("u32", "8", False),
        ("i32", "%d", False),
    ],
)
def test_apples_compiler_knows_nothing_of_a_u32_dividend(op, ty, divisor, is_hidden):
    body = f"%i = absolute_pos; %d = load %x[%i]; %a = or %d, 64; %q = {op} %a, {divisor}; store %x[%i], %q"
    module = cubec.parse(f"kernel @k(%x: mut buffer<{ty}>) cube_dim(2) {{ {body} }}")
    (line,) = [line for line in cubec.compile(module, target="msl").code.splitlines() if " q = " in line]
    assert line.count(" + zero)") == is_hidden * (4 if "vec" in ty else 1)
