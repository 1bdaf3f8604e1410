"""Positions and sizes, on three axes and at both index widths."""

import math

import numpy as np

from cubec.diagnostics import LaunchError
from cubec.target.registry import METAL, target_of
from cubec.tools.conformance.elements import Values, blank
from cubec.tools.conformance.suite import case
from cubec.tools.conformance.trial import Skip, Trial

_SHAPES = {
    "odd": ((5, 3, 4), (3, 4, 2)),
    "even": ((16, 2, 2), (2, 1, 3)),
    "column": ((1, 35, 1), (2, 2, 2)),
    "row": ((96, 1, 1), (3, 2, 1)),
}


def _flat(positions: list[Values], sizes: list[int]) -> Values:
    flat: Values = positions[0] + sizes[0] * (positions[1] + sizes[1] * positions[2])
    return flat


@case([*((shape, 32) for shape in _SHAPES), ("odd", 64)])
def positions(trial: Trial, shape: str, index_bits: int) -> None:
    dims, counts = map(list, _SHAPES[shape])
    extents = [dim * count for dim, count in zip(dims, counts, strict=True)]
    absolute = list(np.indices(extents[::-1]).reshape(3, -1)[::-1])
    cube, unit = map(list, zip(*map(np.divmod, absolute, dims), strict=True))
    expected: dict[str, Values | int] = {}
    for name, axes, sizes in (
        ("unit_pos", unit, dims),
        ("cube_pos", cube, counts),
        ("absolute_pos", absolute, extents),
    ):
        expected |= {name: _flat(axes, sizes), **{f"{name}_{axis}": axes[n] for n, axis in enumerate("xyz")}}
    for name, sizes in (("cube_dim", dims), ("cube_count", counts)):
        expected |= {name: math.prod(sizes), **{f"{name}_{axis}": sizes[n] for n, axis in enumerate("xyz")}}
    plane, lane = np.divmod(_flat(unit, dims), 32)
    expected |= {"plane_dim": 32, "plane_pos": plane, "unit_pos_plane": lane, "cube_pos_cluster": 0}
    body = "\n".join(f"%{op} = {op}; store %out[{row}, %i], %{op}" for row, op in enumerate(expected))
    text = f"""
    kernel @positions(%out: mut tensor<index, 2>) cube_dim{tuple(dims)} index({index_bits}) {{
      %i = absolute_pos
      {body}
    }}"""
    (out,) = trial.run(text, counts, blank(f"u{index_bits}", len(expected), math.prod(extents)))
    for got, (op, values) in zip(out, expected.items(), strict=True):
        trial.expect(op, got, values)


@case()
def positions_in_clusters(trial: Trial) -> None:
    trial.require_features("cube_cluster")
    text = """
    kernel @clusters(%out: mut buffer<index>) cube_dim(1) cluster_dim(2, 3) {
      %cube = cube_pos; %within = cube_pos_cluster; store %out[%cube], %within
    }"""
    _, y, x = np.indices((2, 6, 4)).reshape(3, -1)
    trial.expect("cube_pos_cluster", trial.run(text, (4, 6, 2), blank("u32", 48))[0], x % 2 + 2 * (y % 3))


@case()
def persistent_cubes(trial: Trial) -> None:
    text = """
    kernel @persistent(%out: mut buffer<index>) cube_dim(1) persistent(1) {
      %wide = requested_cubes 0; %high = requested_cubes 1; %total = mul %wide, %high
      %first = cube_pos; %started = cube_count
      for %cube in range(%first, %total, %started) { store %out[%cube], %wide }
    }"""
    trial.expect("requested_cubes", trial.run(text, (300, 3), blank("u32", 900))[0], 300)


_LAST_UNIT = """
kernel @last(%out: mut buffer<index>) cube_dim(256) {attributes} {{
  %cube = cube_pos; %last = eq %cube, 0x1000000
  if %last {{ %id = unit_pos; %i = absolute_pos; store %out[%id], %i }}
}}"""


@case()
def too_many_units_are_refused(trial: Trial) -> None:
    with trial.raises("2^32 + 256 units", LaunchError, "index(64)"):
        trial.run(_LAST_UNIT.format(attributes=""), 2**24 + 1, blank("u32", 256))


@case()
def positions_past_32_bits(trial: Trial) -> None:
    if trial.subject.emulated:
        raise Skip("an emulator is too slow for 2^32 units")
    kernel, positions = trial.load(_LAST_UNIT.format(attributes="index(64)")), 2**32 + np.arange(256)
    trial.expect("over two axes", trial.launch(kernel, (2**23 + 1, 2), blank("u64", 256))[0], positions)
    if target_of(trial.properties.arch) is METAL:
        with trial.raises("along one axis", LaunchError, "along an axis"):
            trial.launch(kernel, 2**24 + 1, blank("u64", 256))
    else:
        trial.expect("along one axis", trial.launch(kernel, 2**24 + 1, blank("u64", 256))[0], positions)
