"""Other spellings of types, and operators whose other operand is not a number."""

import re
from collections import namedtuple
from dataclasses import dataclass
from typing import NamedTuple, Optional

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec.lang import Buffer, Vec, bf16, complex64, f32, i32, i64, u8
from tests.lang.running import define, kernel_of, results

GENERIC = """
@cubec.kernel(cube_dim=1)
def k(x: MutBuffer[T], a: T):
    s = shared(T, 2)
    s[0] = a
    x[0] = s[0]
"""


def text(module):
    return re.sub(r"<text \d+>", "", str(module))


@pytest.mark.parametrize(
    ("spelling", "ty"),
    [
        (np.float32, f32),
        (np.dtype("i4"), i32),
        (ml_dtypes.bfloat16, bf16),
        (np.longlong, i64),
        (np.uint8, u8),
    ],
)
def test_a_dtype_is_a_type(spelling, ty):
    wanted = text(define(GENERIC, T=ty)["k"].module())
    assert text(define(GENERIC, T=spelling)["k"].module()) == wanted
    assert text(define(GENERIC)["k"].module(T=spelling)) == wanted
    assert ty == spelling and np.dtype(ty) == spelling and ty != np.float64


def test_a_dtype_of_torch_is_a_type():
    torch = pytest.importorskip("torch")
    assert text(define(GENERIC, T=torch.bfloat16)["k"].module()) == text(
        define(GENERIC, T=bf16)["k"].module()
    )


def test_a_dtype_in_a_view_a_bitcast_and_a_vector():
    body = "out[i] = x.view(np.uint8)[4 * i] + bitcast(0x3F800000, np.float32) + Vec[np.int8, 2](2.5).y"
    assert results(kernel_of(body)) == [3, 13, 23, 33]


@pytest.mark.parametrize("spelling", [np.floating, np.dtype("M8[s]")])
def test_other_dtypes_are_refused(spelling):
    with pytest.raises(cubec.CompileError, match="no type of a kernel has the dtype"):
        define(GENERIC, T=spelling)["k"].module()


@pytest.mark.parametrize("ty", [f32, complex64, Vec[f32, 3], Buffer[f32]])
def test_a_type_or_none(ty):
    assert ty | None == None | ty == Optional[ty]  # noqa: UP045


class Point(NamedTuple):
    x: float
    y: float

    def __rmul__(self, factor):
        return Point(factor * self.x, factor * self.y)


@dataclass
class Interval:
    low: float

    def __radd__(self, shift):
        return Interval(shift + self.low)

    def __gt__(self, number):
        return self.low > number


def test_a_reflected_operator_of_the_user_s():
    body = """
        p = n
        p *= Point(1, 2)
        others = (n * 1j * Point(3, 4)).x.imag + (Vec[f32, 3](n) + Interval(1)).low.z
        out[i] = p.y + 10 * (n + Interval(1)).low + 100 * (n < Interval(2)) + 1000 * others
    """
    assert results(kernel_of(body, Point=Point, Interval=Interval)) == [1110, 5122, 9034, 13046]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("n * (1, 2)", "expected a number, not a tuple"),
        ("[1, 2] * n", "expected a number, not a list"),
        ("n * 'ab'", "expected a number, not a str"),
        ("n + None", "expected a number, not None"),
        ("n < None", "expected a number, not None"),
        ("np.ones(2) * n", "expected a number, not a ndarray"),
        ("n * 1j * (1, 2)", "expected a number, not a tuple"),
        ("n + Point(1, 2)", "Point does not define `\\+` with a number on its left(?s:.*)__radd__"),
        ("Point(1, 2) * n", "Point does not define `\\*` with a number on its right(?s:.*)__mul__"),
        ("Pair(1, 2) * n", "Pair does not define `\\*` with a number on its right(?s:.*)__mul__"),
    ],
)
def test_any_other_operand_is_refused(expression, cause):
    with pytest.raises(cubec.CompileError, match=cause):
        results(kernel_of(expression, Point=Point, Pair=namedtuple("Pair", "a b")))


def test_an_array_of_no_axes_is_a_number():
    assert results(kernel_of("out[i] = HALF * n + HALF", HALF=np.array(0.5))) == [0.5, 1, 1.5, 2]
