import contextlib
import inspect

import pytest

import cubec
from cubec.ir import Builder, Type
from cubec.ir.core import OPS
from tests.ir.texts import errors_of, round_trip, tidy

PARAMS = {"x": "mut buffer<f32>", "n": "i32"}


def without_places(module):
    return "\n".join(line.replace(' loc("m.py", 1, 1)', "") for line in round_trip(module).splitlines())


def test_every_construct():
    b = Builder()
    with b.at("m.py", 1):
        with b.func("both", {"a": "i32"}, ["i32", "bool"]) as (a,):
            b.return_(b.neg(a), b.and_(b.lt(a, 0), True))
        params = {"t": "mut noalias tensor<f32, 2>", "n": "i32"}
        with b.kernel("k", params, cube_dim=(8, 2), index=64, plane_dim=4, fast_math="not_nan") as (t, n):
            table = b.alloc([1, 2.5], type="constant<f32, 2>", name="table")
            minus, negative = b.call("both", n)
            with b.for_(b.shape(t, 0), name="row") as row:
                b.store(t[row, 0], b.load(table[row], padded=True))
            with b.for_(4, 0, -2, type="u8", unroll=True) as step:
                b.print("{}", b.cast(step, type="f16"))
            with b.loop():
                with b.if_(negative):
                    b.continue_()
                with b.else_(), b.switch(minus):
                    with b.default():
                        b.assert_(negative, "no")
                    with b.case(1, 2):
                        b.break_()
    assert without_places(b.module()) == tidy("""
        cube 1

        func @both(%a: i32) -> i32, bool {
          %0: i32 = neg %a
          %1: bool = lt %a, 0
          %2: bool = and %1, true
          return %0, %2
        }

        kernel @k(%t: mut noalias tensor<f32, 2>, %n: i32) cube_dim(8, 2) index(64) plane_dim(4) \
fast_math(not_nan) {
          %table: constant<f32, 2> = alloc [1.0, 2.5]
          %0: i32, %1: bool = call @both(%n)
          %2: index = shape %t, 0
          for %row: index in range(0, %2) {
            %3: f32 = load %table[%row] padded
            store %t[%row, 0], %3
          }
          unroll for %4: u8 in range(4, 0, -2) {
            %5: f16 = cast %4
            print "{}", %5
          }
          loop {
            if %1 {
              continue
            } else {
              switch %0 {
                case 1, 2 {
                  break
                }
                default {
                  assert %1, "no"
                }
              }
            }
          }
        }
    """)


def test_no_method_hides_an_op():
    assert set(OPS) & set(vars(Builder)) == {"call", "loop", "switch"}
    assert {name for name in OPS if not hasattr(Builder, name) and not hasattr(Builder, f"{name}_")} == {
        "fault_buffer",
        "fault_site",
        "fault_unless",
    }
    assert Builder.add.__doc__ == OPS["add"].__doc__
    with pytest.raises(AttributeError, match="Builder has no op 'sqr'; did you mean 'sqrt'"):
        Builder().sqr  # noqa: B018


def test_a_name_that_is_used_twice_is_printed_apart():
    b = Builder()
    with b.at("m.py", 1), b.kernel("k", PARAMS, cube_dim=1) as (_, n):
        b.neg(b.neg(n, name="n"), name="n")
    assert "%n.1: i32 = neg %n\n  %n.2: i32 = neg %n.1" in without_places(b.module())


WRONG_CALLS = {
    "add needs i32 here, but %x is mut buffer<f32>": lambda b, x, n: b.add(n, x),
    "load needs index here, but %n is i32": lambda b, x, n: b.load(x[n]),
    "1.5 cannot stand for i32, an integer type": lambda b, x, n: b.add(n, 1.5),
    "add takes values and literals here, not NoneType": lambda b, x, n: b.add(n, None),
    "'i' is not an operand": lambda b, x, n: b.load(x["i"]),
    "None is not an operand": lambda b, x, n: b.load(x[None]),
    "add takes no 'padded'": lambda b, x, n: b.add(n, n, padded=True),
    "load cannot be both padded and inbounds": lambda b, x, n: b.load(x[0], padded=True, inbounds=True),
    "neg takes no 'approx'": lambda b, x, n: b.neg(n, approx=True),
    "1 is not a value": lambda b, x, n: b.type_of(1),
    "a vector cannot have 3 lanes": lambda b, x, n: Type("vec<f32, 3>"),
    "a line, a column and a length are integers": lambda b, x, n: b.at("m.py", "1"),
    "a length cannot be negative": lambda b, x, n: b.at("m.py", 1, 1, -1),
    "unknown type 'float'": lambda b, x, n: b.cast(n, type="float"),
    "'vec<f32' is not a type": lambda b, x, n: b.cast(n, type="vec<f32"),
    "'a b' is not a name": lambda b, x, n: b.neg(n, name="a b"),
    "7 is not a name": lambda b, x, n: b.neg(n, name=7),
    "unknown op 'if'": lambda b, x, n: b.op("if", True),
    "@g is not defined": lambda b, x, n: b.call("g"),
    "break is not inside a loop": lambda b, x, n: b.break_(),
    "return gives 1 values where 0 are declared": lambda b, x, n: b.return_(n),
    "a condition is one bool, not i32": lambda b, x, n: b.if_(n),
    "this else has no if": lambda b, x, n: b.else_(),
    "this arm is not directly inside a switch": lambda b, x, n: b.case(1),
    "range takes 1 to 3 operands, not 0": lambda b, x, n: b.for_(),
    "@k is still open": lambda b, x, n: b.func("g", {}),
    "a line or column cannot be negative": lambda b, x, n: b.at("m.py", -1),
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_a_wrong_call_fails_at_its_own_line_and_adds_nothing(message):
    b, call = Builder(), WRONG_CALLS[message]
    with b.kernel("k", PARAMS, cube_dim=1) as params:
        (fault,) = errors_of(call, b, *params)
    assert fault.message == message
    assert fault.location[:2] == (__file__, inspect.getsourcelines(call)[1])
    assert b.module().functions["k"].body.is_empty


def test_a_frontend_names_its_own_source():
    b = Builder()
    with b.kernel("k", PARAMS, cube_dim=1) as (_, n), b.at("model.py", 12, 5):
        (fault,) = errors_of(b.sqrt, n)
    assert str(fault).startswith("model.py:12:5: error: sqrt works on floats, not on i32")


def test_the_carets_cover_the_wrong_call_alone():
    b = Builder()
    with b.kernel("k", PARAMS, cube_dim=1) as (_, n):
        (fault,) = errors_of(lambda: b.add(b.neg(n), b.sqrt(n)))
    source, carets = fault.location.excerpt()
    assert source[carets.index("^") : len(carets)] == "b.sqrt(n)"


def test_carets_survive_the_text_form():
    b = Builder()
    with b.kernel("k", {}, cube_dim=1), b.at("model.py", 12, 5, 9):
        b.const(1, type="f64")
    (fault,) = errors_of(cubec.compile, cubec.parse(round_trip(b.module())), target="msl")
    assert fault.location[:4] == ("model.py", 12, 5, 9)


def test_a_frontend_may_have_its_own_class_of_floats():
    class Interned(float):
        __hash__ = float.__hash__

        def __eq__(self, other):
            return repr(self) == repr(other)

        def __ne__(self, other):
            return not self == other

    b = Builder()
    with b.kernel("k", {}, cube_dim=1):
        b.const(Interned("nan"), type="f32")
    assert "f32 = const nan " in round_trip(b.module())


def test_flags_and_lists():
    b = Builder()
    with b.at("m.py", 1), b.kernel("k", PARAMS, cube_dim=1) as (x, _):
        table = b.alloc(range(2), type="constant<f32, 2>", name="table")
        b.store(x[0], b.rsqrt(b.load(table[1], inbounds=True), approx=True), inbounds=True)
    assert [line.strip() for line in without_places(b.module()).splitlines()[3:7]] == [
        "%table: constant<f32, 2> = alloc [0.0, 1.0]",
        "%0: f32 = load %table[1] inbounds",
        "%1: f32 = rsqrt %0 approx",
        "store %x[0], %1 inbounds",
    ]


@pytest.mark.parametrize(
    ("parent", "view"),
    [("buffer<f32>", "slice<u8, global>"), ("mut slice<f32, shared>", "mut slice<u8, shared>")],
)
def test_a_view_of_an_item_follows_its_parent(parent, view):
    b = Builder()
    with b.func("f", {"x": parent}) as (x,):
        assert b.type_of(b.view(x, type="u8")) == view


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("index", ("index", "index", 1, "unsigned")),
        ("vec<bool, 2>", ("vec<bool, 2>", "bool", 2, "bool")),
        ("mut buffer<vec<f16, 4>>", ("vec<f16, 4>", "f16", 4, "float")),
        ("tensor<atomic<i32>, 2>", ("atomic<i32>", "atomic<i32>", 1, "signed")),
        ("pipeline", ("pipeline", "pipeline", 1, None)),
    ],
)
def test_a_value_tells_its_type(text, parts):
    b = Builder()
    with b.func("f", {"x": Type(text.replace(", ", ","))}) as (x,):
        ty = b.type_of(x)
    assert ty == text
    assert (ty.item, ty.lane, ty.lanes, ty.kind) == parts


def test_a_value_ends_with_its_block():
    b = Builder()
    with b.kernel("k", PARAMS, cube_dim=1) as (x, n):
        with b.for_(4) as counter:
            inner = b.neg(n)
        assert errors_of(b.neg, inner)[0].message.endswith("is not visible here")
        assert errors_of(b.load, x[counter])[0].message.endswith("is not visible here")
    with b.func("g", {}):
        assert errors_of(b.neg, n)[0].message == "<%n: i32> is not visible here"
    assert errors_of(b.unit_pos)[0].message == "no kernel or func is open"


def test_wrong_arms_of_a_switch():
    b = Builder()
    with b.kernel("k", PARAMS, cube_dim=1) as (_, n), b.switch(n):
        assert errors_of(b.neg, n)[0].message == "a switch holds only case and default blocks"
        with b.case(1):
            pass
        with b.default():
            pass
        assert errors_of(b.case, 2, 1)[0].message == "case 1 appears twice"
        assert errors_of(b.case, n)[0].message == "a case takes literals only"
        assert errors_of(b.case, "1")[0].message == "switch takes values and literals here, not a string"
        assert errors_of(b.default)[0].message == "a switch has cases with values, and one default at most"
    assert round_trip(b.module()).count("case") == 1


def test_wrong_declarations():
    b = Builder()
    with pytest.raises(cubec.CompileError, match="@f can reach its end"), b.func("f", {}, ["f32"]):
        pass
    assert errors_of(b.kernel, "k", {}, cube_dim=0)[0].message == "cube_dim takes 1 to 3 positive integers"
    assert errors_of(b.kernel, "k", {"v": "var<u8>"}, cube_dim=1)[0].message == "a kernel cannot take var<u8>"
    with b.func("f", {}):
        assert errors_of(b.module)[0].message == "@f is still open"
    assert errors_of(b.func, "f", {})[0].message == "@f is defined twice"
    assert list(b.module().functions) == ["f"]


def test_blocks_nest_as_deep_as_in_the_text_form():
    b = Builder()
    with b.kernel("k", {"n": "u32"}, cube_dim=1) as (n,), contextlib.ExitStack() as blocks:
        for _ in range(256):
            blocks.enter_context(b.switch(n))
            blocks.enter_context(b.case(1))
        b.fence()
        with pytest.raises(cubec.CompileError, match="nested more than 256 deep"):
            b.loop()
    assert str(cubec.parse(str(b.module()))) == str(b.module())


@pytest.mark.parametrize("write", [lambda b: b.print("x\udc80"), lambda b: b.assert_(True, "x\udc80")])
def test_a_string_that_no_file_could_hold_is_refused(write):
    b = Builder()
    with b.kernel("k", {}, cube_dim=1), pytest.raises(cubec.CompileError, match="which is not a character"):
        write(b)


@pytest.mark.parametrize(
    ("misuse", "way_out"),
    [
        (lambda b, n, p: b.if_(n == 0), "b.eq"),
        (lambda b, n, p: b.select(b.add(n, 1) != n, n, 0), "b.eq"),
        (lambda b, n, p: b.lt(n, 3) and p, "b.and_"),
        (lambda b, n, p: n if p else 0, "b.select"),
    ],
)
def test_pythons_own_tests_of_a_value_are_refused(misuse, way_out):
    b = cubec.ir.Builder()
    with b.kernel("k", {"n": "i32", "p": "bool"}, cube_dim=1) as (n, p):
        assert [n, p].index(p) == 1 and {p: 2}[p] == 2 and n != p and (n or None) is n
        with pytest.raises(cubec.CompileError, match=way_out) as caught:
            misuse(b, n, p)
    assert caught.value.diagnostics[0].location[:2] == (__file__, misuse.__code__.co_firstlineno)
