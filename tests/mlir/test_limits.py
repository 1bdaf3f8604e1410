"""Short texts that would take minutes or gigabytes are refused at their place."""

import pytest

import cubec
from cubec.ir import limits
from cubec.ir.mlir.upstream import scalars
from tests.mlir.running import blank, launch

X = "memref<?xf32>"
ONE = '%one = "arith.constant"() <{value = 1.0 : f32}> : () -> f32\n'
ID = '%i = "gpu.global_id"() <{dimension = #gpu<dim x>}> : () -> index\n'
SCOPE = '"scf.execute_region"() ({\n', '"scf.yield"() : () -> () }) : () -> ()\n'


def kernel(body="", beside="", x=X, attribute="unit"):
    return f""""gpu.module"() <{{sym_name = "m"}}> ({{
    {beside}
    "gpu.func"() <{{function_type = ({x}) -> (), known_block_size = array<i32: 2, 1, 1>}}> ({{
    ^bb0(%x0: {x}):
    {body}
    "gpu.return"() : () -> ()
    }}) {{gpu.kernel, sym_name = "k", more = {attribute}}} : () -> ()
    }}) : () -> ()"""


def funcs(count, leaf="", calls=2, around=("", "")):
    def call(number):
        return f'"func.call"() <{{callee = @f{number}}}> : () -> ()\n'

    bodies = [leaf, *((call(number) * calls).join(around) for number in range(count))]
    ending = '"func.return"() : () -> () }) : () -> ()\n'
    beside = [f'"func.func"() <{{sym_name = "f{k}"}}> ({{ {body} {ending}' for k, body in enumerate(bodies)]
    return kernel(call(count), "".join(beside))


def splat(name, ty):
    return f'%{name} = "arith.constant"() <{{value = dense<1.0> : {ty}}}> : () -> {ty}\n'


def table(length, value="2.5", declared=None):
    ty = f"memref<{length}xf32>"
    first = f"dense<{value}> : tensor<{declared or length}xf32>"
    body = f"""{ID} %g = "memref.get_global"() <{{name = @g}}> : () -> {ty}
    %r = "memref.load"(%g, %i) : ({ty}, index) -> f32
    "memref.store"(%r, %x0, %i) : (f32, {X}, index) -> ()"""
    declaration = f'<{{constant, initial_value = {first}, sym_name = "g", type = {ty}}}>'
    return kernel(body, f'"memref.global"() {declaration} : () -> ()')


def views(count):
    same = f"<{{permutation = affine_map<(a) -> (a)>}}> : ({X}) -> {X}\n"
    return kernel("".join(f'%x{k + 1} = "memref.transpose"(%x{k}) {same}' for k in range(count)))


def aliases(count, uses):
    return "!t0 = f32\n" + "".join(
        f"!t{k + 1} = tuple<{', '.join([f'!t{k}'] * uses)}>\n" for k in range(count)
    )


def refusal(text):
    with pytest.raises(cubec.CompileError) as raised:
        cubec.parse(text, "k.mlir")
    (error,) = raised.value.diagnostics
    assert error.location.line
    assert error.notes
    return error.message


V = "vector<4096xf32>"
OUTER = f'%p = "vector.outerproduct"(%a, %a) : ({V}, {V}) -> {V}'
REFUSED = {
    "before closing string": kernel(attribute='"' + "never closed " * 10),
    "has one region": '"builtin.module"() : () -> ()',
    "of one block": '"builtin.module"() ({}) : () -> ()',
    "MLIR has no op": '"builtin.unregistered"() : () -> ()',
    "not valid MLIR": kernel(attribute="affine_map<() -> (1 floordiv 0)>"),
    "aliases stand for more": aliases(30, 2) + kernel(x="!t30"),
    "types are nested more than 64": aliases(70, 1) + kernel(),
    "nested more than 64 deep": kernel(attribute="[" * 70 + "]" * 70),
    "more than 1,024 bits": kernel(attribute="1 : i99999999999"),
    "more than 1,024 digits": kernel(attribute=f"0x{'F' * 5000} : index"),
    "more than 16 axes": kernel(x=f"memref<{'1x' * 17}f32>"),
    "does not fit in an i64": kernel(x=f"memref<{2**64 + 1}xf32>"),
    "for an index of 32 bits": kernel(x=f"memref<{2**32}xf32>"),
    "is an affine map": kernel(x=f"memref<2xf32, affine_map<(a) -> (a{' + a' * 20_000})>>"),
    "no type for vector": kernel(splat("a", f"vector<{10**12}xf32>")),
    "1,048,576 elements in constant globals": table(10**12),
    "another type than it declares": table(4, declared=10**12),
    "do not give the shape": kernel(splat("a", V) + OUTER),
    "views of views": views(257),
    "regions are nested more than 256": funcs(20, calls=1, around=[part * 20 for part in SCOPE]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_past_a_limit(cause):
    assert cause in refusal(REFUSED[cause])


SQUARE = splat("a", V) + f'%b = "arith.mulf"(%a, %a) : ({V}, {V}) -> {V}'
COUNTED = {
    "1,000 words and brackets": (limits, "MAX_WORDS", kernel(attribute=f"[{'[], ' * 1000}1]")),
    "module has more than 1,000 ops": (limits, "MAX_MODULE_OPS", "not MLIR" + '"a.b"() : () -> ()\n' * 1001),
    "1,000 ops, with its calls expanded": (limits, "MAX_MODULE_OPS", funcs(40)),
    "kernel has more than 1,000 ops": (limits, "MAX_OPS", kernel(SQUARE)),
    "1,000 elements of operands": (scalars, "MAX_LANES_READ", funcs(40, splat("a", "vector<64xf32>"))),
}


@pytest.mark.parametrize("cause", COUNTED)
def test_past_a_limit_that_is_lowered_for_the_test(cause, monkeypatch):
    owner, name, text = COUNTED[cause]
    monkeypatch.setattr(owner, name, 1000)
    assert cause in refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        kernel(attribute=f"dense<1> : tensor<{10**12}xi32>"),
        kernel(attribute=f'dense<"0x01000000"> : tensor<{10**12}xi32>'),
        kernel(attribute="affine_set<(a)[b] : (a * b >= 0, a - 1 == 0)>"),
        kernel(x=f"memref<{'1x' * 16}f32>"),
        kernel(x=f"memref<{2**32}xf32>", attribute="unit, cubec.index = 64"),
        kernel(ONE.join(SCOPE) * 2 + ONE),
        views(256),
    ],
    ids=range(7),
)
def test_within_the_limits(text):
    assert list(cubec.parse(text, "k.mlir").kernels) == ["k"]


@pytest.mark.parametrize("value", ["2.5", '"0x00002040"', "0x40200000"])
def test_a_splat_fills_its_global(value):
    (x,) = launch("interp", cubec.parse(table(4, value), "k.mlir"), 2, blank(4))
    assert x.tolist() == [2.5] * 4
