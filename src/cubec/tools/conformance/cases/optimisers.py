"""Kernels that a driver's optimiser has been seen to get wrong."""

import numpy as np

from cubec.tools.conformance.elements import blank, limits, wrap
from cubec.tools.conformance.suite import case
from cubec.tools.conformance.trial import Trial, fill

_UNITS = 16


@case((bits, memory) for bits in (32, 64) for memory in ("global", "shared"))
def signed_guard(trial: Trial, bits: int, memory: str) -> None:
    """A negative subscript passes the kernel's own test, and must still fail the bounds check."""
    text = """
    kernel @guarded(%x: buffer<u32>, %out: mut buffer<u32>) cube_dim(8) index($bits) {
      %id = absolute_pos; %unit = unit_pos; %s: shared<u32, 8> = alloc
      %own = load %x[%unit]; store %s[%unit], %own; sync_cube
      %signed: i$bits = cast %id; %less = sub %signed, 2; %i = mul %less, 3
      %length = len $array; %n: i$bits = cast %length; %is_below = lt %i, %n
      %found: var<u32> = alloc 1
      if %is_below {
        %at: index = cast %i; %item = load $array[%at]; %sum = add %item, 31; store %found, %sum
      }
      %result = load %found; store %out[%id], %result
    }"""
    x, array = np.arange(100, 108, dtype=np.uint32), "%x" if memory == "global" else "%s"
    _, out = trial.run(fill(text, bits=bits, array=array), 2, x, blank("u32", _UNITS))
    places = [3 * (unit - 2) for unit in range(_UNITS)]
    trial.expect("the items", out, [31 if i < 0 else 131 + i if i < len(x) else 1 for i in places])


@case(["i8", "i16"])
def widened_negation(trial: Trial, element: str) -> None:
    text = """
    kernel @negate(%x: buffer<$T>, %out: mut tensor<i32, 2>) cube_dim(8) {
      %id = absolute_pos; %x0 = load %x[%id]
      %a = neg %x0; %a1: i32 = cast %a; store %out[0, %id], %a1
      %b = sub 0, %x0; %b1: i32 = cast %b; store %out[1, %id], %b1
      %c = mul %x0, -1; %c1: i32 = cast %c; store %out[2, %id], %c1
      %d = div %x0, -1; %d1: i32 = cast %d; store %out[3, %id], %d1
      %e = abs %x0; %e1: i32 = cast %e; store %out[4, %id], %e1
    }"""
    low, high = limits(element)
    numbers = [low, low + 1, -1, 0, 1, high] + [low] * (_UNITS - 6)
    _, out = trial.run(fill(text, T=element), 2, wrap(numbers, element), blank("i32", 5, _UNITS))
    negated, sizes = wrap([-x for x in numbers], element), wrap(list(map(abs, numbers)), element)
    trial.expect("the widened results", out, [negated] * 4 + [sizes])


@case([2, 1 << 32, 1 << 62])
def counting_down(trial: Trial, size: int) -> None:
    text = """
    kernel @count(%out: mut buffer<u32>) cube_dim(8) index(64) {
      %id = absolute_pos; %total: var<u32> = alloc 0
      for %i: index in range(3, 0, -$size) { %old = load %total; %new = fma %old, 31, 1; store %total, %new }
      for %j: index in range(%id, 0, -$size) { %was = load %total; %now = add %was, 2; store %total, %now }
      %result = load %total; store %out[%id], %result
    }"""
    (out,) = trial.run(fill(text, size=size), 2, blank("u32", _UNITS))
    first = 32 if size == 2 else 1
    trial.expect("the iterations", out, [first + 2 * len(range(unit, 0, -size)) for unit in range(_UNITS)])


@case([1 << 28, 1 << 30])
def huge_step(trial: Trial, size: int) -> None:
    text = """
    kernel @stride(%x: buffer<u32>, %out: mut buffer<u32>) cube_dim(8) {
      %id = absolute_pos; %signed: i32 = cast %id; %start = add %signed, 1; %total: var<u32> = alloc 0
      for %i: i32 in range(%start, 0, -$size) {
        %at: index = cast %i; %item = load %x[%at]
        %old = load %total; %new = add %old, %item; store %total, %new
      }
      %result = load %total; store %out[%id], %result
    }"""
    _, out = trial.run(fill(text, size=size), 2, np.arange(10, 15, dtype=np.uint32), blank("u32", _UNITS))
    trial.expect("the sums", out, [11, 12, 13, 14] + [0] * (_UNITS - 4))


@case(["u64", "i64"])
def saturating(trial: Trial, element: str) -> None:
    text = """
    kernel @saturate(%x: buffer<$T>, %out: mut tensor<$T, 2>) cube_dim(8) {
      %id = absolute_pos; %given = load %x[%id]
      %a = sub_sat %given, 5; store %out[0, %id], %a
      %b = add_sat %given, 5; store %out[1, %id], %b
      %c = add_sat %given, 1; store %out[2, %id], %c
      %most = max %given, 5; %d = sub %most, 5; store %out[3, %id], %d
      %five = load %x[4]; %larger = max %given, %five; %e = sub %larger, %five; store %out[4, %id], %e
    }"""
    low, high = limits(element)
    numbers = [low, low + 4, 0, 4, 5, 6, high - 5, high - 1, high, *((1 << 32) + x for x in range(-1, 6))]
    _, out = trial.run(fill(text, T=element), 2, wrap(numbers, element), blank(element, 5, _UNITS))
    rows = [(max(x - 5, low), min(x + 5, high), min(x + 1, high), *[max(x, 5) - 5] * 2) for x in numbers]
    trial.expect("the results", out, [wrap(column, element) for column in zip(*rows, strict=True)])


@case(["f16", "f32"])
def constant_negative_zero(trial: Trial, element: str) -> None:
    """It is the greatest, and no instruction has it as a literal."""
    text = """
    kernel @greatest(%x: $T, %out: mut buffer<$T>) cube_dim(8) {
      %id = absolute_pos; %most: var<$T> = alloc -0.0
      for %k in range(20) { %old = load %most; %new = max %old, %x; store %most, %new }
      %result = load %most; store %out[%id], %result
    }"""
    (out,) = trial.run(fill(text, T=element), 2, -5.0, blank(element, _UNITS))
    trial.expect("the greatest", out, -0.0)


@case()
def wide_product(trial: Trial) -> None:
    """Tests of whether a product of two widened integers would have fitted their own type."""
    text = """
    kernel @fits(%x: buffer<u32>, %out: mut tensor<u32, 2>) cube_dim(8) {
      %id = absolute_pos; %given = load %x[%id]; %other = xor %given, 1
      %a: u64 = cast %given; %b: u64 = cast %other; %ab = mul %a, %b
      %is_past = gt %ab, 4294967295; %past: u32 = cast %is_past; store %out[0, %id], %past
      %c: i64 = cast %given; %cc = mul %c, %c; %at = to_index %cc
      %item = load %x[%at]; store %out[1, %id], %item
      %half: u16 = cast %given; %d: u32 = cast %half; %dd = mul %d, %d
      %is_wide = ge %dd, 65536; %wide: u32 = cast %is_wide; store %out[2, %id], %wide
    }"""
    numbers = [0, 1, 2, 3, 4, 255, 256, 257, 65535, 65536, 65537, 65538, 1 << 20, 1 << 31, 7, 8]
    _, out = trial.run(text, 2, np.array(numbers, np.uint32), blank("u32", 3, _UNITS))
    rows = [(x * (x ^ 1) >= 1 << 32, numbers[x * x] if x < 4 else 0, x % 65536 >= 256) for x in numbers]
    trial.expect("the tests", out, np.array(rows).T)
