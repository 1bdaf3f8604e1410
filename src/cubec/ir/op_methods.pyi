# Written by scripts/generate_stub.py. Change the declarations, and run it again.

from collections.abc import Sequence
from typing import overload

from cubec.ir.core import Op, Operand, Subscripted, Value
from cubec.types import Type

METHODS: dict[str, type[Op]]

class OpMethods:
    def const(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Gives a literal a name and a type."""
    def add(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The sum."""
    def sub(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The difference."""
    def mul(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The product."""
    def div(
        self,
        a: Operand,
        b: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        approx: bool = False,
    ) -> Value:
        """The quotient. Integer division truncates, x / 0 is 0, and MIN / -1 is MIN."""
    def rem(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The remainder, as C's `%` and `fmod`. It has the dividend's sign. For integers, x rem 0 is x."""
    def floor_div(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The quotient rounded down, as NumPy's `//`. For integers, x // 0 is 0."""
    def mod(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The remainder, as NumPy's `%`. It has the divisor's sign. For integers, x mod 0 is x."""
    def neg(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The negation. The negation of MIN is MIN."""
    def abs(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The absolute value. The absolute value of MIN is MIN."""
    def min(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The lesser operand. If one operand is NaN, the result is the other. -0 is less than +0."""
    def max(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The greater operand. If one operand is NaN, the result is the other. +0 is greater than -0."""
    def minimum(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Like `min`, but propagates NaN."""
    def maximum(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Like `max`, but propagates NaN."""
    def clamp(
        self,
        a: Operand,
        b: Operand,
        c: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """Limits a value to a range. `clamp x, low, high` is `minimum(maximum(x, low), high)`."""
    def fma(
        self,
        a: Operand,
        b: Operand,
        c: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """`a * b + c`, rounded once. No other op fuses."""
    def mul_hi(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The upper half of the double-width product."""
    def add_sat(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The saturating sum."""
    def sub_sat(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The saturating difference."""
    def copysign(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The first operand with the sign of the second."""
    def barrier_init(self, barrier: Subscripted, arrivals: Operand, /) -> None:
        """Starts phase 0 and sets the arrivals per phase. One unit must run it once, followed by a sync."""
    def barrier_arrive(
        self, barrier: Subscripted, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Arrives, and returns the phase's `barrier_token`."""
    def barrier_arrive_expect(
        self,
        barrier: Subscripted,
        bytes: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """A `barrier_arrive` that expects bytes. The phase also waits for `%bytes` bytes from `tma_load`s."""
    def barrier_arrive_at(self, barrier: Subscripted, cube: Operand, /) -> None:
        """Arrives at another cube's copy of the barrier. `%cube` is the `cube_pos_cluster` of that cube.

        The other cube must still be running. The arrival signals that this unit has finished reading. It
        does not order this unit's writes to buffers.
        """
    def barrier_wait(self, barrier: Subscripted, token: Operand, /) -> None:
        """Waits for the token's phase to end. The token must be from the current or the previous phase."""
    def barrier_wait_parity(self, barrier: Subscripted, phase: Operand, /) -> None:
        """Waits while the current phase has the parity of `%phase`.

        This waits for phase `%phase` to end, provided that the barrier is in that phase or the next.
        """
    def alloc(
        self,
        initial: Operand | Sequence[Operand] = ...,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """Creates a `var`, a `matrix`, or a local, shared or constant array.

        A `var` takes its initial value, and a `constant` takes a list with one literal per item or one
        per lane. A `var`, `local` or `matrix` is new each time the op runs, and a `matrix` starts as
        zeros. There is one `shared` array for each cube and call site.
        """
    def load(
        self,
        place: Value | Subscripted,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Reads an item. Write `load %var`, `load %b[%i]` or `load %t[%i, %j]`. Out of bounds, it gives 0."""
    def store(
        self, place: Value | Subscripted, value: Operand, /, *, padded: bool = False, inbounds: bool = False
    ) -> None:
        """`store %b[%i], %v` writes an item. A store that is out of bounds is dropped."""
    def len(self, memory: Value, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of items in a buffer, an array or a slice."""
    def shape(
        self, tensor: Value, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`shape %t, axis` is a tensor's extent on an axis. The axis must be a literal."""
    def stride(
        self, tensor: Value, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`stride %t, axis` is a tensor's stride on an axis, in items. The axis must be a literal."""
    def slice(
        self,
        memory: Value,
        start: Value | int,
        stop: Value | int,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """`slice %b, start, stop` is a range of items. It excludes stop. Both ends are clamped to `%b`."""
    def view(self, memory: Value, axis: int = ..., /, *, type: Type | str, name: str | None = None) -> Value:
        """Reinterprets memory as items of another type.

        Write `%w: slice<u32, global> = view %b`. The view holds as many whole items as fit. If the old or
        the new item is atomic, both must be scalars of one size.

        `view %t, axis` gives a tensor of the same rank, whose items may be larger. A larger one is made
        of neighbours along that axis, whose stride must be 1, and must be aligned to its size.
        """
    def tile_load(
        self, place: Subscripted, fill: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`%t: tile<64, 32, f16> = tile_load %x[%i, %j], fill` reads the tile that starts at `%x[%i,
        %j]`.

        The subscripts are integers of any type, and may be negative. The tile lies along the array's last
        axes. An element past an edge is `fill`, in every mode.
        """
    def tile_store(self, place: Subscripted, tile: Value, /) -> None:
        """`tile_store %x[%i, %j], %t` is the inverse of `tile_load`. An element past an edge is dropped."""
    def tile_atomic_add(self, place: Subscripted, tile: Value, /) -> None:
        """A `tile_store` that adds each element atomically. The array's items may be atomic or plain."""
    def tile_gather(
        self, place: Subscripted, fill: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`tile_gather %x[%rows, %columns], fill` reads one item for each element of its subscripts.

        They are integer tiles of one shape, or scalars. An item that is out of bounds is `fill`. The
        array may also be a `constant`.
        """
    def tile_scatter(self, place: Subscripted, tile: Value, /) -> None:
        """The inverse of `tile_gather`. If several elements go to one item, any one of them stays."""
    def tile_scatter_add(self, place: Subscripted, tile: Value, /) -> None:
        """A `tile_scatter` that adds each element atomically."""
    def tile_arange(self, *, type: Type | str, name: str | None = None) -> Value:
        """`%t: tile<64, i32> = tile_arange` holds 0, 1, 2 and so on."""
    def tile_broadcast(self, a: Operand, /, *, type: Type | str, name: str | None = None) -> Value:
        """Repeats a scalar or a tile to the shape of its result, by NumPy's rule."""
    def tile_reshape(self, tile: Value, /, *, type: Type | str, name: str | None = None) -> Value:
        """The same elements, in row-major order, in the shape of its result."""
    def tile_transpose(
        self, tile: Value, /, *axes: int, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`tile_transpose %t, 1, 0` has the axes of `%t` in that order."""
    def tile_sum(
        self, tile: Value, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`tile_sum %t, axis` adds along an axis."""
    def tile_prod(
        self, tile: Value, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Multiplies along an axis."""
    def tile_minimum(
        self, tile: Value, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The `minimum` along an axis, which is NaN if any element is."""
    def tile_maximum(
        self, tile: Value, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The `maximum` along an axis, which is NaN if any element is."""
    def tile_cumsum(
        self, tile: Value, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`tile_cumsum %t, axis` gives the sum of each element and those before it on that axis."""
    def tile_matmul(
        self, a: Value, b: Value, c: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`tile_matmul %a, %b, %c` is the matrix product of `%a` and `%b`, plus `%c`.

        `%a` and `%b` have one element type, or are both bytes of one kind. `%c` and the result are `f64`
        for `f64`, `f32` for other floats and `i32` for integers. The sum has the target's order and
        precision.
        """
    def pipeline_new(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Creates a `pipeline`. A pipeline is one unit's queue of groups of `copy_async`s."""
    def copy_async(self, pipeline: Operand, target: Subscripted, source: Subscripted, /) -> None:
        """Starts to copy an item from a buffer to shared memory.

        The item has 4, 8 or 16 bytes. If the source is out of bounds, the copy writes 0.
        """
    def pipeline_commit(self, pipeline: Operand, /) -> None:
        """Groups the copies started since the last commit. The group may be empty."""
    def pipeline_wait(self, pipeline: Operand, n: int, /) -> None:
        """Waits for all but the last n groups. Other units see the copied items after a sync."""
    def pipeline_arrive(self, pipeline: Operand, barrier: Subscripted, /) -> None:
        """Arrives at the barrier once the unit's started copies finish. The unit itself does not wait."""
    def tensor_map_of(self, array: Value, /, *axes: int, type: Type | str, name: str | None = None) -> Value:
        """`tensor_map_of %t, 1, 0` describes a tensor or buffer parameter, with its axes in that order.

        The launch makes the map, so the array must be one that a `tensor_map` parameter of this type
        would take.
        """
    def tma_load(self, tile: Subscripted, map: Subscripted, barrier: Subscripted, /) -> None:
        """Starts to copy a tile from a tensor map. The subscripts are the `i32` coordinates of the tile's
        start.

        One unit runs the op. Elements outside the array read as 0. When the copy finishes, the bytes of
        the whole tile count toward the barrier's phase.
        """
    def tma_multicast(
        self, tile: Subscripted, map: Subscripted, barrier: Subscripted, cubes: Operand, /
    ) -> None:
        """A `tma_load` to several cubes of the cluster.

        Each cube whose bit is set in `%cubes` receives the copy at its own `%tile` and `%barrier`.
        """
    def tma_store(self, map: Subscripted, tile: Subscripted, /) -> None:
        """Starts to copy a tile to a tensor map. Elements outside are dropped. No coordinate may be
        negative.
        """
    def tma_commit(self) -> None:
        """Groups the unit's `tma_store`s since the last commit."""
    def tma_wait(self, n: int, /) -> None:
        """Waits until all but the last n groups have read their tiles.

        A unit must wait for its stores before it ends. The stored data is visible to the next launch.
        """
    def fence_async(self) -> None:
        """Makes shared memory writes visible to `tma_` copies and `wgmma`s.

        It covers the unit's stores and the `copy_async`s that it has waited for, but not buffers. A sync
        must come between the fence and the copy or `wgmma`.
        """
    def atomic_load(
        self,
        place: Value | Subscripted,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Reads an item."""
    def atomic_store(
        self, place: Value | Subscripted, value: Operand, /, *, padded: bool = False, inbounds: bool = False
    ) -> None:
        """Writes an item."""
    def atomic_swap(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Replaces an item."""
    def atomic_cas(
        self,
        place: Value | Subscripted,
        expected: Operand,
        new: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Compares and swaps an item.

        `atomic_cas %b[%i], expected, new` stores `new` if the item has the bits of `expected`. It never
        fails spuriously.
        """
    def atomic_add(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Adds to an item. On floats, it may flush subnormals."""
    def atomic_sub(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Subtracts from an item. On floats, it may flush subnormals."""
    def atomic_min(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Stores the `min` of the item and the value."""
    def atomic_max(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Stores the `max` of the item and the value."""
    def atomic_and(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Stores the `and` of the item and the value."""
    def atomic_or(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Stores the `or` of the item and the value."""
    def atomic_xor(
        self,
        place: Value | Subscripted,
        value: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
    ) -> Value:
        """Stores the `xor` of the item and the value."""
    def fence(self) -> None:
        """A sequentially consistent fence across the device."""
    def break_(self) -> None:
        """Leaves the innermost loop."""
    def continue_(self) -> None:
        """Starts the next iteration of the innermost loop."""
    def return_(self, *results: Operand) -> None:
        """Leaves the kernel, or returns a func's results."""
    def cast(self, a: Value | bool, /, *, type: Type | str, name: str | None = None) -> Value:
        """Converts each lane by value. A packed value counts as its elements.

        An integer wraps. A float converted to an integer is truncated and saturates, and NaN gives 0.
        Narrowing to a float rounds once. A cast to `bool` tests for not zero, and a cast from `bool`
        gives 0 or 1.
        """
    def bitcast(self, a: Value, /, *, type: Type | str, name: str | None = None) -> Value:
        """Reinterprets the bits as another type of the same size. Lane 0 holds the lowest bits."""
    def to_index(
        self, a: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Converts an integer to a subscript without wrapping.

        A negative or too large integer gives the largest `index`, which is out of bounds in every
        container. A fault reports the original integer.
        """
    def print(self, text: str, /, *values: Value | bool) -> None:
        """Writes a line for each unit. Write `print "i = {}", %i`. `{{` and `}}` stand for braces."""
    def assert_(self, condition: Value | bool, message: str = ..., /) -> None:
        """`assert %ok, "message"` raises `KernelFault` on failure. It runs in every mode. The unit
        continues.
        """
    def check_bounds(
        self,
        index: Value | int,
        length: Value | int,
        what: str,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """`check_bounds %i, %n, "axis 1 of %tile"` gives whether the subscript `%i` is below the length
        `%n`.

        It is for the arrays that a frontend makes itself, and follows the mode as an access does:
        `validate` reports a subscript that is out of bounds, and `unchecked` assumes that there is none.
        """
    def sqrt(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None, approx: bool = False
    ) -> Value:
        """The square root, rounded correctly."""
    def recip(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None, approx: bool = False
    ) -> Value:
        """1 / x, rounded correctly."""
    def floor(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Rounds toward minus infinity."""
    def ceil(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Rounds toward plus infinity."""
    def trunc(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Rounds toward zero."""
    def round(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Rounds to the nearest integer, ties to even."""
    def is_nan(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Whether x is a NaN."""
    def is_inf(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Whether x is plus or minus infinity."""
    def rsqrt(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None, approx: bool = False
    ) -> Value:
        """1 / sqrt(x)."""
    def exp(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """e to the power x."""
    def exp2(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None, approx: bool = False
    ) -> Value:
        """2 to the power x."""
    def expm1(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """exp(x) - 1, accurate near 0."""
    def log(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The natural logarithm."""
    def log2(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None, approx: bool = False
    ) -> Value:
        """The logarithm to base 2."""
    def log1p(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """log(1 + x), accurate near 0."""
    def pow(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """x to the power y."""
    def powi(
        self, a: Operand, b: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """x to the power n, an `i32`."""
    def hypot(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """sqrt(x * x + y * y), without intermediate overflow."""
    def erf(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The error function."""
    def sin(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None, approx: bool = False
    ) -> Value:
        """The sine of x radians."""
    def cos(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None, approx: bool = False
    ) -> Value:
        """The cosine of x radians."""
    def tan(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The tangent of x radians."""
    def asin(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The inverse sine."""
    def acos(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The inverse cosine."""
    def atan(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The inverse tangent."""
    def atan2(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`atan2 y, x` is the angle of the point (x, y)."""
    def sinh(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The hyperbolic sine."""
    def cosh(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The hyperbolic cosine."""
    def tanh(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The hyperbolic tangent."""
    def asinh(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The inverse hyperbolic sine."""
    def acosh(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The inverse hyperbolic cosine."""
    def atanh(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The inverse hyperbolic tangent."""
    @overload
    def inline_ptx(
        self, text: str, /, *operands: Value | bool, type: Type | str, name: str | None = None
    ) -> Value:
        """Inserts PTX text unchanged. Write `%r: u32 = inline_ptx "add.u32 $0, $1, $2;", %a, %b`.

        `$0`, `$1`… name the result, if there is one, and then the operands. `$$` is a dollar sign. All
        must be scalars. A `bool` is a predicate, and an 8-bit type takes a 16-bit register. The text may
        touch any memory and work across the plane. The result is not uniform. Only the CUDA driver checks
        the text.
        """
    @overload
    def inline_ptx(self, text: str, /, *operands: Value | bool, type: None = None) -> None:
        """Inserts PTX text unchanged. Write `%r: u32 = inline_ptx "add.u32 $0, $1, $2;", %a, %b`.

        `$0`, `$1`… name the result, if there is one, and then the operands. `$$` is a dollar sign. All
        must be scalars. A `bool` is a predicate, and an 8-bit type takes a 16-bit register. The text may
        touch any memory and work across the plane. The result is not uniform. Only the CUDA driver checks
        the text.
        """
    def eq(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Equal, and false for a NaN. -0 equals +0."""
    def ne(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Not equal, and true for a NaN."""
    def lt(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Less than, and false for a NaN. `false` is less than `true`."""
    def le(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Less than or equal, and false for a NaN."""
    def gt(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Greater than, and false for a NaN."""
    def ge(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Greater than or equal, and false for a NaN."""
    def select(
        self,
        a: Value | bool,
        b: Operand,
        c: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """`select c, a, b` is a if c is true, else b. A scalar c may choose between whole vectors."""
    def and_(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Bitwise or logical and. Both operands are always computed."""
    def or_(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Bitwise or logical or. Both operands are always computed."""
    def xor(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Bitwise or logical exclusive or."""
    def not_(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Bitwise or logical not."""
    def shl(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Shifts left by the count modulo the width."""
    def shr(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Shifts right by the count modulo the width. The shift is arithmetic for a signed type."""
    def reverse_bits(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The bits in the opposite order."""
    def count_ones(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of bits that are set."""
    def leading_zeros(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The number of zeros above the highest set bit. For 0, the result is the width."""
    def trailing_zeros(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The number of zeros below the lowest set bit. For 0, the result is the width."""
    def find_first_set(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The position of the lowest set bit. Positions count from 1, and 0 gives 0."""
    def matrix_fill(self, matrix: Operand, value: Operand, /) -> None:
        """Sets every element."""
    def matrix_load(
        self,
        matrix: Value,
        place: Subscripted,
        /,
        *steps: Value | int,
        padded: bool = False,
        inbounds: bool = False,
    ) -> None:
        """Loads a matrix. Element (r, c) is a `load` of `%memory[%i + r * %row_step + c * %column_step]`.

        The form `matrix_load %matrix, %tensor[…, %row, %column]` takes no steps and uses the last two
        axes.
        """
    def matrix_store(
        self,
        matrix: Value,
        place: Subscripted,
        /,
        *steps: Value | int,
        padded: bool = False,
        inbounds: bool = False,
    ) -> None:
        """Stores an `acc` matrix. It addresses memory like `matrix_load`. Other units see it after a sync."""
    def matrix_mma(self, d: Operand, a: Operand, b: Operand, c: Operand, /) -> None:
        """`%d = %a * %b + %c`. `%d` may be `%c`. The order and rounding of the sums depend on the target."""
    def matrix_cast(self, target: Operand, source: Operand, /) -> None:
        """Converts an `acc` matrix. The target is another `acc` matrix, or an `a` matrix of 16-bit
        elements.
        """
    def mma(
        self,
        a: Operand,
        b: Operand,
        c: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """`%a * %b + %c`. `%a` is 16 by k and `%b` is k by 8. Each operand is this unit's fragment."""
    def mma_scaled(
        self,
        a: Operand,
        b: Operand,
        c: Operand,
        a_scales: Operand,
        b_scales: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """A block-scaled `mma`. Each row of a and column of b is split into one block per scale.

        Lane 4r supplies the scales of row r, lane 4r + 1 of row r + 8, and lane 4c of column c.
        """
    def ldmatrix(
        self, rows: Subscripted, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Loads fragments in the layout that `mma` takes. It reads 1, 2 or 4 blocks of 8 rows of 16
        bytes.

        Lane 8b + r supplies the start of row r of block b. Lane 4r + c gets 32-bit word c of each block's
        row r.
        """
    def ldmatrix_transposed(
        self, rows: Subscripted, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """An `ldmatrix` that transposes each block. The elements must be 16 bits wide."""
    def stmatrix(self, rows: Subscripted, value: Operand, /) -> None:
        """The inverse of `ldmatrix`."""
    def stmatrix_transposed(self, rows: Subscripted, value: Operand, /) -> None:
        """The inverse of `ldmatrix_transposed`."""
    def plane_sum(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The sum over the plane. It adds lane xor 1, then xor 2, 4 and so on, and skips absent lanes."""
    def plane_prod(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The product over the plane, in the order of `plane_sum`."""
    def plane_min(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The `min` over the plane."""
    def plane_max(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The `max` over the plane."""
    def plane_all(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Whether the operand is true in every active unit."""
    def plane_any(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Whether the operand is true in some active unit."""
    def plane_elect(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """True only in the lowest active unit."""
    def plane_uniform(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Marks its operand as uniform in the plane. The value must be equal in all active units."""
    def plane_ballot(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """A mask of the active lanes whose operand is true. Bit i stands for lane i."""
    def plane_broadcast(
        self, a: Operand, b: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`plane_broadcast x, i` is the x of lane i. If that lane is absent, a unit gets its own x."""
    def plane_shuffle(
        self, a: Operand, b: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`plane_shuffle x, i` is the x of lane i, for a per-unit i. An absent lane gives the unit its
        own x.
        """
    def plane_shuffle_xor(
        self, a: Operand, b: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """A shuffle from the unit's own lane xor i."""
    def plane_shuffle_up(
        self, a: Operand, b: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """A shuffle from the unit's own lane minus i."""
    def plane_shuffle_down(
        self, a: Operand, b: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """A shuffle from the unit's own lane plus i."""
    def plane_inclusive_sum(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The prefix sum, including this lane. It adds from 1 lane below, then from 2, 4 and so on.

        An absent lane contributes no value, but still passes on the sum of the lanes below it.
        """
    def plane_exclusive_sum(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The prefix sum, excluding this lane.

        The result is the inclusive sum of the lane below, even if that lane is absent. The lowest active
        unit gets 0.
        """
    def plane_inclusive_prod(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The prefix product, including this lane. It has the order of `plane_inclusive_sum`."""
    def plane_exclusive_prod(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """The prefix product, excluding this lane. It works like `plane_exclusive_sum`, but starts from 1."""
    def sync_cube(self) -> None:
        """A barrier for the cube. It waits for every unit that has not returned.

        It orders shared and buffer memory. Using it under divergent control flow is a compile error.
        """
    def sync_cluster(self) -> None:
        """A `sync_cube` for all the cubes of a cluster. Every cube of the cluster must reach it."""
    def sync_plane(self) -> None:
        """A barrier for the active units of the plane. It orders memory among those units."""
    def assume_uniform(
        self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """Marks its operand as uniform. The value must be equal in all of a cube's units that get here."""
    def unit_pos(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in its cube."""
    def unit_pos_x(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in its cube."""
    def unit_pos_y(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in its cube."""
    def unit_pos_z(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in its cube."""
    def cube_pos(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The cube's position in the launch."""
    def cube_pos_x(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The cube's position in the launch."""
    def cube_pos_y(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The cube's position in the launch."""
    def cube_pos_z(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The cube's position in the launch."""
    def cube_pos_cluster(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The cube's flat position in its cluster. It is 0 in a kernel with no `cluster_dim`."""
    def cube_dim(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of units in a cube."""
    def cube_dim_x(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of units in a cube."""
    def cube_dim_y(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of units in a cube."""
    def cube_dim_z(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of units in a cube."""
    def cube_count(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of cubes in the launch."""
    def cube_count_x(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of cubes in the launch."""
    def cube_count_y(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of cubes in the launch."""
    def cube_count_z(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of cubes in the launch."""
    def absolute_pos(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""
    def absolute_pos_x(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""
    def absolute_pos_y(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""
    def absolute_pos_z(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""
    def plane_dim(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The number of units in a full plane."""
    def plane_pos(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The plane's position in its cube: `unit_pos / plane_dim`."""
    def unit_pos_plane(self, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The unit's lane in its plane: `unit_pos % plane_dim`."""
    def requested_cubes(
        self, axis: int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`requested_cubes axis` is the cube count that the launch of a `persistent` kernel was asked for."""
    def vec(self, *lanes: Operand, type: Type | str | None = None, name: str | None = None) -> Value:
        """A vector of its operands."""
    def splat(self, a: Operand, /, *, type: Type | str, name: str | None = None) -> Value:
        """A vector with its operand in every lane."""
    def extract(
        self, a: Operand, b: Value | int, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`extract v, i` is lane i of v. The result is 0 if v has no such lane."""
    def insert(
        self,
        a: Operand,
        b: Value | int,
        c: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """`insert v, i, x` replaces lane i of v with x. The result is v if v has no such lane."""
    def reduce_add(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The sum of the lanes. Neighbours are added first: (v0 + v1) + (v2 + v3)."""
    def reduce_min(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The `min` of the lanes."""
    def reduce_max(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """The `max` of the lanes."""
    def dot(
        self, a: Operand, b: Operand, /, *, type: Type | str | None = None, name: str | None = None
    ) -> Value:
        """`mul`, then `reduce_add`."""
    def magnitude(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """`sqrt(dot(v, v))`."""
    def normalize(self, a: Operand, /, *, type: Type | str | None = None, name: str | None = None) -> Value:
        """Each lane divided by `magnitude v`."""
    def wgmma_tile(
        self,
        memory: Subscripted,
        panel: Operand,
        /,
        *,
        type: Type | str | None = None,
        name: str | None = None,
    ) -> Value:
        """Describes an operand of `wgmma` in shared memory. The result is a `tile<T, row>`.

        Rows have `row` items and are swizzled as a tensor map swizzles them. Let j be a row of a or a
        column of b. Element (j, k) is item `%i + j * row + k`. In a `transposed` tile it is item `%i + j
        / row * %panel + k * row + j % row`. The tile must start in a row whose number is a multiple of 8.
        """
    def wgmma(self, acc: Operand, a: Operand, b: Operand, add: Operand, /) -> None:
        """Starts an asynchronous matmul. It computes `%acc = %a * %b`, plus the old `%acc` if `%add` is
        true.

        `%a` is 64 by k and `%b` is k by n, where k spans 32 bytes. `%b` is a tile, and `%a` is a tile or
        a 16-byte vector. `%acc` is a `local` array of n / 2 items. Plane p holds rows 16p to 16p + 15, in
        the layout of `mma`. No other kind of op may touch `%acc` until a `wgmma_wait` has seen the matmul
        finish. The tiles and `%add` must be the same in the whole warpgroup.
        """
    def wgmma_fence(self) -> None:
        """Orders register accesses before a `wgmma`.

        It must come before the first `wgmma`, and between any other op on `%acc` or `%a` and the next
        `wgmma`.
        """
    def wgmma_commit(self) -> None:
        """Groups the `wgmma`s started since the last commit."""
    def wgmma_wait(self, n: int, /) -> None:
        """Waits for all but the last n groups. The finished groups' tiles and `%acc` may be used again."""
    def registers_lower(self, n: int, /) -> None:
        """Lowers each unit's register count to n. The freed registers go back to the cube."""
    def registers_raise(self, n: int, /) -> None:
        """Raises each unit's register count to n. It waits until other warpgroups have freed enough."""
    def sync_warpgroups(self, n: int, /) -> None:
        """A `sync_cube` for the first n warpgroups of the cube alone.

        Every unit of those must reach one, with the same n. No other unit may.
        """
