"""Statements that compute. Most come straight from the ops' declarations, so a new op is tested unasked."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.ir.ops.generic import Generic, Slot
from cubec.target.device import TypeUsage
from cubec.target.registry import target_of
from tests.fuzz.draft import Val
from tests.fuzz.operands import condition, fresh, index, named, value, without_nan

_GENERIC = [op for op in OPS.values() if issubclass(op, Generic)]
_PLANE = [op for op in _GENERIC if issubclass(op, ops.PlaneOp)]
_ROUTINES = (ops.MathOp, ops.Rem, ops.Mod, ops.FloorDiv)
_MOST_ROUTINE_LANES = 4
_ROUTINE_SIZE = 10
"""What a routine counts for against a kernel's size. Each is hundreds of ops to compile."""


def arithmetic(g):
    _apply(g, [op for op in _GENERIC if op not in _PLANE], routines=False)


def math_function(g):
    _apply(g, [op for op in _GENERIC if issubclass(op, _ROUTINES)], routines=True)


def plane(g):
    if g.chance(0.08):
        g.define(t.BOOL, "plane_elect", uniform=False)
    elif g.chance(0.04):
        g.emit("sync_plane")
    else:
        _apply(g, _PLANE, routines=False)


def _is_routine(op, ty):
    return issubclass(op, _ROUTINES) and t.element_of(ty).is_float


def _suits(g, op, ty, routines):
    if not (op.accepts.holds(ty) and g.allows(ty, op.usage)) or _is_routine(op, ty) != routines:
        return False
    if routines:
        return t.lanes_of(ty) <= _MOST_ROUTINE_LANES
    in_any_order = getattr(op, "combine", None) in (ops.Add, ops.Mul) and t.element_of(ty).is_float
    return not (in_any_order and target_of(g.properties.arch).name == "metal")


def _apply(g, candidates, routines):
    waiting = [each.ty for each in g.scope.values if not each.used and each.ty is not t.INDEX]
    ty = g.pick(waiting if waiting and g.chance(0.5) else g.types)
    if routines:
        ty = g.pick([each for each in g.types if _suits(g, ops.Exp, each, routines)] or [t.F32])
    suitable = [op for op in candidates if _suits(g, op, ty, routines)]
    if not suitable:
        return
    op = g.pick(suitable)
    promises = op in (ops.AssumeUniform, ops.PlaneUniform)
    uniform = promises or g.chance(0.1)
    operands = [_operand(g, op, slot, ty, uniform) for slot in op.takes]
    if len(operands) > 1 and operands[0] is operands[1] and g.chance(0.8):
        operands[1] = fresh(g, ty, uniform) if g.chance(0.6) else g.literal(ty)
    if op is ops.Copysign:
        operands[1] = without_nan(g, operands[1])
    if op is ops.Select and g.chance(0.5):
        operands[0] = condition(g)
    text = f"{op.opcode} {', '.join(operand.typed for operand in operands)}"
    g.define(op.gives.given(ty), text, *operands, uniform=op not in _PLANE, needed=promises)
    g.size += _ROUTINE_SIZE * routines + 2 * (op in _PLANE)


def _operand(g, op, slot, ty, uniform):
    if slot is Slot.INDEX:
        return index(g, g.launch.plane_dim if op in _PLANE else t.lanes_of(ty), uniform or g.chance(0.4))
    return value(g, slot.given(ty), uniform, literals=1 if op is ops.Const else 0.15)


def _recent(g):
    found = [each for each in g.visible("values") if not each.used and each.ty is not t.INDEX]
    return g.pick(found[-4:]) if found and g.chance(0.6) else value(g, g.pick(g.types))


def _with_count(lanes, count, size_of):
    """The types made of one of these lanes that add up to `count`."""
    pairs = [(lane, *divmod(count, size_of(lane))) for lane in lanes]
    return [t.with_lanes(lane, n) for lane, n, rest in pairs if not rest and n in (1, *t.VECTOR_LANES)]


def _lanes(g):
    everything = [lane for lane in (*t.ELEMENTS.values(), t.E2M1X2) if g.allows(lane, TypeUsage.Conversion)]
    return everything if g.chance(0.3) else [t.lane_of(ty) for ty in g.types]


def cast(g):
    x = _recent(g)
    if targets := _with_count(_lanes(g), ops.element_count(x.ty), ops.element_count):
        g.op("cast", x, ty=g.pick(targets))


def bitcast(g):
    x = _recent(g)
    lanes = [lane for lane in _lanes(g) if lane is not t.BOOL]
    targets = _with_count(lanes, t.size_of(x.ty, g.bits), lambda lane: t.size_of(lane, g.bits))
    if targets and t.lane_of(x.ty) is not t.BOOL:
        g.op("bitcast", without_nan(g, x), ty=g.pick(targets))


def vector(g):
    if vectors := [ty for ty in g.types if isinstance(ty, t.Vector)]:
        ty = g.pick(vectors)
        few = [value(g, ty.element) for _ in range(3)]
        g.op("vec", *(g.pick(few) for _ in range(ty.lanes)), ty=ty)


def hidden_uniform(g):
    """A value that is uniform, though no analysis could show it."""
    x = named(g, t.INDEX)
    zero = g.op("and", x, g.op("not", x, needed=True), needed=True)
    same = g.op("add", zero, value(g, t.INDEX, uniform=True), needed=True)
    g.define(t.INDEX, f"assume_uniform {same}")


def new_var(g):
    uniform = g.converged and g.chance(0.3)
    first = value(g, g.pick(g.types), uniform, literals=0.4)
    var = Val(g.name("var"), first.ty, uniform)
    g.emit(f"{var}: var<{var.ty}> = alloc {first}")
    g.scope.vars.append(var)
    return var


def read_var(g, var=None):
    var = var or g.pick(g.visible("vars") or [new_var(g)])
    return g.define(var.ty, f"load {var}", var)


def write_var(g):
    var = g.pick([var for var in g.visible("vars") if g.converged or not var.uniform] or [new_var(g)])
    new = value(g, var.ty, var.uniform)
    if g.allows(var.ty, TypeUsage.Arithmetic) and g.chance(0.6):
        new = g.op(
            "xor" if t.lane_of(var.ty) is t.BOOL else g.pick(["add", "sub", "mul"]), read_var(g, var), new
        )
    g.emit(f"store {var}, {new}")


def report(g):
    if g.chance(0.15):
        # In bounds, since out of them it would be undefined in unchecked mode.
        position = g.op("and", named(g, t.INDEX), g.pick([1, 7, 255]))
        g.define(t.BOOL, f'check_bounds {position}, 256, "a {{row}}"', position)
    elif g.chance(0.5):
        holds = g.op("or", condition(g), g.op("ne", named(g, t.INDEX), 3, ty=t.BOOL))
        if g.chance(0.4):
            g.emit(f'assert {holds}, "a {{brace}}"')
        else:
            shown = [named(g, g.pick(t.INTEGERS)) for _ in range(g.rng.randint(0, 3))]
            parts = [holds, g.pick(['"validate"', '"assert"']), f'"wrong{" {}" * len(shown)}"', *shown]
            g.emit(f"fault_unless {', '.join(map(str, parts))}")
    elif len(g.frame.loops) < 2 and not g.frame.repeats and t.lanes_of((x := _recent(g)).ty) <= 4:
        g.emit(f'print "{g.name("")} {{}}", {x.typed}')
    g.size += 10
