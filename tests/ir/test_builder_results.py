"""Blocks with results, for frontends in SSA form."""

import numpy as np
import pytest

import cubec
from cubec.ir import Builder


def run(device, build):
    """`build` makes some i32 values from the unit's position."""
    b = Builder()
    with b.kernel("k", {"out": "mut tensor<i32, 2>"}, cube_dim=4) as (out,):
        i = b.absolute_pos()
        values = build(b, b.cast(i, type="i32"))
        for column, value in enumerate(values):
            b.store(out[i, column], value)
    out = np.full((12, len(values)), -77, np.int32)
    cubec.client(device).kernel(cubec.parse(str(b.module()))).launch(3, out)
    return [tuple(row) for row in out.tolist()]


@pytest.fixture(params=["interp", "cpu"])
def device(request):
    return request.param


def test_an_if_and_a_switch(device):
    def build(b, n):
        with b.if_(b.lt(n, 5)):
            with b.switch(n):
                with b.case(1, 2):
                    b.yield_(b.neg(n))
                with b.default():
                    b.yield_(100)
            b.yield_(*b.results(), n)
        with b.else_():
            b.yield_(n, 7)
        return b.results()

    assert run(device, build) == [((-n if n in (1, 2) else 100), n) if n < 5 else (n, 7) for n in range(12)]


def test_carried_values_change_at_once(device):
    def build(b, n):
        with b.for_(n, carry=[b.const(0, type="i32"), b.const(1, type="i32")]) as (_, low, high):
            b.yield_(high, b.add(low, high))
        return b.results()

    fibonacci = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144]
    assert run(device, build) == [(fibonacci[n], fibonacci[n + 1]) for n in range(12)]


def test_a_for_with_jumps(device):
    def build(b, n):
        with b.for_(n, carry=[n]) as (k, total):
            with b.if_(b.eq(k, 2)):
                b.continue_(b.add(total, 100))
            with b.if_(b.eq(k, 6)):
                b.break_(b.neg(total))
            b.yield_(b.add(total, 1))
        return b.results()

    assert run(device, build) == [(2 * n + 99 * (n > 2) if n <= 6 else -(n + 105),) for n in range(12)]


def test_a_loop_gives_what_its_break_gives(device):
    def build(b, n):
        with b.loop(carry=[b.cast(n, type="f32")]) as (x,):
            with b.if_(b.lt(x, 2.0)):
                b.break_(b.cast(b.mul(x, 8.0), type="i32"), n)
            b.yield_(b.mul(x, 0.5))
        return b.results()

    assert run(device, build) == list(zip([0, 8, 8, 12, 8, 10, 12, 14, 8, 9, 10, 11], range(12), strict=True))


def test_an_arm_that_returns_needs_no_results(device):
    def build(b, n):
        with b.if_(b.lt(n, 3)):
            b.return_()
        with b.else_():
            b.yield_(n)
        return b.results()

    assert run(device, build) == [(-77 if n < 3 else n,) for n in range(12)]


def no_else(b, n, x):
    with b.if_(True):
        b.yield_(n)
    b.results()


def no_default(b, n, x):
    with b.switch(n), b.case(1):
        b.yield_(n)
    b.results()


def other_type(b, n, x):
    with b.if_(True):
        b.yield_(n)
    with b.else_():
        b.yield_(b.load(x[0]))


def untyped(b, n, x):
    with b.if_(True):
        b.yield_(1)


def memory(b, n, x):
    with b.loop(carry=[x]):
        pass


def no_yield(b, n, x):
    with b.for_(3, carry=[n]):
        pass


def bare_continue(b, n, x):
    with b.for_(3, carry=[n]):
        b.continue_()


def after_yield(b, n, x):
    with b.if_(True):
        b.yield_(n)
        b.neg(n)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (no_else, "an arm of this if gives no results"),
        (no_default, "an arm of this switch gives no results"),
        (other_type, "the if has the results (i32), but this gives (f32)"),
        (untyped, "nothing gives 1 a type"),
        (memory, "a block cannot give buffer<f32>"),
        (no_yield, "this loop gives no values to carry on"),
        (bare_continue, "the loop carries (i32), but this gives 0 of 1"),
        (after_yield, "this block has ended in yield_"),
        (lambda b, n, x: b.yield_(n), "yield_ is not inside an if, a switch or a loop"),
        (lambda b, n, x: b.results(), "no if, switch or loop has just closed"),
        (lambda b, n, x: b.loop(carry=n), "carry is a sequence of first values"),
    ],
)
def test_mistakes(build, message):
    b = Builder()
    with (
        pytest.raises(cubec.CompileError) as raised,
        b.kernel("k", {"n": "i32", "x": "buffer<f32>"}, cube_dim=1) as params,
    ):
        build(b, *params)
    (error,) = raised.value.diagnostics
    assert (error.message, error.location.file) == (message, __file__)
