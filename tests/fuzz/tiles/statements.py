"""Vars, branches and loops, and the loops of matmuls that a GPU pipelines."""

import math
from contextlib import contextmanager
from dataclasses import dataclass

from cubec import types as t
from cubec.ir.ops import sum_type
from tests.fuzz.tiles import accesses, arrays, values
from tests.fuzz.tiles.draft import WILD, Bounded, Counter, exact_to, product_limit, shaped

_MOST_REPEATS = 24
_MOST_STORES = 3
"""At the end of a block, of the values that nothing has used."""


@dataclass(eq=False)
class Var:
    name: str
    ty: t.Type
    depth: int
    """How many loops are round it."""
    cap: float
    total: float
    """The sum of the bounds of all that may have been stored or added so far. It stays below the cap."""

    def room(self, g):
        return (self.cap - self.total) / g.repeats(self.depth)

    def read(self, g, listed=True):
        bound = self.total if len(g.loops) == self.depth else self.cap
        value = g.new(self.ty, f"load {self.name}", bound, listed)
        value.limit = self.cap if value.element.is_float else WILD
        return value

    def write(self, g, value, growth):
        self.total += growth * g.repeats(self.depth)
        g.emit(f"store {self.name}, {value}")


def new_var(g, ty=None, cap=None):
    """With a type, it mostly starts from 0."""
    first = (
        None
        if ty and g.chance(0.85)
        else values.tile(g, ty.element, ty.shape, 6)
        if ty
        else values.some_tile(g)
    )
    ty = ty or first.ty
    first = first and g.tamed(first, 64)
    cap = cap or (2**12 if ty.element.is_float else 2**70)
    var = Var(g.name("var"), ty, len(g.loops), min(cap, 2**70), first.bound if first else 0)
    g.emit(f"{var.name}: var<{ty}> = alloc {first or 0}")
    g.scope.vars.append(var)
    return var


def _some_var(g):
    return g.pick(g.visible("vars")[-3:] or [new_var(g)])


def read_var(g):
    _some_var(g).read(g)


def write_var(g):
    var = _some_var(g)
    if (room := var.room(g)) < 1:
        return
    element = var.ty.element
    if g.computes(element) and exact_to(element) >= min(var.cap, 2**22) and g.chance(0.5):
        change = values.tile(g, element, var.ty.shape, min(room, 64))
        change = g.tamed(change, 6) if change.limit < var.cap else change
        if change.limit >= var.cap:
            var.write(g, g.apply("add", var.read(g), change, bound=var.cap), change.bound)
        return
    old = var.read(g)
    new = values.lanewise(g, old) if g.computes(element) else values.tile(g, element, var.ty.shape)
    new = g.tamed(new, min(room, 64))
    if new.limit >= var.cap or not element.is_float:
        var.write(g, new, new.bound)


def close(g):
    """Makes visible what would be lost at the end of a block."""
    for var in g.scope.vars:
        var.read(g)
    waiting = [each for each in g.scope.values if not each.used]
    for x in waiting[: -_MOST_STORES - 1 : -1]:
        if g.may_bind:
            accesses.store(g, x)


@contextmanager
def _block(g, heading):
    with g.block(heading):
        yield
        close(g)


def branch(g):
    new_var(g) if g.chance(0.5) else None
    if g.chance(0.1):
        with g.block(f"switch {values.scalar(g)}"):
            for heading in ("case 0", "case 1, 3", "default"):
                with _block(g, heading):
                    fill(g, 1)
        return
    with _block(g, f"if {values.condition(g)}"):
        fill(g, g.rng.randint(1, 3))
    if g.chance(0.4):
        with _block(g, "else"):
            fill(g, g.rng.randint(1, 2))


def jump(g):
    test = g.apply("eq", values.scalar(g), g.pick([1, 2, 2, 3]), element=t.BOOL, bound=1, listed=False)
    with g.block(f"if {test}"):
        g.emit(g.pick(["break", "break", "continue", "continue", "return"] if g.loops else ["return"]))


@contextmanager
def _loop(g, counter, stop=None):
    """`stop` is a value that is at most the counter's own end."""
    end, name = counter.count * counter.step, g.name("i")
    kind = g.weighted({"literal": 3, "parameter": 4, "varying": 2, "unroll": 0.5, "down": 0.5, "while": 1})
    if stop is None and kind in ("parameter", "while"):
        given = g.rng.randint(end - counter.step + 1, end) * (not g.chance(0.03))
        stop = Bounded(g.parameter("n", t.I32, given), t.I32, end)
    elif stop is None and kind == "varying":
        fewer = g.apply(
            "mul", g.apply("abs", values.scalar(g), bound=6), counter.step, bound=WILD, listed=False
        )
        stop = g.new(t.I32, f"sub {end}, {fewer}", WILD, listed=False)
    ty = stop.ty if stop else t.I32 if kind == "down" else g.pick([t.I32, t.INDEX])
    counter.value = Bounded(name, ty, end)
    if kind == "while":
        g.emit(f"{(state := g.name('next'))}: var<{ty}> = alloc 0", needed=True)
        heading = "loop"
    elif kind == "down" and stop is None:
        heading = f"for {name}: {ty} in range({end - counter.step}, -1, {-counter.step})"
    else:
        unroll = "unroll " * (kind == "unroll" and stop is None and counter.count < 4)
        heading = f"{unroll}for {name}: {ty} in range(0, {stop or end}, {counter.step})"
    with g.block(heading):
        if kind == "while":
            g.emit(f"{name} = load {state}", needed=True)
            g.emit(f"{name}.over = ge {name}, {stop}", needed=True)
            with g.block(f"if {name}.over", needed=True):
                g.emit("break", needed=True)
            g.emit(f"{name}.next = add {name}, {counter.step}", needed=True)
            g.emit(f"store {state}, {name}.next", needed=True)
        g.loops.append(counter)
        yield
        close(g)
        g.loops.pop()


def _count(g, choices):
    """The interpreter is slow on the units of large tiles, so those loop less."""
    most = _MOST_REPEATS // (1 if math.prod(g.sides) < 1 << 17 else math.prod(g.launch.cube_count))
    return max(min(g.pick(choices), most // g.repeats()), 1)


def loop(g):
    new_var(g) if g.chance(0.7) else None
    accesses.new_scratch(g) if g.chance(0.15) else None
    with _loop(g, Counter(_count(g, [1, 2, 2, 3, 3, 5]))):
        fill(g, g.rng.randint(1, 4))


class _Factor:
    """An operand of a matmul in a loop: loaded, perhaps transposed, and perhaps computed with."""

    def __init__(self, g, element, shape, along, limit):
        self.element, self.shape, self.limit = element, shape, max(limit, 1)
        self.flips = g.chance(0.3)
        stored = element if g.chance(0.85) else g.pick(g.types)
        order = slice(None, None, -1 if self.flips else 1)
        bound = values.data_bound(g, stored, min(self.limit, 100))
        self.place = arrays.site(g, stored, shape[order], along[order], bound)

    def get(self, g):
        if g.chance(0.05):
            return values.tile(g, self.element, self.shape, self.limit)
        x = arrays.load(g, self.place, moved=values.scalar(g) if g.chance(0.04) else None)
        x = values.transposed(g, x) if self.flips else x
        x = values.lanewise(g, x) if g.computes(x.element) and g.chance(0.12) else x
        return g.tamed(g.cast(x, self.element), self.limit)

    def extent(self, g, counter):
        """The length of the array on the counter's axis, if that is no more than the counter's end."""
        axis, (_, part) = self.place.counters.index(counter), g.parameters[self.place.name[1:]]
        fits = part.shape[axis] <= counter.count * counter.step and g.chance(0.6)
        return g.new(t.INDEX, f"shape {self.place.name}, {axis}", WILD, listed=False) if fits else None


def _accumulate(g, var, a, b, old=None):
    growth, old = a.bound * b.bound * a.shape[1], old or var.read(g, listed=False)
    if g.chance(0.5):
        var.write(g, values.matmul(g, a, b, old), growth)
    else:
        var.write(g, g.apply("add", old, values.matmul(g, a, b), bound=var.cap), growth)


def _meddle(g):
    """Something else happens in the loop. It leaves the loop's own vars alone."""
    if g.chance(0.15):
        g.weighted(
            {jump: 3, values.lanewise: 1, values.reduction: 1, accesses.through_scratch: 1, branch: 1}
        )(g)


@contextmanager
def _hidden(g, *variables):
    for var in variables:
        g.scope.vars.remove(var)
    yield
    g.scope.vars.extend(variables)


def _two_counters(g):
    """For the rows and the columns of a result."""
    spare = [*g.cube, *g.loops][:: g.pick([1, 1, -1])]
    return [*spare, None, None][:2][:: g.pick([1, 1, -1])]


def _steps(g, side, room):
    """The counter of a loop whose every iteration adds at least `side` to a sum."""
    count = min(_count(g, [1, 2, 3, 4, 5, 7, 9]), int(room // side))
    return Counter(max(count, 1), side if g.chance(0.7) else 1)


def _finish(g, var, along):
    if g.chance(0.75):
        g.scope.vars.remove(var)
        total = var.read(g)
        for _ in range(g.pick([0, 0, 1, 2])):
            total = values.lanewise(g, total)
        accesses.store(g, total, along)


def matmul_loop(g):
    (left, right), (m, n, k) = (
        values.factor_types(g),
        g.sides if g.chance(0.8) else g.rng.choices(g.sides, k=3),
    )
    n = min(n, values.MOST_ITEMS // m)
    rows, columns = _two_counters(g)
    acc = new_var(g, shaped(sum_type(left), (m, n)), product_limit(left))
    steps = _steps(g, k, acc.room(g))
    limit = math.sqrt(acc.room(g) / steps.count / k)
    a, b = _Factor(g, left, (m, k), [rows, steps], limit), _Factor(g, right, (k, n), [steps, columns], limit)
    with _hidden(g, acc), _loop(g, steps, a.extent(g, steps) if steps.step == k else None):
        _meddle(g)
        _accumulate(g, acc, a.get(g), b.get(g))
        _meddle(g)
    _finish(g, acc, [rows, columns])


def attention_loop(g):
    """Scores, their row maxima and sums, and a second matmul into an accumulator that is rescaled."""
    element, (m, n, depth) = values.factor_types(g)[0], (min(side, 128) for side in g.sides)
    wide, (rows, _) = sum_type(element), _two_counters(g)
    queries = _Factor(g, element, (m, depth), [rows, None], 3).get(g)
    acc, total = (new_var(g, shaped(wide, shape), product_limit(element)) for shape in [(m, depth), (m,)])
    g.emit(f"{(best := g.name('best'))}: var<{total.ty}> = alloc {'-inf' if wide.is_float else -9999}")
    steps = _steps(g, n, acc.room(g) / 6)
    keys, items = (
        _Factor(g, element, (depth, n), [None, steps], 3),
        _Factor(g, element, (n, depth), [steps, None], 3),
    )
    with _hidden(g, acc, total), _loop(g, steps, keys.extent(g, steps) if steps.step == n else None):
        scores = values.matmul(g, queries, keys.get(g))
        scores = values.lanewise(g, scores) if g.chance(0.4) else scores
        old = g.new(total.ty, f"load {best}", WILD, listed=False)
        new = g.apply("maximum", old, values.reduced(g, scores, 1, "maximum"), bound=WILD)
        g.emit(f"store {best}, {new}")
        below = g.apply("sub", scores, values.spread(g, new, (m, n), 0), bound=WILD)
        weights = g.cast(g.tamed(below, 2), wide)
        sums = values.reduced(g, weights, 1, "sum")
        total.write(g, g.apply("add", total.read(g), sums, bound=total.cap), sums.bound)
        scaled = None
        if g.chance(0.7):
            sign = g.new(total.ty, f"select {g.apply('gt', new, old, element=t.BOOL, bound=1)}, -1, 1", 1)
            scaled = g.apply("mul", acc.read(g), values.spread(g, sign, (m, depth), 0), bound=acc.cap)
        weights = g.tamed(g.cast(weights, element), 2)
        _accumulate(g, acc, weights, items.get(g), scaled)
        _meddle(g)
    _finish(g, acc, [rows, None])


def report(g):
    if g.chance(0.5):
        g.emit(f'print "{g.name("")} {{}}", {values.scalar(g)}')
    else:
        g.emit(f'assert {g.apply("ne", values.scalar(g), -5, element=t.BOOL, bound=1, listed=False)}, "five"')


_PLAIN = {
    values.lanewise: 10,
    values.converted: 3,
    values.rearranged: 5,
    values.reduction: 6,
    values.product: 5,
}
_PLAIN |= {read_var: 1, write_var: 2, report: 0.2}
_OF_ARRAYS = {accesses.load: 3, accesses.store: 2, accesses.gather: 1.5, accesses.scatter: 1}
_OF_ARRAYS |= {accesses.atomic_add: 1.5, accesses.through_scratch: 2}
_CONTROL = {loop: 4, branch: 2.5, matmul_loop: 1.5, attention_loop: 0.3}


def fill(g, count):
    for _ in range(count):
        depth = g.frame.indent - 1
        weights = _PLAIN | {write_var: 8 if depth and g.visible("vars") else 1, jump: 2 if g.loops else 0.3}
        if len(g.parameters) < 14:
            weights |= _OF_ARRAYS | {
                make: weight / 2**depth * (depth < 3) for make, weight in _CONTROL.items()
            }
        g.weighted(weights)(g)


def nested(g, make):
    """In a loop or a branch, as a kernel that takes several tiles of its result in turn has it."""
    with _loop(g, Counter(g.pick([2, 3]))) if g.chance(0.7) else _block(g, f"if {values.condition(g)}"):
        make(g)
