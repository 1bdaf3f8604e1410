"""Following a remark's advice makes the remark go."""

import pytest

import cubec
from cubec.driver.compilation import Compilation
from cubec.options import CompileOptions

HEAD = "kernel @k(%x: buffer<f32>, %at: buffer<index>, %y: mut buffer<f32>, %n: index) cube_dim(64) {"
PRELUDE = """%i = absolute_pos; %u = unit_pos; %length = len %x; %s: shared<f32, 32> = alloc
%part = slice %x, 4, %n; %size = len %part; %own: local<f32, 64> = alloc"""
USE = "store %y[%i], %v inbounds"


def advice_for(body):
    remarks = []
    module = cubec.parse(f"{HEAD}\n{PRELUDE}\n{body}\n}}")
    Compilation(module, CompileOptions.choose("mlir", "x86-64-v3"), remarks=remarks).run()
    return {remark.advice for remark in remarks}


@pytest.mark.parametrize(
    ("advice", "before", "after"),
    [
        (
            "compare the subscript, or its limit, with this length first",
            f"%v = load %x[%i]; {USE}",
            f"%ok = lt %i, %length; if %ok {{ %v = load %x[%i]; {USE} }}",
        ),
        (
            "compare the subscript, or its limit, with this length first",
            f"for %k in range(%n) {{ %v = load %x[%k]; {USE} }}",
            f"%ok = le %n, %length; if %ok {{ for %k in range(%n) {{ %v = load %x[%k]; {USE} }} }}",
        ),
        (
            "test both its ends first, as in 0 <= i < len(x)",
            f"%k: i64 = cast %i; %less = sub %k, 1; %j = to_index %less; %v = load %x[%j]; {USE}",
            "%k: i64 = cast %i; %less = sub %k, 1; %end: i64 = cast %length; %low = ge %less, 0\n"
            "%high = lt %less, %end; %ok = and %low, %high\n"
            f"if %ok {{ %j = to_index %less; %v = load %x[%j]; {USE} }}",
        ),
        (
            "test or mask the subscript first",
            f"%v = load %s[%u]; {USE}",
            f"%low = and %u, 31; %v = load %s[%low]; {USE}",
        ),
        (
            "compare the subscript with that length first",
            f"%v = load %part[%i]; {USE}",
            f"%ok = lt %i, %size; if %ok {{ %v = load %part[%i]; {USE} }}",
        ),
        (
            "give neighbouring units neighbouring items",
            f"%far = mul %i, %n; %v = load %x[%far] inbounds; {USE}",
            f"%near = add %i, %n; %v = load %x[%near] inbounds; {USE}",
        ),
        (
            "give neighbouring units neighbouring items",
            f"%end = load %at[%i] inbounds; for %k in range(%end) {{ %j = load %at[%k] inbounds\n"
            f"%far = add %j, %end; %v = load %x[%far] inbounds; {USE} }}",
            f"for %k in range(%n) {{ %near = add %i, %k; %v = load %x[%near] inbounds; {USE} }}",
        ),
        (
            "use the same subscript of a local array in every unit",
            f"store %own[%n], 1 inbounds; %v = load %own[%u]; {USE}",
            f"store %own[%n], 1 inbounds; %v = load %own[%n] inbounds; {USE}",
        ),
    ],
)
def test_the_advice_works(advice, before, after):
    assert advice_for(before) == {advice}
    assert not advice_for(after)
