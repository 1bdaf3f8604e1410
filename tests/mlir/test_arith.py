"""Each op of `arith` and `math`, against exact integers and NumPy."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import cubec
from tests.mlir.running import DEVICES, blank, kernel, launch, on_each_device
from tests.sampling import sampled

INTEGERS = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "index": np.int64,
}
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
BYTE_FLOATS = {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
DTYPES = INTEGERS | FLOATS | BYTE_FLOATS
ORDERS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}


def cases(types, everywhere):
    return [(device, ty) for device in DEVICES for ty in types if device != "standin" or ty in everywhere]


def evaluate(device, ty, columns, statements):
    """`statements` maps an op on %x and %y to the type of its result. A # stands for the name of that."""
    results = sorted(set(statements.values()))
    params = [f"%in{k}: memref<?x{ty}>" for k in range(len(columns))]
    params += [f"%{each}: memref<?x?x{each}>" for each in results]
    body = [
        f"%{name} = memref.load %in{k}[%i] : memref<?x{ty}>" for k, name in enumerate("xy"[: len(columns)])
    ]
    for row, (statement, result) in enumerate(statements.items()):
        body += [
            (statement if "#" in statement else f"# = {statement}").replace("#", f"%r{row}"),
            f"%row{row} = arith.constant {row} : index",
            f"memref.store %r{row}, %{result}[%row{row}, %i] : memref<?x?x{result}>",
        ]
    size = len(columns[0])
    outs = [blank(len(statements), size, dtype=DTYPES[each]) for each in results]
    arrays = launch(device, kernel(", ".join(params), "\n".join(body)), -(-size // 4), *columns, *outs)
    tables = dict(zip(results, arrays[len(columns) :], strict=True))
    return {statement: tables[result][row] for row, (statement, result) in enumerate(statements.items())}


def bits_of(ty):
    return 64 if ty == "index" else int(ty[1:])


def signed(number, bits):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def toward_zero(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def integer_rules(ty):
    """Each takes the operands as signed and as unsigned. None stands for poison or undefined behaviour."""
    n = bits_of(ty)

    def dividing(rule):
        return lambda x, y, u, v: None if y == 0 or (x, y) == (-(1 << n - 1), -1) else rule(x, y)

    def power(x, y, u, v):
        return pow(x, y, 1 << n) if y >= 0 else None if x == 0 else x ** (y % 2) if abs(x) == 1 else 0

    binary = {
        "arith.addi": lambda x, y, u, v: x + y,
        "arith.subi": lambda x, y, u, v: x - y,
        "arith.muli": lambda x, y, u, v: x * y,
        "arith.divsi": dividing(toward_zero),
        "arith.remsi": dividing(lambda x, y: x - y * toward_zero(x, y)),
        "arith.floordivsi": dividing(operator.floordiv),
        "arith.ceildivsi": dividing(lambda x, y: -(-x // y)),
        "arith.divui": lambda x, y, u, v: u // v if v else None,
        "arith.remui": lambda x, y, u, v: u % v if v else None,
        "arith.ceildivui": lambda x, y, u, v: -(-u // v) if v else None,
        "arith.andi": lambda x, y, u, v: x & y,
        "arith.ori": lambda x, y, u, v: x | y,
        "arith.xori": lambda x, y, u, v: x ^ y,
        "arith.shli": lambda x, y, u, v: x << v if v < n else None,
        "arith.shrsi": lambda x, y, u, v: x >> v if v < n else None,
        "arith.shrui": lambda x, y, u, v: u >> v if v < n else None,
        "arith.minsi": lambda x, y, u, v: min(x, y),
        "arith.maxsi": lambda x, y, u, v: max(x, y),
        "arith.minui": lambda x, y, u, v: min(u, v),
        "arith.maxui": lambda x, y, u, v: max(u, v),
        "math.ipowi": power,
        "#a, # = arith.mulsi_extended": lambda x, y, u, v: x * y >> n,
        "#a, # = arith.mului_extended": lambda x, y, u, v: u * v >> n,
        "#, #a = arith.mului_extended": lambda x, y, u, v: u * v,
    }
    unary = {
        "math.absi": lambda x, y, u, v: abs(x),
        "math.ctlz": lambda x, y, u, v: n - u.bit_length(),
        "math.cttz": lambda x, y, u, v: (u & -u).bit_length() - 1 if u else n,
        "math.ctpop": lambda x, y, u, v: u.bit_count(),
    }
    tests = {"eq": lambda x, y, u, v: x == y, "ne": lambda x, y, u, v: x != y}
    for name, order in ORDERS.items():
        tests[f"s{name}"] = lambda x, y, u, v, order=order: order(x, y)
        tests[f"u{name}"] = lambda x, y, u, v, order=order: order(u, v)
    rules = {f"{op} %x, %y : {ty}": (ty, rule) for op, rule in binary.items()}
    rules |= {f"{op} %x : {ty}": (ty, rule) for op, rule in unary.items()}
    rules |= {f"arith.cmpi {name}, %x, %y : {ty}": ("i1", rule) for name, rule in tests.items()}
    rules[f"#a, # = arith.addui_extended %x, %y : {ty}, i1"] = "i1", lambda x, y, u, v: u + v >> n
    rules[f"arith.constant {(1 << n) - 1 if n in (8, 16, 32) else -1} : {ty}"] = ty, lambda x, y, u, v: -1
    for other in INTEGERS.keys() - {ty}:
        casts = ("trunci",) if bits_of(other) < n else ("extsi", "extui")
        for cast in ("index_cast", "index_castui") if "index" in (ty, other) else casts:
            rule = (lambda x, y, u, v: u) if cast.endswith("ui") else lambda x, y, u, v: x
            rules[f"arith.{cast} %x : {ty} to {other}"] = other, rule
    if ty != "index":
        rules[f"arith.sitofp %x : {ty} to f32"] = "f32", lambda x, y, u, v: np.int64(x).astype(np.float32)
        rules[f"arith.uitofp %x : {ty} to f32"] = "f32", lambda x, y, u, v: np.uint64(u).astype(np.float32)
    return rules


@sampled(one_in=4)
@pytest.mark.parametrize(("device", "ty"), cases(INTEGERS, ["i1", "i32"]))
def test_integers(device, ty):
    n, rules = bits_of(ty), integer_rules(ty)
    top = 1 << n - 1
    numbers = sorted({signed(k, n) for k in (0, 1, 2, 3, 7, n - 1, 100, -1, -2, -7, top, top - 1, top + 5)})
    pairs = list(itertools.product(numbers, repeat=2)) * (2 if n == 1 else 1)
    columns = [np.array(column).astype(INTEGERS[ty]) for column in zip(*pairs, strict=True)]
    results = evaluate(device, ty, columns, {op: result for op, (result, _) in rules.items()})
    for op, (result, rule) in rules.items():
        for (x, y), found in zip(pairs, results[op].tolist(), strict=True):
            if (wanted := rule(x, y, x % (1 << n), y % (1 << n))) is not None:
                assert (
                    found == wanted if result == "f32" else (found - wanted) % (1 << bits_of(result)) == 0
                ), (op, x, y, found)


def assert_same(found, wanted, what):
    found, wanted = found.astype(np.float64), np.asarray(wanted).astype(found.dtype).astype(np.float64)
    np.testing.assert_array_equal(found, wanted, what)
    np.testing.assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]), what)


@sampled(one_in=3)
@pytest.mark.parametrize(("device", "ty"), cases(FLOATS, ["f32"]))
@np.errstate(all="ignore")
def test_exact_float_ops(device, ty):
    info = ml_dtypes.finfo(FLOATS[ty])
    under_half = float(np.nextafter(FLOATS[ty](0.5), FLOATS[ty](0)))
    numbers = [
        0.0,
        -0.0,
        0.5,
        -0.5,
        under_half,
        1.5,
        2.5,
        -2.5,
        7,
        float(info.max),
        math.inf,
        -math.inf,
        math.nan,
    ]
    numbers += [float(info.tiny), float(info.tiny) / 2]
    columns = [
        np.array(column, FLOATS[ty]) for column in zip(*itertools.product(numbers, repeat=2), strict=True)
    ]
    x, y = (column.astype(np.float64) for column in columns)
    zeros, unordered = (x == 0) & (y == 0), np.isnan(x) | np.isnan(y)
    least, most = np.where(np.signbit(x), x, y), np.where(np.signbit(x), y, x)
    values = {
        "arith.addf %x, %y fastmath<fast>": x + y,
        "arith.subf %x, %y": x - y,
        "arith.mulf %x, %y": x * y,
        "arith.divf %x, %y": x / y,
        "arith.remf %x, %y": np.fmod(x, y),
        "arith.negf %x": -x,
        "arith.minimumf %x, %y": np.where(zeros, least, np.minimum(x, y)),
        "arith.maximumf %x, %y": np.where(zeros, most, np.maximum(x, y)),
        "arith.minnumf %x, %y": np.where(zeros, least, np.fmin(x, y)),
        "arith.maxnumf %x, %y": np.where(zeros, most, np.fmax(x, y)),
        "math.absf %x": np.abs(x),
        "math.copysign %x, %y": np.copysign(x, y),
        "math.floor %x": np.floor(x),
        "math.ceil %x": np.ceil(x),
        "math.trunc %x": np.trunc(x),
        "math.roundeven %x": np.rint(x),
        "math.round %x": np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
        "math.sqrt %x": np.sqrt(x),
        "arith.constant -0.0": np.full_like(x, -0.0),
    }
    tests = {"math.isnan %x": np.isnan(x), "math.isinf %x": np.isinf(x), "math.isfinite %x": np.isfinite(x)}
    tests["math.isnormal %x"] = np.isfinite(x) & (np.abs(x) >= float(info.tiny))
    predicates = {"false": x < x, "true": ~(x < x), "ord": ~unordered, "uno": unordered}
    for name, order in {**ORDERS, "eq": operator.eq, "ne": operator.ne}.items():
        predicates |= {f"o{name}": order(x, y) & ~unordered, f"u{name}": order(x, y) | unordered}
    tests |= {f"arith.cmpf {name}, %x, %y": holds for name, holds in predicates.items()}
    results = evaluate(
        device, ty, columns, {f"{op} : {ty}": ty if op in values else "i1" for op in values | tests}
    )
    for op, wanted in (values | tests).items():
        assert_same(results[f"{op} : {ty}"], wanted, op)


@sampled(one_in=3)
@pytest.mark.parametrize(("device", "ty"), cases(["f16", "f32", "f64"], ["f32"]))
@np.errstate(all="ignore")
def test_math_functions(device, ty):
    rng = np.random.default_rng(0)
    numbers = [*rng.uniform(-1, 1, 30), *rng.uniform(-9, 9, 30), 0, 1, -27, 1e3, 1e4, math.inf, math.nan]
    columns = [np.array(column, FLOATS[ty]) for column in (numbers, rng.permutation(numbers))]
    x, y = (column.astype(np.float64) for column in columns)
    names = "cbrt cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh"
    unary = {name: getattr(np, name)(x) for name in names.split()}
    unary |= {
        f"a{name}": getattr(np, f"arc{name}")(x) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    }
    unary |= {"erf": np.vectorize(math.erf)(x), "rsqrt": 1 / np.sqrt(x)}
    wanted = {f"math.{name} %x : {ty}": value for name, value in unary.items()}
    wanted |= {
        f"math.atan2 %x, %y : {ty}": np.arctan2(x, y),
        f"math.powf %x, %y : {ty}": x**y,
        f"math.fma %x, %x, %x : {ty}": x * (x + 1),
        f"#a, # = math.sincos %x : {ty}": np.cos(x),
        f"#a = arith.constant -3 : i8 # = math.fpowi %x, #a : {ty}, i8": x**-3,
        f"#a = arith.constant 5 : i64 # = math.fpowi %x, #a : {ty}, i64": x**5,
        f"#a = arith.constant {2**60 + 1} : i64 # = math.fpowi %x, #a : {ty}, i64": np.copysign(
            x**2.0**60, x
        ),
        f"""#a = arith.constant 0.5 : {ty} #b = arith.negf #a : {ty}
            # = math.clampf %x to [#b, #a] : {ty}""": np.clip(x, -0.5, 0.5),
    }
    results, info = evaluate(device, ty, columns, dict.fromkeys(wanted, ty)), np.finfo(FLOATS[ty])
    for op, value in wanted.items():
        np.testing.assert_allclose(results[op], value.astype(FLOATS[ty]), 4 * info.eps, info.tiny, err_msg=op)
    assert results[f"math.log10 %x : {ty}"][-4:-2].tolist() == [3, 4]
    assert results[f"math.cbrt %x : {ty}"][-5:-3].tolist() == [-3, 10]


@on_each_device
@np.errstate(all="ignore")
def test_casts_from_floats(device):
    numbers = [
        0,
        -0.0,
        0.7,
        -1,
        1,
        200.9,
        -100.9,
        448,
        464,
        465,
        57344,
        61439,
        -61440,
        3e9,
        math.inf,
        math.nan,
    ]
    x = np.array(numbers, np.float32)
    narrow = {f"arith.truncf %x : f32 to {ty}": ty for ty in ("f16", "bf16", *BYTE_FLOATS)}
    whole = {f"arith.fpto{sign}i %x : f32 to {ty}": ty for sign in "su" for ty in ("i1", "i8", "i32")}
    back = "#a = arith.truncf %x : f32 to f16 # = arith.extf #a : f16 to f32"
    results = evaluate(
        device, "f32", [x], {**narrow, **whole, "arith.bitcast %x : f32 to i32": "i32", back: "f32"}
    )
    for op in narrow:
        assert_same(results[op], x, op)
    assert_same(results[back], x.astype(np.float16), back)
    np.testing.assert_array_equal(results["arith.bitcast %x : f32 to i32"], x.view(np.int32))
    for op, ty in whole.items():
        n = bits_of(ty)
        low = 0 if "fptoui" in op else -(1 << n - 1)
        for number, found in zip(x.tolist(), results[op].tolist(), strict=True):
            if low - 1 < number < low + (1 << n):
                assert (found - int(number)) % (1 << n) == 0, (op, number)


@on_each_device
def test_constants_of_vectors_keep_their_bits(device):
    """MLIR prints an infinity as its bits, and over 100 elements as a string of bytes."""
    ramp = np.arange(128, dtype=np.float32) / 4
    module = kernel(
        "%out: memref<?x136xf32>",
        f"""
        %splat = arith.constant dense<0xFF800000> : vector<4xf32>
        %listed = arith.constant dense<[0x7F800000, -0.0, 0.1, 3.0]> : vector<4xf32>
        %long = arith.constant dense<{ramp.tolist()}> : vector<128xf32>
        %mask = arith.constant dense<[true, false, false, true]> : vector<4xi1>
        %mixed = arith.select %mask, %splat, %listed : vector<4xi1>, vector<4xf32>
        vector.store %mixed, %out[%i, %c0] : memref<?x136xf32>, vector<4xf32>
        vector.store %listed, %out[%i, %c4] : memref<?x136xf32>, vector<4xf32>
        vector.store %long, %out[%i, %c8] : memref<?x136xf32>, vector<128xf32>
        """,
    )
    (out,) = launch(device, module, 2, blank(8, 136))
    assert_same(out, np.tile([-np.inf, -0.0, 0.1, -np.inf, np.inf, -0.0, 0.1, 3, *ramp], (8, 1)), "")


def test_metal_refuses_f64_at_its_line():
    module = kernel(
        "%x: memref<?xf32>", "%v = memref.load %x[%i] : memref<?xf32>\n%w = arith.extf %v : f32 to f64"
    )
    with pytest.raises(cubec.CompileError, match=r'k\.mlir:\d+:7: error: .*f64.*\n.*"arith\.extf"'):
        cubec.compile(module, target="msl")
