"""`Expr`, a value that exists only when the kernel runs, and the conversions between its types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.ir.core import OPS, Literal, TypingError, Value
from cubec.ir.literals import typed_literal
from cubec.ir.ops.generic import Lanewise
from cubec.lang.limits import count_op
from cubec.lang.session import Misuse, NeedsTranslation, session
from cubec.lang.values.compounds import Compound, Overriding, overrider
from cubec.lang.values.promotion import (
    Number,
    beside_sentinel,
    common_shape,
    fits,
    is_narrow_float,
    is_sentinel,
    own_type,
    promote,
    width,
)
from cubec.lang.values.reflection import apparent_class, apparent_text, no_text

if TYPE_CHECKING:

    def _binary(a: Expr, b: Any, /) -> Expr: ...
    def _comparing(a: Expr, b: object, /) -> Any: ...


NOT_FOR_NUMPY = "NumPy cannot take a value that is known only when the kernel runs"
WHAT_TILES_TAKE = "write it with tile.where, reductions and the other operations that docs/tiles.md lists"
_NUMPY_INTEGERS = {
    np.dtype(f"{kind}{element.bits // 8}"): element
    for kind, elements in (("i", t.SIGNED), ("u", t.UNSIGNED))
    for element in elements.values()
}
WIDE_UNSIGNED = (t.U32, t.INDEX, t.U64)


def emit(opcode: str, *operands: Any, type: t.Type | str | None = None, **options: Any) -> Any:
    """One op of the IR, on operands that have the right types already."""
    raw = [operand.value if isinstance(operand, Expr) else operand for operand in operands]
    current = session()
    count_op(current)
    if current.is_tiled and issubclass(OPS[opcode], Lanewise):
        shape = common_shape(each.ty for each in raw if isinstance(each, Value))
        raw = [
            broadcast(Expr(each), shape).value if shape and isinstance(each, Value) else each for each in raw
        ]
    result = current.builder.op(opcode, *raw, type=type, **options)
    return None if result is None else Expr(result)


def compute(opcode: str, *operands: Any, type: t.Type | None = None) -> Expr:
    """`emit`, for an op that has a result."""
    result: Expr = emit(opcode, *operands, type=type)
    return result


def broadcast(value: Expr, shape: tuple[int, ...]) -> Expr:
    ty = t.Tile(t.element_of(value.ty), shape)
    if isinstance(known := value.value, Literal) and common_shape([value.ty, ty]) == shape:
        return Expr(Literal(ty, known.value))
    return value if value.ty == ty else compute("tile_broadcast", value, type=ty)


def literal(number: Number, ty: t.Type) -> Expr:
    """A number with a type. It is an operand, and takes no op."""
    try:
        return Expr(typed_literal(number, ty, session().index_bits))
    except TypingError as error:
        raise Misuse(error.message, error.remedy) from None


def as_number(given: object) -> Expr | Number:
    """A NumPy integer keeps its type. A Python number, or any float, waits for one."""
    if type(given) is Expr or type(given) is int or isinstance(given, Expr | bool):
        return given
    if isinstance(given, np.generic) and given.dtype in _NUMPY_INTEGERS:
        return literal(given.item(), _NUMPY_INTEGERS[given.dtype])
    if isinstance(given, np.bool_ | int):
        return bool(given) if isinstance(given, np.bool_) else int(given)
    if is_float_constant(given):
        return float(given)  # type: ignore[arg-type]
    if _has_no_axes(given):
        return as_number(given[()])  # type: ignore[index]
    if (compound := overrider([given])) is not None:
        return compound._as_value()  # type: ignore[no-any-return]
    has_items = hasattr(given, "__getitem__")
    remedy = "take an item of it, as in x[i]" if has_items else "only numbers exist at run time"
    if isinstance(given, np.ndarray) and session().is_tiled:
        remedy += ", or a tile of it, as in tile.gather(x, tile.arange(n))"
    raise Misuse(f"expected a number, not {describe(given)}", remedy)


def is_float_constant(given: object) -> bool:
    """The floats of `ml_dtypes` are no `np.floating`."""
    return isinstance(given, float) or (isinstance(given, np.generic) and "float" in given.dtype.name)


def _has_no_axes(given: object) -> bool:
    return type(given) is np.ndarray and given.ndim == 0 and given.dtype.kind in "biuf"


def is_number(given: object) -> bool:
    """Whether it is, or can become, one value of the IR."""
    if type(given) is Expr or type(given) is int:
        return True
    if isinstance(given, Overriding | np.complexfloating):
        return not isinstance(given, Compound | np.complexfloating)
    return (
        isinstance(given, Expr | int | np.number | np.bool_)
        or is_float_constant(given)
        or _has_no_axes(given)
    )


def is_tile(given: object) -> bool:
    return type(given) is Expr and isinstance(given.ty, t.Tile)


def describe(given: object) -> str:
    if hasattr(type(given), "_roots"):  # An array, whose class would tell a user nothing.
        return str(given)
    if isinstance(given, Overriding):
        return str(given.type)  # type: ignore[attr-defined]
    ty = getattr(given, "ty", None)
    if isinstance(ty, t.Type) or given is None:
        return str(ty)
    name = type(given).__name__
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


def common_type(*given: object) -> t.Type:
    numbers = [as_number(each) for each in given]
    typed = [each for each in numbers if isinstance(each, Expr)]
    unsigned = [lane for each in typed if (lane := t.lane_of(each.ty)) in WIDE_UNSIGNED]
    return promote(
        [each.type_beside(unsigned) for each in typed],
        [each for each in numbers if not isinstance(each, Expr)],
    )


def choose(opcode: str, *given: object, condition: Expr | None = None) -> Expr:
    """An op that gives one of its operands, as `min` and `select` do, and so must not round an integer."""
    if (compound := overrider(given)) is not None:
        return compound._apply(opcode, partial(choose, opcode), given, {})  # type: ignore[no-any-return]
    numbers = [as_number(each) for each in given]
    typed = [each for each in numbers if isinstance(each, Expr)]
    ty = common_type(*numbers)
    if condition is None:
        ty = counted(ty if len(typed) == len(numbers) else at_least_f32(ty))
    if condition is not None and not isinstance(ty, t.Vector) and isinstance(condition.ty, t.Vector):
        ty = t.like(condition.ty, t.element_of(ty))
    floats = [each for each in typed if t.element_of(each.ty).is_float]
    has_sentinel = all(each.is_sentinel for each in floats) and bool(floats or any(map(is_sentinel, numbers)))
    if has_sentinel:
        ty = beside_sentinel(ty, [each.ty for each in typed])
    result = compute(opcode, *[condition] * (condition is not None), *(convert(each, ty) for each in numbers))
    result.is_sentinel = has_sentinel
    return result


def convert(given: object, ty: t.Type) -> Expr:
    """By value, as `cast` does. A scalar fills a vector or a tile, and a tile stays one."""
    if type(given) is Expr and given.ty is ty:
        return given
    number, lane = as_number(given), t.lane_of(ty)
    if not isinstance(number, Expr):
        if isinstance(lane, t.Element) and fits(number, lane):
            is_count = isinstance(number, bool) and lane is not t.BOOL
            return literal(int(number) if is_count else number, ty)
        is_double = isinstance(number, float) and session().properties.supports_type(t.F64)
        number = literal(number, t.F64 if is_double else own_type(number))
    if number.ty == ty:
        return number
    if lane is t.U64 and t.U32 in number.joins and t.lane_of(number.ty) is t.I32:
        number = compute("cast", number, type=t.like(number.ty, t.U32))
    if isinstance(ty, t.Tile) or isinstance(number.ty, t.Tile):
        own = t.like(number.ty, t.element_of(ty))
        number = number if number.ty == own else compute("cast", number, type=own)
        return broadcast(number, ty.shape) if isinstance(ty, t.Tile) else number
    if isinstance(ty, t.Vector) and isinstance(number.ty, t.Element):
        return compute("splat", convert(number, ty.element), type=ty)
    return compute("cast", number, type=ty)


def assign(given: object, ty: t.Type) -> Expr:
    """As `convert`, for a store or a typed parameter, where a fraction must not be dropped unasked."""
    number = as_number(given)
    target = t.lane_of(ty)
    if isinstance(target, t.Element) and not target.is_float:
        if isinstance(number, float) or (isinstance(number, Expr) and t.lane_of(number.ty) in t.FLOATS):
            raise Misuse(f"a float cannot go into {ty} as it is", f"convert it, as in {target}(x)")
        if not isinstance(number, Expr) and not fits(number, target) and target is not t.BOOL:
            raise Misuse(f"{number} does not fit {target}", "use a wider type")
    if isinstance(number, Expr) and t.lanes_of(number.ty) not in (1, t.lanes_of(ty)):
        raise Misuse(f"{number.ty} cannot go into {ty}", "take one lane, as in v[0], or reduce it")
    return convert(number, ty)


def subscript(given: object) -> Expr:
    """A negative one, or one that is too large, is out of bounds everywhere."""
    number = as_number(given)
    ty = number.ty if isinstance(number, Expr) else own_type(number)
    if isinstance(ty, t.Tile):
        raise Misuse("a subscript is one integer, not a tile", "use tile.gather or tile.scatter")
    if not t.is_integer(ty):
        raise Misuse(f"a subscript is one integer, not {ty}", "convert it with int(x), or divide with //")
    if isinstance(number, Expr) and (ty.is_signed or width(ty) > width(t.INDEX)):
        return compute("to_index", number)
    return assign(number, t.INDEX)


def lane_number(given: object) -> Expr:
    """As `subscript`. There are so few lanes that a negative one of 32 bits can simply wrap."""
    number = as_number(given)
    return convert(number, t.INDEX) if isinstance(number, Expr) and number.ty is t.I32 else subscript(number)


def lane_in(vector: Any, lane: Any) -> Any:
    """The checked position of a lane, which stays a Python number if it is one."""
    count = len(vector)
    if not isinstance(lane, int | np.integer):
        position = lane_number(lane)
        validate(position < count, f"{describe(vector)} has no lane {{}}", lane)
        return position
    if not -count <= lane < count:
        raise Misuse(f"{describe(vector)} has no lane {lane}", f"its lanes are 0 to {count - 1}")
    return int(lane) % count


def validate(condition: Expr | bool, message: str, *values: Expr) -> None:
    """Where Python would raise. `message` has `{}` for each value."""
    if isinstance(condition, Expr) and isinstance(condition.ty, t.Vector):
        for lane, holds in enumerate(condition):
            validate(holds, message, *(value[lane % len(value)] for value in values))
    elif isinstance(condition, Expr) and isinstance(condition.ty, t.Tile):
        # The least of the values that fail stands for them all.
        shown = [select(condition, whole_tile("tile_maximum", each), each) for each in values]
        holds = whole_tile("tile_minimum", convert(condition, t.I32)) != 0
        validate(holds, message, *(whole_tile("tile_minimum", each) for each in shown))
    elif condition is not True:
        kind = "assert" if session().always_validates else "validate"
        emit("fault_unless", condition, kind, message, *values)


def whole_tile(opcode: str, value: Expr) -> Expr:
    """A reduction of all its axes. A scalar is its own."""
    if not isinstance(ty := value.ty, t.Tile):
        return value
    flat = compute("tile_reshape", value, type=t.Tile(ty.element, (ty.items,))) if ty.shape[1:] else value
    return compute(opcode, flat, 0)


def truth(given: object) -> Expr | bool:
    """Python's idea of true, lane by lane."""
    if isinstance(given, Overriding):
        return given._truth()  # type: ignore[no-any-return]
    if not isinstance(given, Expr):
        return bool(given)
    return convert(given, t.like(given.ty, t.BOOL))


def counted(ty: t.Type) -> t.Type:
    """A bool counts as 0 or 1."""
    return t.like(ty, t.I32) if t.lane_of(ty) is t.BOOL else ty


def widened(ty: t.Type) -> t.Type:
    """Bools, and integers of 8 and 16 bits, compute in 32."""
    lane = t.lane_of(ty)
    is_narrow = t.is_integer(lane) and width(lane) < 32
    return t.like(ty, t.I32) if is_narrow and session().widens else counted(ty)


def floating(ty: t.Type) -> t.Type:
    return ty if t.element_of(ty).is_float else t.like(ty, session().default_float)


def at_least_f32(ty: t.Type) -> t.Type:
    return t.like(ty, t.F32) if is_narrow_float(t.lane_of(ty)) else ty


def apply(opcode: str, *given: object, adjust: Callable[[t.Type], t.Type] = widened) -> Expr:
    """Arithmetic whose operands all have one type.

    A Python number makes a narrow float compute in `f32`, as it would if it were a loop's run-time value.
    """
    if not given:
        return compute(opcode)  # The Builder says how many it takes.
    numbers = [as_number(each) for each in given]
    ty = adjust(common_type(*numbers))
    if not all(isinstance(number, Expr | bool) for number in numbers):
        ty = at_least_f32(ty)
    return compute(opcode, *(convert(number, ty) for number in numbers))


def select(condition: object, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where the condition holds, else `otherwise`. Both are computed."""
    is_table = isinstance(condition, np.ndarray) and condition.size > 1
    test = truth(as_number(condition) if is_table else condition)
    if not isinstance(test, Expr | Overriding):
        return chosen if test else otherwise
    if (compound := overrider([test, chosen, otherwise])) is not None:
        return compound._apply("select", select, [test, chosen, otherwise], {})
    return choose("select", chosen, otherwise, condition=test)


class Expr:
    """A scalar or a vector in a kernel."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the operator to us.
    _atomic_item: Any = None
    """If it was read from atomic memory, the item, which the atomic functions take."""

    if TYPE_CHECKING:  # `operators.py` defines these, in terms of the conversions here.
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _binary
        __lshift__ = __rshift__ = __and__ = __or__ = __xor__ = _binary
        __rlshift__ = __rrshift__ = __rand__ = __ror__ = __rxor__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _comparing
        type: Any

    def __init__(self, value: Value) -> None:
        self.value = value
        self.joins: tuple[t.Element, ...] = ()
        """The unsigned types that it takes when it meets one, being signed but never negative.

        So `word | b << 24` is a `u32`, although the shift of a byte is an `i32`.
        """
        self.has_joined = False
        """Whether an operation has relied on `joins`."""
        self.ratio: tuple[Expr | int, Expr | int] | None = None
        """The integers that it is the quotient of, so that it can be rounded exactly."""
        self.is_sentinel = False
        """Whether it is a float only because it may be a constant such as `math.inf`."""

    def type_beside(self, unsigned: Sequence[t.Type]) -> t.Type:
        if not (unsigned and (t.U64 if t.U64 in unsigned else t.U32) in self.joins):
            return self.ty
        self.has_joined = True
        return t.like(self.ty, t.U8)

    @property
    def ty(self) -> t.Type:
        return self.value.ty

    __hash__ = None  # type: ignore[assignment]

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    @property
    def real(self) -> Expr:
        """As for Python's numbers, so that one func serves real and complex ones."""
        return self

    @property
    def imag(self) -> Expr:
        return convert(0, self.ty)

    def conjugate(self) -> Expr:
        return self

    def __matmul__(self, other: Any) -> Any:
        if not (isinstance(self.ty, t.Vector) and is_number(other)):
            return NotImplemented
        return apply("dot", self, other)

    def __divmod__(self, other: Any) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Expr, Expr]:
        return other // self, other % self

    def __pos__(self) -> Expr:
        return convert(self, widened(self.ty))

    def __neg__(self) -> Expr:
        result = 0 - self if t.lane_of(self.ty) is t.INDEX else apply("neg", self)
        if self.ratio and t.lane_of(ty := widened(common_type(*self.ratio))) is not t.U64:
            signed = ty if t.element_of(ty).is_signed else t.like(ty, t.I64)
            result.ratio = -convert(self.ratio[0], signed), self.ratio[1]
        return result

    def __abs__(self) -> Expr:
        result = apply("abs", self, adjust=widened if t.element_of(self.ty).is_signed else counted)
        if self.ratio:
            result.ratio = self.ratio[0].__abs__(), self.ratio[1].__abs__()
        return result

    def __invert__(self) -> Expr:
        if t.lane_of(self.ty) is t.BOOL and is_tile(self):
            return compute("not", self)  # As in NumPy.
        if t.lane_of(self.ty) is t.BOOL:
            raise Misuse("in Python, ~ of a bool is -1 or -2, which are both true", "write not")
        return -1 - self if t.lane_of(self.ty) is t.INDEX else apply("not", self)

    def __len__(self) -> int:
        return int(t.lanes_of(self.ty))

    def __iter__(self) -> Iterator[Expr]:
        return (self[lane] for lane in range(len(self)))

    def __getitem__(self, lane: Any) -> Expr:
        """A scalar is its own only lane, so that one kernel serves every width."""
        position = lane_in(self, lane)
        if isinstance(self.ty, t.Vector):
            return compute("extract", self, position)
        return convert(select(position == 0, self, 0), self.ty)

    def with_lane(self, lane: Any, new: object) -> Expr:
        """A copy in which one lane is replaced."""
        if is_tile(self):
            raise Misuse(
                "a tile is a value, whose elements cannot be assigned", "make a new one with tile.where"
            )
        position, item = lane_in(self, lane), assign(new, t.lane_of(self.ty))
        if isinstance(self.ty, t.Vector):
            return compute("insert", self, position, item)
        return convert(select(position == 0, item, self), self.ty)

    def __bool__(self) -> NoReturn:
        raise NeedsTranslation(
            "ordinary Python cannot branch on a value that is known only when the kernel runs",
            "mark the function @cubec.func, or use select(condition, a, b)",
        )

    def __index__(self) -> NoReturn:
        raise NeedsTranslation(
            "this needs a number at compile time, but the value is known only when the kernel runs",
            "make it a Comptime parameter, or keep the items in a local array",
        )

    def __float__(self) -> NoReturn:
        raise NeedsTranslation(
            "this function of Python's cannot take a value that is known only when the kernel runs",
            "mark its caller @cubec.func; docs/python.md lists the functions that work there",
        )

    __int__ = __float__

    def __array_function__(self, function: Any, types: object, args: Any, keywords: Any) -> Any:
        try:
            return function._implementation(*args, **keywords)
        except Misuse as error:
            if not is_tile(self):
                raise
            # NumPy passes a tile's methods arguments that they lack, and a translated call does not.
            raise NeedsTranslation(error.message, error.remedy) from None

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        if is_tile(self):
            raise NeedsTranslation("this function of NumPy cannot take a tile", WHAT_TILES_TAKE)
        raise NeedsTranslation(
            NOT_FOR_NUMPY, "write f32(x), select(c, a, b), Vec[f32, 3](a, b, c) or local(f32, n)"
        )

    def __format__(self, spec: str) -> NoReturn:
        raise no_text()

    __repr__ = apparent_text
    __class__ = property(apparent_class)
