"""Python's functions of integers. Where Python would raise, or would need over 64 bits, they fault."""

from __future__ import annotations

from functools import reduce
from typing import Any

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.values.control import while_loop
from cubec.lang.values.expr import Expr, common_type, compute, convert, select, validate, widened
from cubec.lang.values.promotion import width


def _integers(name: str, *given: object) -> list[Expr]:
    ty = widened(common_type(*given))
    if t.element_of(ty).is_float:
        raise Misuse(f"{name} takes integers, not {ty}", "convert them with int(x)")
    return [convert(each, ty) for each in given]


def _as(x: Expr, element: t.Element) -> Expr:
    return convert(x, t.like(x.ty, element))


def _naturals(name: str, *given: object) -> list[Expr]:
    """As u64. After the fault, a negative one counts as 0."""
    numbers = _integers(name, *given)
    for each in numbers * t.element_of(numbers[0].ty).is_signed:
        validate(each >= 0, f"{name} is not defined for {{}}, which is negative", each)
    return [_as(compute("max", each, 0), t.U64) for each in numbers]


def _euclid(a: Expr, b: Expr) -> Expr:
    return abs(while_loop(lambda a, b: b != 0, lambda a, b: (b, compute("rem", a, b)), a, b)[0])


def gcd(*integers: Any) -> Expr:
    return abs(reduce(_euclid, _integers("gcd", *integers)))


def lcm(*integers: Any) -> Expr:
    return abs(reduce(lambda a, b: compute("div", a, _euclid(a, b)) * b, _integers("lcm", *integers)))


def isqrt(n: Any, /) -> Expr:
    """One step of Newton's method from the root in f32 gives the result, or one more."""
    ty = _integers("isqrt", n)[0].ty
    bits = width(t.element_of(ty))
    n = _as(_naturals("isqrt", n)[0], t.UNSIGNED[bits])
    root = compute("max", convert(compute("sqrt", _as(n, t.F32)), n.ty), 1)
    root = compute("min", root + n // root >> 1, (1 << bits // 2) - 1)
    return convert(select(root * root > n, root - 1, root), ty)


def _falling_product(name: str, n: Expr, k: Expr, divides: bool) -> Expr:
    """n (n - 1) … with k factors, over k! if it `divides`. It saturates, and stops once it is too large."""

    def step(total: Expr, done: Expr) -> tuple[Expr, Expr]:
        factor = n - done
        if divides:
            common = _euclid(total, done + 1)
            total, factor = total // common, factor // ((done + 1) // common)
        return select(compute("mul_hi", total, factor) == 0, total * factor, (1 << 64) - 1), done + 1

    first, none = convert(k <= n, n.ty), convert(0, n.ty)
    total, _ = while_loop(lambda total, done: (done < k) & (k <= n) & (total < 1 << 63), step, first, none)
    validate(total < 1 << 63, f"this {name} of {{}} does not fit an i64; compute it with math.lgamma", n)
    return _as(compute("min", total, (1 << 63) - 1), t.I64)


def factorial(n: Any, /) -> Expr:
    (n,) = _naturals("factorial", n)
    return _falling_product("factorial", n, n, divides=False)


def perm(n: Any, k: Any = None, /) -> Expr:
    n, k = _naturals("perm", n, n if k is None else k)
    return _falling_product("perm", n, k, divides=False)


def comb(n: Any, k: Any, /) -> Expr:
    n, k = _naturals("comb", n, k)
    return _falling_product("comb", n, select(k <= n, compute("min", k, n - k), k), divides=True)


def _product_modulo(a: Expr, b: Expr, m: Expr) -> Expr:
    """For u64 factors under m. A product of over 64 bits takes long division, a bit at a time."""

    def step(rest: Expr, low: Expr, left: Expr) -> tuple[Expr, Expr, Expr]:
        doubled = rest << 1 | low >> 63
        return select((rest >> 63 != 0) | (doubled >= m), doubled - m, doubled), low << 1, left - 1

    high = compute("mul_hi", a, b)
    steps = convert(high != 0, m.ty) * 64
    rest, low, _ = while_loop(lambda rest, low, left: left != 0, step, high, a * b, steps)
    return convert(select(high != 0, rest, low % m), m.ty)


def power_modulo(base: Any, exp: Any, mod: Any) -> Expr:
    is_narrow = width(t.element_of(common_type(mod))) <= 32
    exponent = _naturals("pow with a modulus", exp)[0]
    a, m = _integers("pow with a modulus", base, mod)
    ty = max(a.ty, exponent.ty, key=t.lanes_of)
    a, m = (convert(each, t.like(ty, t.element_of(m.ty))) for each in (a, m))
    validate(m != 0, "the modulus of pow is {}", m)
    size = _as(abs(m), t.UNSIGNED[width(t.element_of(m.ty))])
    size, rest = _as(size, t.U64), _as(a % m, t.U64)
    rest = select(m < 0, (rest + size) % size, rest)

    def times(a: Expr, b: Expr) -> Expr:
        return a * b % size if is_narrow else _product_modulo(a, b, size)

    def step(total: Expr, square: Expr, left: Expr) -> tuple[Expr, Expr, Expr]:
        return select(left & 1, times(total, square), total), times(square, square), left >> 1

    state = 1 % size, rest, convert(exponent, size.ty)
    total = while_loop(lambda total, square, left: left != 0, step, *state)[0]
    return convert(select((m < 0) & (total != 0), total - size, total), m.ty)


def round_to(x: Expr, digits: int) -> Any:
    """A tie goes to the even multiple."""
    (x,) = _integers("round", x)
    if digits >= 0:
        return x
    step = 10**-digits
    quotient, rest = divmod(x, step)
    return (quotient + (rest + (quotient & 1) > step // 2)) * step


def bit_length(x: Expr) -> Expr:
    size = abs(_integers("bit_length", x)[0])
    return width(t.element_of(size.ty)) - _as(compute("leading_zeros", size), t.I32)


def bit_count(x: Expr) -> Expr:
    return _as(compute("count_ones", abs(_integers("bit_count", x)[0])), t.I32)


def is_integer(x: Expr) -> Any:
    return x - compute("trunc", x) == 0 if t.element_of(x.ty).is_float else True


for _method in (bit_length, bit_count, is_integer):
    setattr(Expr, _method.__name__, _method)
