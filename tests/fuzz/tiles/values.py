"""Finds or makes a value of a wanted type, and computes new ones from those there are."""

import math
from itertools import pairwise

from cubec import types as t
from cubec.ir.ops import sum_type
from tests.fuzz.tiles import arrays
from tests.fuzz.tiles.draft import WILD, exact_to, product_limit, shaped

MOST_ITEMS = 1 << 15
_COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
_MAPPED = """\
func {name}(%x: {ty}, %y: {ty}, %times: i32) -> {ty} {{
  %below = lt %x, %y
  if %below {{
    return %y
  }}
  %total: var<{ty}> = alloc %x
  for %i in range(%times) {{
    %old = load %total
    %new = sub %old, %y
    store %total, %new
  }}
  %last = load %total
  return %last
}}"""


def some_shape(g):
    shape = [g.pick(g.sides) for _ in range(g.weighted({1: 2, 2: 10, 3: 1.5, 4: 0.2}))]
    while math.prod(shape) > (MOST_ITEMS // 2 if len(shape) < 3 else MOST_ITEMS // 8):
        shape[g.pick([axis for axis, side in enumerate(shape) if side > 1])] //= 2
    return tuple(shape)


def some_tile(g):
    return g.recent(g.tiles()) if g.tiles() and g.chance(0.9) else tile(g, g.pick(g.types), some_shape(g))


def some_number(g):
    x = some_tile(g)
    return x if g.computes(x.element) else g.cast(x, t.F32 if x.element.is_float else t.I32)


def scalar(g):
    """A small i32, which mostly differs between cubes or iterations."""
    found = [each for each in g.visible("values") if not each.shape]
    kind = g.weighted({"counter": 6, "found": 6 * bool(found), "parameter": 1, "loaded": 1, "reduced": 1.5})
    if kind == "found":
        x = g.recent(found)
    elif kind == "reduced" and g.tiles():
        x = some_number(g)
        while x.shape:
            x = reduced(g, x, g.rng.randrange(len(x.shape)))
    elif kind == "parameter":
        x = g.new(t.I32, f"const {g.parameter('n', t.I32, g.rng.randint(-1, 4))}", 4, listed=False)
    elif kind == "loaded" and g.may_bind:
        name = arrays.array(g, t.I32, [4], 3)
        x = g.new(t.I32, f"load {name}[{g.cast(g.pick(g.cube).value, t.INDEX)}] padded", 3)
    else:
        x = g.pick([*g.cube, *g.loops, *g.loops]).value
    return g.tamed(g.cast(x, t.I32), 6)


def condition(g):
    return g.apply(
        g.pick(_COMPARISONS), scalar(g), g.pick([0, 1, 1, 2]), element=t.BOOL, bound=1, listed=False
    )


def broadcast(g, x, shape):
    return x if x.shape == shape else g.new(shaped(x.element, shape), f"tile_broadcast {x}", x.bound)


def reshaped(g, x, shape):
    return x if x.shape == shape else g.new(shaped(x.element, shape), f"tile_reshape {x}", x.bound)


def transposed(g, x, order=(1, 0)):
    ty = shaped(x.element, [x.shape[axis] for axis in order])
    return g.new(ty, f"tile_transpose {x}, {', '.join(map(str, order))}", x.bound)


def spread(g, x, shape, axis):
    """A tile of one axis, along that axis of a larger one."""
    if axis < len(shape) - 1 or g.chance(0.5):
        x = reshaped(g, x, tuple(side if at == axis else 1 for at, side in enumerate(shape)))
    return broadcast(g, x, shape)


def arange(g, count):
    return g.new(shaped(t.I32, [count]), "tile_arange", count - 1)


def _from_existing(g, shape):
    def ways(x):
        yield from [lambda: x] * 4 * (x.shape == shape)
        if x.shape == shape[::-1] and len(shape) > 1:
            yield lambda: transposed(g, x, range(len(shape))[::-1])
        if x.ty.items == math.prod(shape) and g.chance(0.3):
            yield lambda: reshaped(g, x, shape)
        for axis, side in enumerate(shape):
            if x.shape == (side,) != shape:
                yield lambda axis=axis: spread(g, x, shape, axis)

    options = {x: found for x in g.tiles() if (found := list(ways(x)))}
    return g.pick(options[g.recent(list(options))])() if options else None


def data_bound(g, element, limit):
    if limit == WILD and element is not t.BOOL and g.chance(0.15):
        return WILD
    return int(max(min(limit, 100 if t.is_integer(element) and g.chance(0.5) else 3), 1))


def loaded(g, element, shape, limit=WILD):
    """A load, at times with axes of length 1 that a view of the array would give it."""
    whole = list(shape)
    if g.chance(0.08):
        whole.insert(g.rng.randint(0, len(shape)), 1)
    place = arrays.site(g, element, whole, bound=data_bound(g, element, limit))
    return reshaped(g, arrays.load(g, place, moved=scalar(g) if g.chance(0.1) else None), shape)


def tile(g, element, shape, limit=WILD):
    x = _from_existing(g, shape) if g.chance(0.6 if g.may_bind else 1) else None
    kind = g.weighted(
        {"load": 10 * g.may_bind, "line": 2 * g.may_bind, "arange": 2, "scalar": 1, "literal": 0.5}
    )
    axis = g.rng.randrange(len(shape))
    if x is None and kind == "load":
        x = loaded(g, element if g.chance(0.8) else g.pick(g.types), shape, limit)
    elif x is None and kind == "line":
        x = spread(g, loaded(g, element, (shape[axis],), limit), shape, axis)
    elif x is None and kind == "arange":
        x = spread(g, arange(g, shape[axis]), shape, axis)
    elif x is None and kind == "scalar":
        x = broadcast(g, scalar(g), shape)
    elif x is None:
        x = g.new(shaped(element, shape), f"const {arrays.literal(g, element, 3)}", 3)
    return g.tamed(g.cast(x, element), limit)


def add(g, a, b):
    limit = min(a.limit, b.limit)
    if a.bound + b.bound > limit:
        a, b = g.tamed(a, limit // 2), g.tamed(b, limit // 2)
    return g.apply("add", a, b, bound=a.bound + b.bound)


def lanewise(g, a=None):
    """No op here tells 0 from -0, which the order of a sum may change."""
    a = a or some_number(g)
    is_float, wraps = a.element.is_float, a.element.kind is t.Kind.UNSIGNED
    kinds = {
        "add": 5,
        "sub": 2,
        "mul": 3,
        "extreme": 2,
        "select": 4,
        "unary": 2,
        "fma": 1,
        "literal": 2,
        "call": 0.5,
    }
    kind = g.weighted(kinds | ({"inexact": 1, "math": 0.4} if is_float else {"bits": 3}))
    if kind == "unary":
        opcode = g.pick(["abs", "floor", "neg"] if is_float else ["not"] if wraps else ["abs", "neg", "not"])
        return g.apply(opcode, a, bound=WILD if wraps else a.bound + 1)
    if kind == "literal":
        return g.apply(g.pick(["mul", "max", "min"]), a, 2, bound=2 * a.bound + 2)
    if kind == "inexact":
        return g.apply(g.pick(["mul", "div"]), a, g.pick([0.3, 7, -1.5]), bound=WILD)
    if kind == "math":
        return g.apply(
            g.pick(["exp", "exp2", "sqrt", "tanh", "rsqrt"]), g.apply("max", a, 0.5, bound=WILD), bound=WILD
        )
    b = tile(g, a.element, a.shape)
    both = WILD if wraps else a.bound + b.bound
    if kind == "add":
        return add(g, a, b)
    if kind == "sub":
        return g.apply("sub", a, b, bound=both)
    if kind in ("mul", "fma"):
        return g.apply(kind, a, b, *[a] * (kind == "fma"), bound=(a.bound + 1) * (b.bound + 1))
    if kind == "extreme":
        return g.apply(g.pick(["min", "max", "minimum", "maximum"]), a, b, bound=max(a.bound, b.bound))
    if kind == "bits":
        return g.apply(g.pick(["and", "or", "xor", "shl", "shr", "div", "mod"]), a, b, bound=WILD)
    if kind == "call":
        g.funcs.append(_MAPPED.format(name=(name := f"@f{len(g.funcs)}"), ty=a.element))
        return g.new(a.ty, f"call {name}({a}, {b}, {scalar(g)})", both + 6 * b.bound)
    return g.new(a.ty, f"select {_mask(g, a, b)}, {a}, {b}", max(a.bound, b.bound))


def _mask(g, a, b):
    if g.chance(0.1):
        return condition(g)
    if g.chance(0.4):
        a, b = (spread(g, arange(g, a.shape[axis]), a.shape, axis) for axis in (0, len(a.shape) - 1))
        b = g.apply("add", b, broadcast(g, scalar(g), a.shape), bound=b.bound + 6)
    mask = g.apply(g.pick(_COMPARISONS), a, b, element=t.BOOL, bound=1)
    if g.chance(0.15):
        return g.apply(g.pick(["and", "or", "xor"]), mask, tile(g, t.BOOL, a.shape), bound=1)
    return mask


def converted(g):
    x = some_tile(g)
    if t.is_integer(x.element) and g.chance(0.2):
        other = (t.UNSIGNED if x.element.is_signed else t.SIGNED)[x.element.bits]
        return g.apply("bitcast", x, element=other, bound=WILD)
    return g.cast(x, g.pick(g.types))


def rearranged(g):
    x = some_tile(g)
    shape, kind = list(x.shape), g.weighted({"transpose": 5, "reshape": 4, "broadcast": 2})
    if kind == "transpose" and len(shape) > 1:
        order = g.rng.sample(range(len(shape)), len(shape))
        return transposed(g, x, order[::-1] if order == sorted(order) else order)
    if kind == "broadcast":
        shape.insert(axis := g.rng.randint(0, len(shape)), 1)
        x = reshaped(g, x, tuple(shape))
        shape[axis] = g.pick(
            [side for side in (1, 2, *g.sides) if side * x.ty.items <= MOST_ITEMS // 2] or [1]
        )
        return broadcast(g, x, tuple(shape))
    bits = x.ty.items.bit_length() - 1
    cuts = [0, *sorted(g.rng.randint(0, bits) for _ in range(g.pick([0, 1, 1, 1, 2]))), bits]
    return reshaped(g, x, tuple(1 << high - low for low, high in pairwise(cuts)))


def reduced(g, x, axis, kind=None):
    kind = kind or g.weighted({"sum": 10, "maximum": 6, "minimum": 3, "prod": 1})
    side, bound = x.shape[axis], x.bound
    if kind in ("sum", "cumsum"):
        x = g.cast(x, t.F32) if side > exact_to(x.element) else x
        x = g.tamed(x, exact_to(x.element) / side)
        bound = x.bound * side
    elif kind == "prod":
        x = g.apply("or", g.cast(x, t.I32), 1, bound=WILD)
        x, bound = (g.cast(g.tamed(x, 1), t.F32), 1) if g.chance(0.5) else (x, WILD)
    shape = x.shape if kind == "cumsum" else x.shape[:axis] + x.shape[axis + 1 :]
    return g.new(shaped(x.element, shape), f"tile_{kind} {x}, {axis}", bound)


def reduction(g):
    """Often the result meets its operand again, as in a softmax."""
    x = some_number(g)
    axis = g.pick([len(x.shape) - 1, *range(len(x.shape))])
    total = reduced(g, x, axis, "cumsum" if g.chance(0.2) else None)
    if total.shape != x.shape and g.chance(0.5):
        kept = reshaped(g, total, (*x.shape[:axis], 1, *x.shape[axis + 1 :])) if total.shape else total
        add(g, g.cast(x, total.element), broadcast(g, kept, x.shape))


def factor_types(g):
    """Those of a matmul's two operands."""
    element = g.types[0] if g.chance(0.85) else g.pick([t.F16, t.F32, t.I8])
    others = {t.I8: t.U8, t.U8: t.I8, t.E4M3: t.E5M2, t.E5M2: t.E4M3}
    return element, others.get(element, element) if g.chance(0.2) else element


def matmul(g, a, b, c=None):
    """The caller sees to it that the sum is exact."""
    ty = shaped(sum_type(a.element), (a.shape[0], b.shape[1]))
    bound = a.bound * b.bound * a.shape[1]
    total = g.new(ty, f"tile_matmul {a}, {b}, {c or 0}", bound + (c.bound if c else 0))
    total.limit = WILD if c else product_limit(a.element)
    return total


def product(g):
    left, right = factor_types(g)
    (m, k), n, limit = (g.pick(g.sides), g.pick(g.sides)), g.pick(g.sides), product_limit(left) / 2
    matrices = [each for each in g.tiles() if len(each.shape) == 2 and max(each.shape) <= 256]
    if matrices and g.chance(0.6):
        rows, columns = g.recent(matrices).shape
        m, k, n = (rows, columns, n) if g.chance(0.7) else (m, rows, columns)
    n = min(n, MOST_ITEMS // m)
    b = tile(g, right, (k, n), math.sqrt(limit / k))
    a = tile(g, left, (m, k), limit / k / max(b.bound, 1))
    matmul(g, a, b, tile(g, sum_type(left), (m, n), limit) if g.chance(0.3) else None)
