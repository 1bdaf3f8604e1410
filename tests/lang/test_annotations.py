"""Postponed and quoted annotations mean what plain ones do."""

import sys

import pytest

import cubec
from tests.lang.running import define, results

USES = {
    "local": ("", "v: {} = x[1] + 2039"),
    "inner parameter": ("", "def f(a: {}): return a\n        v = f(x[1] + 2039)"),
    "inner result": ("", "def f(a) -> {}: return a\n        v = f(x[1] + 2039)"),
    "func's parameter": ("@cubec.func\n    def f(a: {}): return a", "v = f(x[1] + 2039)"),
    "func's result": ("@cubec.func\n    def f(a) -> {}: return a", "v = f(x[1] + 2039)"),
    "func's local": ("@cubec.func\n    def f(a):\n        b: {} = a\n        return b", "v = f(x[1] + 2039)"),
}
FACTORY = """
def make({parameter}):
    {before}
    @cubec.kernel(cube_dim=2)
    def k(x: Buffer[i32], out: MutBuffer[f64]):
        {body}
        out[absolute_pos()] = v
    return k
"""
FUTURE = "from __future__ import annotations\n"
SPELLINGS = [(FUTURE, "real"), ("", "'real'"), (FUTURE, "'real'")]
everywhere = pytest.mark.parametrize("use", USES)
in_every_spelling = pytest.mark.parametrize(("head", "name"), SPELLINGS)
deferred = pytest.mark.skipif(sys.version_info < (3, 14), reason="Python defers annotations from 3.14 on")


def factory(use, name, parameter="real"):
    before, body = (part.format(name) for part in USES[use])
    return FACTORY.format(parameter=parameter, before=before, body=body)


def nested(use, name, result):
    return "def outer(real):" + factory(use, name, "").replace("\n", "\n    ") + f"return {result}"


@everywhere
@in_every_spelling
@pytest.mark.parametrize("hidden", ["", "real = f16\n"])
def test_a_factorys_parameter(use, head, name, hidden):
    for source, make in ((factory(use, name), "make"), (nested(use, name, "make()"), "outer")):
        names = define(head + hidden + source)
        assert results(names[make](names["f32"])) == [2049] * 4
        assert results(names[make](names["f16"])) == [2048] * 4


@everywhere
@in_every_spelling
def test_a_variable_that_python_has_dropped_is_not_taken_from_the_globals(use, head, name):
    names = define(head + "real = f16\n" + nested(use, name, "make"))
    with pytest.raises(cubec.CompileError, match="kept no value of 'real'"):
        names["outer"](names["f32"])().module()


@everywhere
@pytest.mark.parametrize(("head", "name"), [(FUTURE, "real"), ("", "'Vec[real, 2]'"), ("", "'lang.f16'")])
def test_a_type_that_is_not_defined(use, head, name):
    with pytest.raises(cubec.CompileError, match="is not defined"):
        define(head + factory(use, name, ""))["make"]().module()


@everywhere
@pytest.mark.parametrize("name", ["TYPES['half']", "math.half", "Vec[f32]"])
def test_a_type_that_cannot_be_computed(use, name):
    with pytest.raises(cubec.CompileError, match=r"half|not a valid Vec"):
        define(FUTURE + "TYPES = {}" + factory(use, name, ""))["make"]().module()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters came with Python 3.12")
def test_type_parameters():
    source = factory("local", "real").replace("k(x: Buffer[i32]", "k[Item](x: Buffer[Item]")
    names = define(FUTURE + source)
    assert results(names["make"](names["f16"])) == [2048] * 4


@everywhere
@pytest.mark.parametrize("head", [FUTURE, pytest.param("", marks=deferred)])
def test_a_name_that_only_a_type_checker_imports(use, head):
    imports = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from numbers import Real\n"
    assert results(define(head + imports + factory(use, "Real", ""))["make"]()) == [2049] * 4


@deferred
@pytest.mark.parametrize("around", ["if True:", "def make():"])
def test_a_plain_annotation_may_name_what_is_defined_later(around):
    names = define(f"""
    from dataclasses import dataclass
    def own_pass(kernel: Rewriter, *, factor: int = 2): pass
    {around}
        global k
        @dataclass
        class Pair:
            a: f32
            @cubec.func
            def rounded(self, by: Narrow) -> Pair:
                return Pair(self.a + by)
        @cubec.kernel(cube_dim=2, passes=[own_pass])
        def k(x: Buffer[i32], out: MutBuffer[Wide]):
            out[absolute_pos()] = Pair(1.0).rounded(x[1] + 2039).a
        Narrow, Wide = f16, f64
    """)
    names.get("make", list)()
    assert results(names["k"]) == [2049] * 4


@deferred
def test_a_plain_annotation_that_is_never_defined_is_refused_at_its_place():
    k = define("@cubec.kernel(cube_dim=2)\ndef k(x: Buffer[real]): pass")["k"]
    with pytest.raises(cubec.CompileError, match=r":2:7: .*'real' is not defined"):
        k.module()


def test_a_signature_is_read_where_it_is_defined():
    names = define("""
    from __future__ import annotations
    funcs = []
    for real in (f32, f16):
        @cubec.func
        def f(a: real):
            return a
        funcs.append(f)
    class C:
        real = f32
        @cubec.func
        def f(self, a: real):
            return a
    @cubec.kernel(cube_dim=2)
    def k(x: Buffer[i32], out: MutBuffer[f64]):
        out[absolute_pos()] = f64(funcs[0](2049)) + f64(funcs[1](2049)) + f64(C().f(2049))
    """)
    assert results(names["k"]) == [2049 + 2048 + 2049] * 4
