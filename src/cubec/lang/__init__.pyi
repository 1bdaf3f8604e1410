"""The types and ops are made from tables, which editors and type checkers cannot follow."""

from typing import Any, overload

from cubec.lang.blocks.activations import gelu as gelu
from cubec.lang.blocks.activations import gelu_tanh as gelu_tanh
from cubec.lang.blocks.activations import relu as relu
from cubec.lang.blocks.activations import sigmoid as sigmoid
from cubec.lang.blocks.activations import silu as silu
from cubec.lang.blocks.collectives import cube_exclusive_sum as cube_exclusive_sum
from cubec.lang.blocks.collectives import cube_inclusive_sum as cube_inclusive_sum
from cubec.lang.blocks.collectives import cube_max as cube_max
from cubec.lang.blocks.collectives import cube_min as cube_min
from cubec.lang.blocks.collectives import cube_reduce as cube_reduce
from cubec.lang.blocks.collectives import cube_scan as cube_scan
from cubec.lang.blocks.collectives import cube_sum as cube_sum
from cubec.lang.blocks.collectives import plane_maximum as plane_maximum
from cubec.lang.blocks.collectives import plane_minimum as plane_minimum
from cubec.lang.blocks.collectives import plane_reduce as plane_reduce
from cubec.lang.blocks.random import RandomState as RandomState
from cubec.lang.blocks.random import philox as philox
from cubec.lang.blocks.random import random_bits as random_bits
from cubec.lang.blocks.random import random_normal as random_normal
from cubec.lang.blocks.random import random_uniform as random_uniform
from cubec.lang.numerics.functions import cbrt as cbrt
from cubec.lang.numerics.functions import erfc as erfc
from cubec.lang.numerics.functions import frexp as frexp
from cubec.lang.numerics.functions import gamma as gamma
from cubec.lang.numerics.functions import ldexp as ldexp
from cubec.lang.numerics.functions import lerp as lerp
from cubec.lang.numerics.functions import lgamma as lgamma
from cubec.lang.numerics.functions import log10 as log10
from cubec.lang.numerics.functions import modf as modf
from cubec.lang.numerics.functions import nextafter as nextafter
from cubec.lang.numerics.functions import remainder as remainder
from cubec.lang.numerics.functions import sign as sign
from cubec.lang.numerics.functions import smoothstep as smoothstep
from cubec.lang.values.annotations import Comptime as Comptime
from cubec.lang.values.expr import select as select
from cubec.lang.values.intrinsics import bitcast as bitcast
from cubec.lang.values.intrinsics import device as device
from cubec.lang.values.intrinsics import inline_ptx as inline_ptx
from cubec.lang.values.intrinsics import rint as rint
from cubec.lang.values.intrinsics import unroll as unroll
from cubec.lang.values.matrices import ldmatrix as ldmatrix
from cubec.lang.values.matrices import matrix as matrix
from cubec.lang.values.matrices import mma_position as mma_position
from cubec.lang.values.matrices import stmatrix as stmatrix
from cubec.lang.values.matrices import wgmma_tile as wgmma_tile
from cubec.lang.values.memory import barriers as barriers
from cubec.lang.values.memory import constant as constant
from cubec.lang.values.memory import local as local
from cubec.lang.values.memory import shared as shared
from cubec.lang.values.vectors import cross as cross

# Each is both an annotation and a function, which only Any can be. mypy needs it declared so, whereas pyright
# takes only an undeclared variable as a type, and skips the first branch.
_any: Any
if False:
    Aligned: Any
    Atomic: Any
    Buffer: Any
    Contiguous: Any
    MutBuffer: Any
    MutTensor: Any
    MutTensorMap: Any
    NoAlias: Any
    Swizzled: Any
    Tensor: Any
    TensorMap: Any
    Vec: Any
    i8: Any
    i16: Any
    i32: Any
    i64: Any
    u8: Any
    u16: Any
    u32: Any
    u64: Any
    index: Any
    f16: Any
    bf16: Any
    f32: Any
    f64: Any
    complex64: Any
    complex128: Any
    flex32: Any
    tf32: Any
    e4m3: Any
    e5m2: Any
    e2m3: Any
    e3m2: Any
    e2m1: Any
    ue8m0: Any
    e2m1x2: Any
else:
    Aligned = Atomic = Buffer = Contiguous = MutBuffer = MutTensor = MutTensorMap = _any
    NoAlias = Swizzled = Tensor = TensorMap = Vec = i8 = i16 = _any
    i32 = i64 = u8 = u16 = u32 = u64 = index = _any
    f16 = bf16 = f32 = f64 = complex64 = complex128 = flex32 = _any
    tf32 = e4m3 = e5m2 = e2m3 = e3m2 = e2m1 = ue8m0 = _any
    e2m1x2 = _any

# scripts/generate_stub.py writes the rest, from the ops' declarations.

def unit_pos() -> Any:
    """The unit's position in its cube."""

def unit_pos_x() -> Any:
    """The unit's position in its cube."""

def unit_pos_y() -> Any:
    """The unit's position in its cube."""

def unit_pos_z() -> Any:
    """The unit's position in its cube."""

def cube_pos() -> Any:
    """The cube's position in the launch."""

def cube_pos_x() -> Any:
    """The cube's position in the launch."""

def cube_pos_y() -> Any:
    """The cube's position in the launch."""

def cube_pos_z() -> Any:
    """The cube's position in the launch."""

def cube_pos_cluster() -> Any:
    """The cube's flat position in its cluster. It is 0 in a kernel with no `cluster_dim`."""

def cube_dim() -> Any:
    """The number of units in a cube."""

def cube_dim_x() -> Any:
    """The number of units in a cube."""

def cube_dim_y() -> Any:
    """The number of units in a cube."""

def cube_dim_z() -> Any:
    """The number of units in a cube."""

def cube_count() -> Any:
    """The number of cubes in the launch."""

def cube_count_x() -> Any:
    """The number of cubes in the launch."""

def cube_count_y() -> Any:
    """The number of cubes in the launch."""

def cube_count_z() -> Any:
    """The number of cubes in the launch."""

def absolute_pos() -> Any:
    """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""

def absolute_pos_x() -> Any:
    """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""

def absolute_pos_y() -> Any:
    """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""

def absolute_pos_z() -> Any:
    """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""

def plane_dim() -> Any:
    """The number of units in a full plane."""

def plane_pos() -> Any:
    """The plane's position in its cube: `unit_pos / plane_dim`."""

def unit_pos_plane() -> Any:
    """The unit's lane in its plane: `unit_pos  plane_dim`."""

def plane_elect() -> Any:
    """True only in the lowest active unit."""

def sync_cube() -> None:
    """A barrier for the cube. It waits for every unit that has not returned."""

def sync_plane() -> None:
    """A barrier for the active units of the plane. It orders memory among those units."""

def sync_cluster() -> None:
    """A `sync_cube` for all the cubes of a cluster. Every cube of the cluster must reach it."""

def fence() -> None:
    """A sequentially consistent fence across the device."""

def div(a: Any, b: Any, *, approx: bool = False) -> Any:
    """The quotient. Integer division truncates, x / 0 is 0, and MIN / -1 is MIN."""

def rem(a: Any, b: Any) -> Any:
    """The remainder, as C's `` and `fmod`. It has the dividend's sign. For integers, x rem 0 is x."""

def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once. No other op fuses."""

def reduce_add(x: Any) -> Any:
    """The sum of the lanes. Neighbours are added first: (v0 + v1) + (v2 + v3)."""

def dot(a: Any, b: Any) -> Any:
    """`mul`, then `reduce_add`."""

def plane_sum(x: Any) -> Any:
    """The sum over the plane. It adds lane xor 1, then xor 2, 4 and so on, and skips absent lanes."""

def plane_prod(x: Any) -> Any:
    """The product over the plane, in the order of `plane_sum`."""

def plane_inclusive_sum(x: Any) -> Any:
    """The prefix sum, including this lane. It adds from 1 lane below, then from 2, 4 and so on."""

def plane_exclusive_sum(x: Any) -> Any:
    """The prefix sum, excluding this lane."""

def plane_inclusive_prod(x: Any) -> Any:
    """The prefix product, including this lane. It has the order of `plane_inclusive_sum`."""

def plane_exclusive_prod(x: Any) -> Any:
    """The prefix product, excluding this lane. It works like `plane_exclusive_sum`, but starts from 1."""

def mul_hi(a: Any, b: Any) -> Any:
    """The upper half of the double-width product."""

def add_sat(a: Any, b: Any) -> Any:
    """The saturating sum."""

def sub_sat(a: Any, b: Any) -> Any:
    """The saturating difference."""

def reverse_bits(x: Any) -> Any:
    """The bits in the opposite order."""

def count_ones(x: Any) -> Any:
    """The number of bits that are set."""

def leading_zeros(x: Any) -> Any:
    """The number of zeros above the highest set bit. For 0, the result is the width."""

def trailing_zeros(x: Any) -> Any:
    """The number of zeros below the lowest set bit. For 0, the result is the width."""

def find_first_set(x: Any) -> Any:
    """The position of the lowest set bit. Positions count from 1, and 0 gives 0."""

def reduce_min(x: Any) -> Any:
    """The `min` of the lanes."""

def reduce_max(x: Any) -> Any:
    """The `max` of the lanes."""

def plane_min(x: Any) -> Any:
    """The `min` over the plane."""

def plane_max(x: Any) -> Any:
    """The `max` over the plane."""

def minimum(a: Any, b: Any) -> Any:
    """Like `min`, but propagates NaN."""

def maximum(a: Any, b: Any) -> Any:
    """Like `max`, but propagates NaN."""

def floor(x: Any) -> Any:
    """Rounds toward minus infinity."""

def ceil(x: Any) -> Any:
    """Rounds toward plus infinity."""

def trunc(x: Any) -> Any:
    """Rounds toward zero."""

def sqrt(x: Any, *, approx: bool = False) -> Any:
    """The square root, rounded correctly."""

def rsqrt(x: Any, *, approx: bool = False) -> Any:
    """1 / sqrt(x)."""

def recip(x: Any, *, approx: bool = False) -> Any:
    """1 / x, rounded correctly."""

def exp(x: Any, *, approx: bool = False) -> Any:
    """e to the power x."""

def exp2(x: Any, *, approx: bool = False) -> Any:
    """2 to the power x."""

def expm1(x: Any) -> Any:
    """exp(x) - 1, accurate near 0."""

def log(x: Any, *, approx: bool = False) -> Any:
    """The natural logarithm."""

def log2(x: Any, *, approx: bool = False) -> Any:
    """The logarithm to base 2."""

def log1p(x: Any) -> Any:
    """log(1 + x), accurate near 0."""

def hypot(a: Any, b: Any) -> Any:
    """sqrt(x * x + y * y), without intermediate overflow."""

def erf(x: Any) -> Any:
    """The error function."""

def sin(x: Any, *, approx: bool = False) -> Any:
    """The sine of x radians."""

def cos(x: Any, *, approx: bool = False) -> Any:
    """The cosine of x radians."""

def tan(x: Any) -> Any:
    """The tangent of x radians."""

def asin(x: Any) -> Any:
    """The inverse sine."""

def acos(x: Any) -> Any:
    """The inverse cosine."""

def atan(x: Any) -> Any:
    """The inverse tangent."""

def sinh(x: Any) -> Any:
    """The hyperbolic sine."""

def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""

def tanh(x: Any, *, approx: bool = False) -> Any:
    """The hyperbolic tangent."""

def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""

def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""

def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""

def is_nan(x: Any) -> Any:
    """Whether x is a NaN."""

def is_inf(x: Any) -> Any:
    """Whether x is plus or minus infinity."""

def magnitude(x: Any) -> Any:
    """`sqrt(dot(v, v))`."""

def normalize(x: Any) -> Any:
    """Each lane divided by `magnitude v`."""

def atan2(y: Any, x: Any) -> Any:
    """`atan2 y, x` is the angle of the point (x, y)."""

def copysign(x: Any, sign: Any) -> Any:
    """The first operand with the sign of the second."""

def powi(x: Any, n: Any) -> Any:
    """x to the power n, an `i32`."""

def clamp(x: Any, low: Any, high: Any) -> Any:
    """Limits a value to a range. `clamp x, low, high` is `minimum(maximum(x, low), high)`."""

def assume_uniform(x: Any) -> Any:
    """Marks its operand as uniform. The value must be equal in all of a cube's units that get here."""

def plane_uniform(x: Any) -> Any:
    """Marks its operand as uniform in the plane. The value must be equal in all active units."""

def plane_all(condition: Any) -> Any:
    """Whether the operand is true in every active unit."""

def plane_any(condition: Any) -> Any:
    """Whether the operand is true in some active unit."""

def plane_ballot(condition: Any) -> Any:
    """A mask of the active lanes whose operand is true. Bit i stands for lane i."""

def plane_broadcast(x: Any, i: Any) -> Any:
    """`plane_broadcast x, i` is the x of lane i. If that lane is absent, a unit gets its own x."""

def plane_shuffle(x: Any, i: Any) -> Any:
    """`plane_shuffle x, i` is the x of lane i, for a per-unit i. An absent lane gives the unit its own x."""

def plane_shuffle_xor(x: Any, i: Any) -> Any:
    """A shuffle from the unit's own lane xor i."""

def plane_shuffle_up(x: Any, i: Any) -> Any:
    """A shuffle from the unit's own lane minus i."""

def plane_shuffle_down(x: Any, i: Any) -> Any:
    """A shuffle from the unit's own lane plus i."""

@overload
def atomic_load(item: Any) -> Any:
    """Reads an item."""

@overload
def atomic_load(array: Any, subscripts: Any, /) -> Any:
    """Reads an item."""

@overload
def atomic_store(item: Any, value: Any) -> None:
    """Writes an item."""

@overload
def atomic_store(array: Any, subscripts: Any, value: Any, /) -> None:
    """Writes an item."""

@overload
def atomic_swap(item: Any, value: Any) -> Any:
    """Replaces an item."""

@overload
def atomic_swap(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Replaces an item."""

@overload
def atomic_cas(item: Any, expected: Any, new: Any) -> Any:
    """Compares and swaps an item."""

@overload
def atomic_cas(array: Any, subscripts: Any, expected: Any, new: Any, /) -> Any:
    """Compares and swaps an item."""

@overload
def atomic_add(item: Any, value: Any) -> Any:
    """Adds to an item. On floats, it may flush subnormals."""

@overload
def atomic_add(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Adds to an item. On floats, it may flush subnormals."""

@overload
def atomic_sub(item: Any, value: Any) -> Any:
    """Subtracts from an item. On floats, it may flush subnormals."""

@overload
def atomic_sub(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Subtracts from an item. On floats, it may flush subnormals."""

@overload
def atomic_min(item: Any, value: Any) -> Any:
    """Stores the `min` of the item and the value."""

@overload
def atomic_min(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Stores the `min` of the item and the value."""

@overload
def atomic_max(item: Any, value: Any) -> Any:
    """Stores the `max` of the item and the value."""

@overload
def atomic_max(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Stores the `max` of the item and the value."""

@overload
def atomic_and(item: Any, value: Any) -> Any:
    """Stores the `and` of the item and the value."""

@overload
def atomic_and(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Stores the `and` of the item and the value."""

@overload
def atomic_or(item: Any, value: Any) -> Any:
    """Stores the `or` of the item and the value."""

@overload
def atomic_or(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Stores the `or` of the item and the value."""

@overload
def atomic_xor(item: Any, value: Any) -> Any:
    """Stores the `xor` of the item and the value."""

@overload
def atomic_xor(array: Any, subscripts: Any, value: Any, /) -> Any:
    """Stores the `xor` of the item and the value."""

def barrier_init(barrier: Any, arrivals: Any) -> None:
    """Starts phase 0 and sets the arrivals per phase. One unit must run it once, followed by a sync."""

def barrier_arrive(barrier: Any) -> Any:
    """Arrives, and returns the phase's `barrier_token`."""

def barrier_arrive_expect(barrier: Any, bytes: Any) -> Any:
    """A `barrier_arrive` that expects bytes. The phase also waits for `bytes` bytes from `tma_load`s."""

def barrier_arrive_at(barrier: Any, cube: Any) -> None:
    """Arrives at another cube's copy of the barrier. `cube` is the `cube_pos_cluster` of that cube."""

def barrier_wait(barrier: Any, token: Any) -> None:
    """Waits for the token's phase to end. The token must be from the current or the previous phase."""

def barrier_wait_parity(barrier: Any, phase: Any) -> None:
    """Waits while the current phase has the parity of `phase`."""

def pipeline_new() -> Any:
    """Creates a `pipeline`. A pipeline is one unit's queue of groups of `copy_async`s."""

def copy_async(pipeline: Any, target: Any, source: Any) -> None:
    """Starts to copy an item from a buffer to shared memory."""

def pipeline_commit(pipeline: Any) -> None:
    """Groups the copies started since the last commit. The group may be empty."""

def pipeline_wait(pipeline: Any, n: int) -> None:
    """Waits for all but the last n groups. Other units see the copied items after a sync."""

def pipeline_arrive(pipeline: Any, barrier: Any) -> None:
    """Arrives at the barrier once the unit's started copies finish. The unit itself does not wait."""

def tma_load(tile: Any, map: Any, barrier: Any) -> None:
    """Starts to copy a tile from a tensor map. The subscripts are the `i32` coordinates of the tile's
    start.
    """

def tma_multicast(tile: Any, map: Any, barrier: Any, cubes: Any) -> None:
    """A `tma_load` to several cubes of the cluster."""

def tma_store(map: Any, tile: Any) -> None:
    """Starts to copy a tile to a tensor map. Elements outside are dropped. No coordinate may be negative."""

def tma_commit() -> None:
    """Groups the unit's `tma_store`s since the last commit."""

def tma_wait(n: int) -> None:
    """Waits until all but the last n groups have read their tiles."""

def fence_async() -> None:
    """Makes shared memory writes visible to `tma_` copies and `wgmma`s."""

def matrix_fill(matrix: Any, value: Any) -> None:
    """Sets every element."""

def matrix_load(matrix: Any, memory: Any, row_step: Any = None, column_step: Any = None) -> None:
    """Loads a matrix. Element (r, c) is a `load` of `memory[i + r * row_step + c * column_step]`."""

def matrix_store(matrix: Any, memory: Any, row_step: Any = None, column_step: Any = None) -> None:
    """Stores an `acc` matrix. It addresses memory like `matrix_load`. Other units see it after a sync."""

def matrix_mma(d: Any, a: Any, b: Any, c: Any) -> None:
    """`d = a * b + c`. `d` may be `c`. The order and rounding of the sums depend on the target."""

def matrix_cast(target: Any, source: Any) -> None:
    """Converts an `acc` matrix. The target is another `acc` matrix, or an `a` matrix of 16-bit elements."""

def mma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`. `a` is 16 by k and `b` is k by 8. Each operand is this unit's fragment."""

def mma_scaled(a: Any, b: Any, c: Any, a_scales: Any, b_scales: Any) -> Any:
    """A block-scaled `mma`. Each row of a and column of b is split into one block per scale."""

def wgmma(acc: Any, a: Any, b: Any, add: Any) -> None:
    """Starts an asynchronous matmul. It computes `acc = a * b`, plus the old `acc` if `add` is true."""

def wgmma_fence() -> None:
    """Orders register accesses before a `wgmma`."""

def wgmma_commit() -> None:
    """Groups the `wgmma`s started since the last commit."""

def wgmma_wait(n: int) -> None:
    """Waits for all but the last n groups. The finished groups' tiles and `acc` may be used again."""

def registers_lower(n: int) -> None:
    """Lowers each unit's register count to n. The freed registers go back to the cube."""

def registers_raise(n: int) -> None:
    """Raises each unit's register count to n. It waits until other warpgroups have freed enough."""

def sync_warpgroups(n: int) -> None:
    """A `sync_cube` for the first n warpgroups of the cube alone."""
