"""Reads numbers and gives them a type. It needs no IR, since running a bundle needs it too."""

import math
import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from cubec import types as t
from cubec.types.floats import FORMATS, Specials

_MAX_DIGITS = 2000
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")


class NanBits(NamedTuple):
    """The literal `nan(0x…)`."""

    bits: int


PlainNumber = bool | int | float | Fraction | NanBits


class TypingError(Exception):
    """An op is ill-formed. Whoever knows the op's place turns this into a diagnostic."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy


def integer_range(element: t.Element, index_bits: int) -> tuple[int, int]:
    """The least and the greatest value of an integer type or of bool."""
    if element is t.BOOL:
        return 0, 1
    bits = t.bits_of(element, index_bits)
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if element.is_signed else (0, (1 << bits) - 1)


@lru_cache(maxsize=4096)
def parse_number(text: str) -> PlainNumber:
    """Reads a literal exactly, so that it is rounded only once, when it gets its type."""
    lower = text.lower()
    if len(text) > _MAX_DIGITS:
        raise TypingError(f"a literal may have {_MAX_DIGITS} characters at most", "write fewer digits")
    if text in ("true", "false"):
        return text == "true"
    if payload := re.fullmatch(r"nan\((0x[0-9a-f]+)\)", lower):
        return NanBits(int(payload[1], 16))
    if re.fullmatch(r"[-+]?0x[0-9a-f]+", lower):
        return int(lower, 16)
    if re.fullmatch(r"[-+]?[0-9]+", lower):
        return int(lower)
    if text in ("inf", "-inf", "+inf", "nan"):
        return float(text)
    if not _DECIMAL.fullmatch(lower):
        raise TypingError(f"{text!r} is not a literal", "literals look like 42, 0xFF, 1.5, 1e-3, inf or true")
    rounded = float(lower)
    # Zero keeps its sign as a float, and an enormous exponent never becomes an enormous integer.
    return Fraction(lower) if rounded and math.isfinite(rounded) else rounded


def encode_number(number: PlainNumber, ty: t.Type, index_bits: int, *, signed_too: bool = False) -> int:
    """One lane of a `ty`: the integer itself, or a float's bits. Raises TypingError if it does not fit."""
    lane = t.lane_of(ty)
    element = lane if isinstance(lane, t.Element) else t.U8  # a packed literal is its byte
    if isinstance(number, bool) != (element is t.BOOL):
        remedy = "write true or false" if element is t.BOOL else "write 1 or 0, or cast it"
        raise TypingError(f"{_describe(number)} cannot stand for {lane}", remedy)
    if element.is_float:
        return _float_bits(number, element)
    if not isinstance(number, int):
        raise TypingError(
            f"{_describe(number)} cannot stand for {lane}, an integer type",
            "write an integer, or cast the other operands to a float type",
        )
    low, high = integer_range(element, index_bits)
    if signed_too and low == 0:
        low = -(high + 1) // 2
    if not low <= number <= high:
        needs_64_bits = element is t.INDEX and number > 0 and index_bits == 32
        remedy = "give the kernel the attribute index(64)" if needs_64_bits else "use a type that holds it"
        raise TypingError(f"{_describe(number)} does not fit {lane}, which holds {low} to {high}", remedy)
    return int(number)


def decode_number(value: int, ty: t.Type) -> bool | int | float:
    """The Python number for what `encode_number` gave."""
    lane = t.lane_of(ty)
    if lane is t.BOOL:
        return bool(value)
    if isinstance(lane, t.Element) and lane.is_float:
        return FORMATS[lane].decode(value)
    return value


def _float_bits(number: int | float | Fraction | NanBits, element: t.Element) -> int:
    if isinstance(number, NanBits):
        if number.bits >> element.bits or not math.isnan(FORMATS[element].decode(number.bits)):
            raise TypingError(f"{number.bits:#x} is not the bits of a NaN of {element}", "write nan alone")
        return number.bits
    if isinstance(number, float):
        layout = FORMATS[element]
        if math.isinf(number) and layout.specials is Specials.IEEE:
            # A cast to e5m2 saturates, but the type has infinities, and a literal must be able to name them.
            return layout.infinity | layout.sign * (number < 0)
        # A frontend's own class of floats may hold that NaN equals itself.
        return _encode(element, float(number), math.copysign(1, number))
    return _encode(element, Fraction(number), 1)


@lru_cache(maxsize=4096)
def _encode(element: t.Element, number: float | Fraction, sign: float) -> int:
    """`sign` keeps the two zeros apart in the cache."""
    return FORMATS[element].encode(number)


def _describe(number: PlainNumber) -> str:
    if isinstance(number, NanBits):
        return "nan"
    if isinstance(number, int):
        return str(number).lower() if number.bit_length() < 200 else "this integer"
    return repr(float(number))
