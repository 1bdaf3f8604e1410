"""Plane ops over whole, partial and divergent planes, against the interpreter."""

import numpy as np
import pytest

from cubec import types as t
from cubec.runtime.dtypes import dtype_of
from tests.codegen.msl.running import assert_as_interpreted, filled
from tests.sampling import sampled

UNITS = 45
FOLDS = ["sum", "prod", "min", "max", "inclusive_sum", "exclusive_sum", "inclusive_prod", "exclusive_prod"]
SHUFFLES = ["shuffle", "shuffle_xor", "shuffle_up", "shuffle_down"]


def check(item, statements, x, attributes=""):
    """Runs the statements on all units, and then on each side of a branch."""

    def block(row):
        return "; ".join(
            f"%r{row}.{n} = {statement}; store %out[%i, {row}, {n}], %r{row}.{n}"
            for n, statement in enumerate(statements)
        )

    text = f"""
        kernel @k(%x: buffer<{item}>, %out: mut tensor<{item}, 3>) cube_dim({UNITS}) {attributes} {{
          %i = absolute_pos
          %v = load %x[%i]
          %scattered = mul %i, 7
          %lane = rem %scattered, 37
          %back = sub 0, %lane
          {block(0)}
          %some = lt %lane, 15
          if %some {{ {block(1)} }} else {{ {block(2)} }}
        }}"""
    out = filled((2 * UNITS, 3, len(statements) * x.size // (2 * UNITS)), x.dtype)
    assert_as_interpreted(text, 2, x, out)


def numbers(item):
    ty = t.parse_type(item)
    element = t.element_of(ty)
    rng, count = np.random.default_rng(0), 2 * UNITS * t.lanes_of(ty)
    if element.is_float:
        # Exact in any order.
        return rng.choice([1, -1, 1, -1, 2, 0.5], count).astype(dtype_of(element))
    return (rng.integers(0, 2**63, count) | 1).astype(dtype_of(element))


@sampled(one_in=2)
@pytest.mark.parametrize("item", ["i8", "u16", "i32", "u32", "i64", "f16", "bf16", "f32", "vec<f32, 2>"])
def test_reductions_and_scans(item):
    check(item, [f"plane_{name} %v" for name in FOLDS], numbers(item))


def test_min_and_max_skip_nan_and_order_zeros():
    x = np.resize(np.array([np.nan, 0.0, -0.0], np.float32), 2 * UNITS)
    check("f32", ["plane_min %v", "plane_max %v"], x)


@pytest.mark.parametrize(("item", "index"), [("u8", 32), ("f32", 64), ("u64", 32), ("vec<i32, 8>", 32)])
def test_a_shuffle_from_an_absent_lane_keeps_the_units_own_value(item, index):
    sources = ["%lane", "%back", 3, 33, 2**index - 1, 2 ** (index - 1) + 1]
    statements = [f"plane_{name} %v, {source}" for name in SHUFFLES for source in sources]
    check(item, [*statements, "plane_broadcast %v, 20"], numbers(item), f"index({index})")


def test_votes():
    x = np.arange(2 * UNITS) % 64 < 40
    check("bool", ["plane_all %v", "plane_any %v", "plane_elect", "plane_shuffle %v, %lane"], x)


def test_units_rejoin_after_each_branch_and_trip():
    text = """
        kernel @k(%out: mut tensor<u64, 3>) cube_dim(45) {
          %i = absolute_pos
          %trips = rem %i, 5
          for %k in range(%trips) {
            %mixed = add %i, %k
            %kind = rem %mixed, 7
            %skips = eq %kind, 0
            if %skips { continue }
            %early = lt %kind, 3
            if %early { %a = plane_ballot true; store %out[%i, %k, 0], %a }
            %leaves = eq %kind, 4
            if %leaves { %b = plane_ballot true; store %out[%i, %k, 1], %b; break }
            for %j in range(%kind) { %c = plane_ballot true; store %out[%i, %k, 2], %c }
            %ends = eq %mixed, 20
            if %ends { return }
            %late = gt %kind, 1
            if %late { %d = plane_ballot %early; store %out[%i, %k, 3], %d }
          }
          %e = plane_ballot true
          store %out[%i, 4, 0], %e
        }"""
    assert_as_interpreted(text, 2, filled((90, 5, 4), np.uint64))


def test_sync_plane_orders_memory():
    text = """
        kernel @k(%out: mut buffer<index>) cube_dim(64) {
          %cells: shared<index, 64> = alloc
          %unit = unit_pos; %i = absolute_pos
          store %cells[%unit], %i
          sync_plane
          %partner = xor %unit, 17
          %theirs = load %cells[%partner]
          store %out[%i], %theirs
        }"""
    assert_as_interpreted(text, 2, filled(128, np.uint32))
