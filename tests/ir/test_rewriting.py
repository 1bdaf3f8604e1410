"""The public pass API: what a pass can ask of a kernel, and what it can do to it."""

import re

import numpy as np
import pytest

import cubec
from cubec.ir import ops
from cubec.ir.core import OPS, Literal
from tests.ir.test_every_op import _PARAMS, statements
from tests.ir.texts import kernel
from tests.sampling import sampled

_VECTORS = "%v: vec<f32, 4> = splat %f; %w: vec<i32, 4> = splat %n; %b: vec<bool, 4> = splat %c\n"
_TILES = "%tile: tile<4, 4, f32> = tile_load %t[0, 0], 0; %rows: tile<4, 4, i32> = cast %tile\n"
_SIMPLE = [name for name, op in OPS.items() if not issubclass(op, ops.Control)]


def with_every_operand(body):
    params = ", %".join(
        each for each in _PARAMS.split(", %") if not each.partition(": ")[2].startswith(("vec", "tile"))
    )
    is_tiled = re.search(r"%tile|%rows|tile_|: tile<\d", body)
    attributes, operands = ("tiled", _TILES) if is_tiled else ("cube_dim(128)", _VECTORS)
    return cubec.parse(f"func @g() {{ }}\nkernel @k({params}) {attributes} {{\n{operands}{body}\n}}")


def uses(opcode):
    """Each use of an op, and each again with every flag that the op takes."""
    op = OPS[opcode]
    flags = ["padded", "inbounds"] * issubclass(op, ops.Access | ops.MatrixAccess)
    for use in statements(opcode):
        for flag in ["", *flags, *["approx"] * getattr(op, "has_approximation", False)]:
            yield with_every_operand(f"{use.removesuffix(' padded')} {flag}")


def outline(module):
    """All but the names of values."""
    listed = module.functions["k"].body.all_ops()
    number = {value: at for at, op in enumerate(listed) for value in op.outputs}
    return [
        (
            op.opcode,
            str(op.detail),
            [each.ty for each in op.outputs],
            [
                (arg.ty, arg.value if isinstance(arg, Literal) else number.get(arg, arg.name))
                for arg in op.args
            ],
        )
        for op in listed
    ]


def after(body, *passes, **declared):
    return str(cubec.run_passes(cubec.parse(kernel(body, **declared)), passes))


def asked(body, question, **declared):
    answers = []
    after(body, lambda kernel: answers.append(question(kernel)), **declared)
    return answers[0]


def named(kernel, opcode):
    return next(kernel.statements(opcode))


def put_in_place(old, new):
    old.replace(*[new] * len(old.results))


def with_attributes(each):
    put_in_place(each, each.before().op(each.opcode, *each.arguments, **each.attributes))


def with_a_type_alone(each):
    """As a pass does that has never heard of flags."""
    put_in_place(each, each.after().op(each.opcode, *each.arguments, type=each.attributes.get("type")))


def by_cloning(each):
    each.replace(*each.clone().results)


@sampled(one_in=3)
@pytest.mark.parametrize("opcode", _SIMPLE)
def test_a_rebuilt_op_is_the_same_op(opcode):
    for module in uses(opcode):
        for rebuild in (with_attributes, with_a_type_alone, by_cloning):
            rebuilt = cubec.run_passes(module, lambda kernel: [*map(rebuild, kernel.statements(opcode))])  # noqa: B023
            assert outline(rebuilt) == outline(module), rebuild.__name__


@pytest.mark.parametrize("opcode", sorted(OPS.keys() - {*_SIMPLE}))
def test_a_clone_of_control_is_the_same(opcode):
    (module,) = uses(opcode)
    assert outline(cubec.run_passes(module, lambda kernel: [*map(by_cloning, kernel.body)])) == outline(
        module
    )


@pytest.mark.parametrize(
    "text",
    [
        "%r: f32 = cast 200: u8",
        "%r: u32 = count_ones -1: i16",
        "%r: bool = lt 255: u8, 3",
        "%r: u16 = bitcast nan(0x7D01): f16",
        "%r: f64 = cast 0.1: f32",
        "%r: bool = extract true: vec<bool, 4>, 1",
        'assert %c, "why"',
    ],
)
def test_operands_alone_rebuild_literals_with_their_types(text):
    def rebuild(kernel):
        for each in kernel.statements():
            ty = each.results and kernel.type_of(each.results[0])
            put_in_place(each, each.before().op(each.opcode, *each.operands, type=ty or None))

    assert after(text, rebuild) == after(text)


def test_a_literal_is_a_number_that_another_type_can_take():
    def reuse(kernel):
        statement = named(kernel, "add")
        one, b = statement.operands[1], statement.before()
        assert isinstance(one, int) and (one + 1, f"{one}", b.type_of(one)) == (2, "1", "i32")
        b.mul(kernel.parameters["f"], one)
        b.shape(kernel.parameters["t"], one)
        with b.for_(one) as counter:
            assert kernel.type_of(counter) == "i32"

    assert "mul %f, 1.0" in after("%a = add %n, 1", reuse)


def test_a_flag_is_inherited_only_where_it_is_true_and_unless_the_call_names_it():
    def load(flag, where, index=None, **keywords):
        def rebuild(kernel):
            old = named(kernel, "load")
            x, i = old.operands
            b = (old if where == "there" else old.parent).before()
            old.replace(b.neg(b.load(x[i if index is None else index], **keywords)))

        text = after(f"if %c {{ %a = load %x[%i] {flag} }}", rebuild)
        return next(line for line in text.splitlines() if "load" in line).partition("]")[2].strip()

    assert load("padded", "there", index=7) == load("padded", "outside") == "padded"
    assert load("inbounds", "there", index=7) == load("inbounds", "outside") == ""
    assert load("padded", "there", padded=False) == ""
    assert load("padded", "there", inbounds=True) == "inbounds"


def test_padding_outlives_the_loop_that_is_rebuilt_around_it():
    def reverse(kernel):
        loop, x = named(kernel, "for"), kernel.parameters["x"]
        b = loop.before()
        with b.for_(4) as counter:
            b.load(x[b.sub(3, counter)], name="new")
        loop.replace()

    assert "%new: f32 = load %x[%1] padded" in after(
        "for %k in range(4) { %a = load %x[%k] padded }", reverse
    )


def test_an_op_that_is_only_added_inherits_nothing():
    text = after(
        "store %y[%i], %f padded", lambda k: named(k, "store").before().store(k.parameters["y"][0], 1)
    )
    assert "store %y[0], 1.0\n" in text


def test_a_rebuilt_padded_load_still_gives_zero():
    def double(kernel):
        for load in kernel.statements("load"):
            memory, index = load.operands
            b = load.before()
            load.replace(b.mul(b.load(memory[index]), 2))

    text = "%i = absolute_pos; %a = load %x[%i] padded; store %y[%i], %a"
    module = cubec.parse(kernel(text, "cube_dim(2)", "%x: buffer<f32>, %y: mut buffer<f32>"))
    y = np.full(4, -1, np.float32)
    cubec.client("interp").kernel(module, mode="validate", passes=double).launch(2, np.float32([1, 2]), y)
    assert y.tolist() == [2, 4, 0, 0]


NEST = """
%a = neg %f
for %k in range(2, 9) {
  %u = load %x[%k]
  if %c { store %y[%k], %u } else { %s = plane_sum %a }
  switch %n { case 1, 2 { } case 5 { sync_cube } }
}
%z = mul %a, %a
"""


def test_regions_users_and_effects():
    def look(kernel):
        first, loop, last = kernel.body
        (body,), (a,) = loop.regions, first.results
        load, branch, switch = body
        assert [each.opcode for each in body.statements("store", "sync_cube")] == ["store", "sync_cube"]
        assert (load.region, body.parent, kernel.body.parent, first.counter) == (body, loop, None, None)
        assert body.defines(loop.counter) and body.defines(load.results[0]) and not body.defines(a)
        assert not branch.regions[0].defines(loop.counter) and not body.defines(2)
        assert [region.labels for region in switch.regions] == [(1, 2), (5,), ()]
        assert loop.attributes == {"type": "index", "unroll": False}
        assert {each.opcode for each in kernel.users(a)} == {"plane_sum", "mul"} and len(kernel.users(a)) == 2
        effects = [each.effect for each in (last, load, named(kernel, "plane_sum"), named(kernel, "store"))]
        assert effects == ["pure", "observes", "observes", "acts"]
        assert (loop.reads, loop.writes) == ((kernel.parameters["x"],), (kernel.parameters["y"],))
        return True

    assert asked(NEST, look)


def test_aliases():
    def look(kernel):
        part, own = (each.results[0] for each in kernel.body)
        a, b, c = kernel.parameters.values()
        return [
            kernel.may_alias(*pair) for pair in [(a, b), (a, c), (part, c), (part, a), (own, a), (own, own)]
        ]

    params = "%a: mut buffer<f32>, %b: buffer<f32>, %c: noalias buffer<f32>"
    body = "%part = slice %c, 1, 2; %own: local<f32, 2> = alloc"
    assert asked(body, look, params=params) == [True, False, True, False, False, True]


def test_the_analyses_follow_the_changes():
    def look(kernel):
        def facts(value):
            return kernel.range(value), kernel.uniformity(value), kernel.stride(value)

        position, scaled, plane, loop = kernel.body
        assert facts(scaled.results[0]) == ((0, 189), "varies", 3)
        assert facts(plane.results[0]) == ((0, 1), "plane-uniform", 0)
        assert facts(loop.counter) == ((2, 8), "uniform", 0)
        assert facts(kernel.parameters["n"]) == ((-(2**31), 2**31 - 1), "uniform", 0)
        assert facts(scaled.operands[1]) == ((3, 3), "uniform", 0)
        scaled.set_operand(1, 5)
        assert facts(scaled.results[0]) == ((0, 315), "varies", 5)
        return facts(position.after().rem(position.results[0], 4))

    body = "%p = unit_pos; %q = mul %p, 3; %r = plane_pos; for %k in range(2, 9) { }"
    assert asked(body, look, attributes="cube_dim(64)") == ((0, 3), "varies", None)


def test_a_pass_can_unroll_by_cloning():
    def unroll(kernel):
        loop = named(kernel, "for")
        b = loop.before()
        for count in range(*loop.operands):
            mapping = {loop.counter: count}
            for each in loop.regions[0]:
                each.clone(mapping, into=b)
        loop.replace()

    copy = "%u = load %x[{0}] padded; if %c {{ %e = sqrt %u approx; store %y[{0}], %e }}"
    looped = cubec.parse(after(f"for %k in range(2) {{ {copy.format('%k')} }}", unroll))
    flat = cubec.parse(kernel(copy.format(0) + "\n" + copy.format(1).replace("%u", "%u2")))
    assert outline(looped) == outline(flat)


def test_builders_write_where_they_say():
    def mark(kernel):
        loop, old = kernel.body
        (body,), c = loop.regions, kernel.parameters["c"]
        for name, b in zip("aebd", [loop.before(), loop.after(), body.start(), body.end()], strict=True):
            b.print(name + "1")
            with b.if_(c):
                var = b.declare("f32", depth=1)
                b.print(name + "2")
            with b.else_():
                b.store(var, 1.0)
                b.print(name + "3")
        assert not list(old.regions[1])
        return [each.arguments[0] for each in kernel.statements("print")]

    order = asked('loop { print "c"; break }; if %c { print "f" }', mark)
    assert " ".join(order) == "a1 a2 a3 b1 b2 b3 c d1 d2 d3 e1 e2 e3 f"


def test_a_pass_can_clone_into_blocks_that_have_results():
    def guard(kernel):
        first, second, _ = kernel.body
        b, mapping = first.before(), {}
        with b.switch(kernel.parameters["n"]):
            with b.case(1):
                first.clone(mapping, into=b)
                b.yield_(*second.clone(mapping, into=b).results)
            with b.default():
                b.yield_(5.0)
        second.replace(*b.results())

    body = "%a = neg %f; %b = mul %a, 3; store %y[0], %b"
    module = cubec.parse(kernel(body, "cube_dim(1)", "%y: mut buffer<f32>, %f: f32, %n: i32"))
    loaded, y = cubec.client("interp").kernel(module, passes=guard), np.float32([-77])
    for n, expected in (1, -6), (2, 5):
        loaded.launch(1, y, 2.0, n)
        assert y[0] == expected


def test_moving_and_redirecting():
    def change(kernel):
        a, b, store = kernel.body
        b.move_before(a)
        b.move_after(store)
        kernel.replace_uses(a.results[0], a.after().mul(a.results[0], 2, name="twice"))

    text = after("%a = neg %f; %b = abs %f; store %y[0], %a", change)
    assert text == after("%a = neg %f; %twice = mul %a, 2; store %y[0], %twice; %b = abs %f")


def _foreign(kernel):
    return asked("%z = neg %f", lambda other: named(other, "neg"))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda k, a, loop, z: z.move_before(a), "which is not visible there"),
        (lambda k, a, loop, z: a.move_before(named(k, "load")), "which is not visible there"),
        (lambda k, a, loop, z: a.replace(a.results[0]), "which is not visible there"),
        (lambda k, a, loop, z: z.set_operand(0, z.results[0]), "which is not visible there"),
        (lambda k, a, loop, z: named(k, "store").clone(into=z.before()), "which is not visible there"),
        (lambda k, a, loop, z: [z.move_before(a), k.uniformity(a.results[0])], "which is not visible there"),
        (
            lambda k, a, loop, z: [loop.regions[0].end().break_(), named(k, "break").move_after(z)],
            "not inside a loop",
        ),
        (lambda k, a, loop, z: loop.move_after(named(k, "load")), "cannot move into itself"),
        (lambda k, a, loop, z: z.move_after(a.results[0]), "is not a statement"),
        (lambda k, a, loop, z: z.move_after(_foreign(k)), "is in another kernel"),
        (lambda k, a, loop, z: a.replace(_foreign(k).results[0]), "is not in @k"),
        (lambda k, a, loop, z: _foreign(k).replace(), "has ended"),
        (lambda k, a, loop, z: [loop.replace(), loop.regions[0].end().unit_pos()], "has been removed"),
        (
            lambda k, a, loop, z: [b := a.after(), loop.move_after(z), loop.replace(), b.unit_pos()],
            "removed or moved",
        ),
        (lambda k, a, loop, z: z.set_operand(0, k.parameters["n"]), "needs i32 here"),
        (lambda k, a, loop, z: z.set_operand(2, 1.0), "has no operand 2"),
        (lambda k, a, loop, z: named(k, "switch").set_operand(1, 2), "labels of a switch"),
        (lambda k, a, loop, z: z.clone({a.results[0]: k.parameters["n"]}), "is f32, not i32"),
        (lambda k, a, loop, z: z.clone(z.before()), "takes a dict"),
        (lambda k, a, loop, z: z.clone(into=cubec.ir.Builder()), "a Builder of this kernel"),
        (lambda k, a, loop, z: k.replace_uses(a.results[0], True), "cannot stand for f32"),
        (lambda k, a, loop, z: k.add_parameter("x", "f32"), "already has a parameter 'x'"),
        (lambda k, a, loop, z: k.add_parameter("v", "var<f32>"), "a kernel cannot take var<f32>"),
        (lambda k, a, loop, z: k.add_parameter("v", "flaot"), "unknown type"),
        (lambda k, a, loop, z: k.range(a.results[0]), "only one integer has a range"),
        (lambda k, a, loop, z: k.may_alias(a.results[0], a.results[0]), "only memory has aliases"),
        (lambda k, a, loop, z: k.users(a), "is not an operand"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_pass(mistake, words):
    def mistaken(kernel):
        mistake(kernel, *kernel.body)

    with pytest.raises(cubec.CompileError, match=words) as caught:
        cubec.compile(cubec.parse(kernel(NEST)), target="ptx", passes=[mistaken])
    assert "the pass mistaken" in str(caught.value) and caught.value.diagnostics[0].location


def test_an_analysis_asks_for_inlining():
    module = with_every_operand("call @g()")
    with pytest.raises(cubec.CompileError, match="run the pass inline first"):
        cubec.run_passes(module, lambda kernel: kernel.range(kernel.parameters["n"]))
