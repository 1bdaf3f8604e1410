"""Tries a Vulkan driver on what the specification leaves open, and on what some drivers get wrong."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cubec.diagnostics import DeviceError
from cubec.driver.compile import compile_source
from cubec.driver.sources import Text
from cubec.options import CompileOptions
from cubec.runtime.arrays import Array
from cubec.runtime.dry_runs import dry_run
from cubec.runtime.kernel import Kernel
from cubec.runtime.vulkan.capabilities import without

if TYPE_CHECKING:
    from cubec.runtime.description import DeviceId
    from cubec.runtime.device import Device
    from cubec.runtime.discovery import Runtime

_SOURCE = "probes.cube"
_ITERATIONS = 70_000
_HARD_CASES = 256
_UNWRITTEN = 0x5A

_refusals: dict[DeviceId, str] = {}
"""A started device lasts as long as the process, so a refused one is not started again."""


class Flaw(NamedTuple):
    feature: str | None
    """What the device must do without. None if it is of no use at all."""
    description: str


def start_probed(runtime: type[Runtime], wanted: DeviceId) -> Device:
    """The device, with only the features that it has shown. Raises DeviceError if it gives wrong results."""
    if wanted not in _refusals:
        device = runtime._start(wanted)
        with np.errstate(all="ignore"), dry_run(None):
            flaws = list(_flaws(device))
        device.clean_up()
        if not (fatal := [flaw.description for flaw in flaws if flaw.feature is None]):
            device.properties = without(device.properties, {flaw.feature for flaw in flaws if flaw.feature})
            return device
        about = runtime._describe(wanted)
        _refusals[wanted] = (
            f"the driver of {device.name} ({about.name}, {about.driver_version}) gives wrong results: "
            f"{'; '.join(fatal)}. Update the driver, or use the device 'cpu'"
        )
    raise DeviceError(_refusals[wanted])


def _flaws(device: Device) -> Iterator[Flaw]:
    claimed = device.properties.features.vulkan
    yield from _loop_flaws(device)
    yield from _float_flaws(device, np.float32, essential=None, fused="fused_fma")
    if "float64" in claimed:
        # The compiler has no stand-in for this type's `fma`.
        yield from _float_flaws(device, np.float64, essential="float64", fused="float64")
    if "float16" in claimed:
        yield from _half_flaws(device)
    if "subgroups" in claimed:
        yield from _subgroup_flaws(device)


def _run(device: Device, name: str, operands: np.ndarray, rows: int, **constants: int) -> np.ndarray:
    """A kernel gets a column of operands in each unit, and gives a column of results."""
    text = files(__package__).joinpath(_SOURCE).read_text(encoding="utf-8")
    source = Text(text.replace("f32", "f64") if operands.dtype == np.float64 else text, _SOURCE)
    # Unoptimised, so that the driver sees each op as it is written.
    options = CompileOptions.choose(
        properties=device.properties,
        kernel=name,
        opt_level=0,
        constants=constants,
        line_info=False,
        dump_ir="",
    )
    artifact, columns = compile_source(source, options), operands.shape[1]
    given, results = (Array._new(device, (count, columns), operands.dtype) for count in (len(operands), rows))
    given.copy_from(operands)
    device.fill(results.address, results.nbytes, _UNWRITTEN)
    units = artifact.manifest["kernels"][0]["cube_dim"][0]
    Kernel(device, artifact).launch(-(-columns // units), given, results)
    return results.numpy()


def _loop_flaws(device: Device) -> Iterator[Flaw]:
    power = _run(device, "long_loop", np.array([[_ITERATIONS], [3]], np.uint32), 1).item()
    if power != pow(3, _ITERATIONS, 2**32):
        yield Flaw(None, f"a loop of {_ITERATIONS} iterations does not run to its end")


def _subgroup_flaws(device: Device) -> Iterator[Flaw]:
    """Vulkan does not promise that a subgroup is a run of consecutive units."""
    hardware, units = device.properties.hardware, np.arange(102, dtype=np.uint32)
    sizes = hardware.plane_size_min, hardware.plane_size_max
    for lanes in {min(max(size, 2), 64) for size in sizes}:
        first, partner = _run(device, "neighbours", units[None], 2, lanes=lanes)
        if (first != units - units % lanes).any() or (partner != units ^ 1).any():
            yield Flaw("subgroups", f"a subgroup is not {lanes} consecutive units")


def _half_flaws(device: Device) -> Iterator[Flaw]:
    """The operands are the points halfway between two f16 values, and their neighbours."""
    below = np.array([0, 1, 2, 0x3FF, 0x400, 0x3C00, 0x3C01, 0x7BFE], np.uint16)
    ties = sum(each.view(np.float16).astype(np.float32) for each in (below, below + 1)) / np.float32(2)
    ties = np.append(ties, np.array([65520, 1e30, np.inf, np.nan, 0], np.float32))
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x])
    (got,) = _run(device, "halves", x[None], 1)
    if _differ(got, x.astype(np.float16).astype(np.float32)).any():
        yield Flaw("float16", "a cast to f16 does not round to nearest even")


def _float_flaws(device: Device, dtype: Any, essential: str | None, fused: str) -> Iterator[Flaw]:
    name, operands = f"f{np.finfo(dtype).bits}", _float_operands(dtype)
    x, y, z = operands
    division, root = f"exact_division_{name}", f"exact_sqrt_{name}"
    rows: list[tuple[str | None, str, Any]] = [
        (essential, "x + 0", x + 0),
        (essential, "x * 0", x * 0),
        (essential, "0 - x", 0 - x),
        (essential, "x - x", x - x),
        (essential, "(x + y) - y", (x + y) - y),
        (essential, "x * y + z", x * y + z),
        (essential, "y if x != x else z", np.where(x != x, y, z)),
        (essential, "z if x < y else y", np.where(x < y, z, y)),
        (division, "x / y", x / y),
        (division, "x / 3", x / 3),
        (division, "1 / y", 1 / y),
        (root, "sqrt(x)", np.sqrt(x)),
    ]
    results = _run(device, "floats", operands, len(rows))
    keeps_subnormals = f"subnormals_{name}" in device.properties.features.vulkan
    for (feature, formula, expected), got in zip(rows, results, strict=True):
        is_wrong = _differ(got, expected)
        # The promise to keep subnormals does not cover division and roots.
        if not (keeps_subnormals and feature in (division, root)):
            is_wrong &= ~_is_subnormal(np.stack([x, y, z, got, expected])).any(axis=0)
        if is_wrong.any():
            at = is_wrong.argmax()
            given = [
                f"{letter} = {operands[row, at]}" for row, letter in enumerate("xyz") if letter in formula
            ]
            yield Flaw(feature, f"{formula} is {got[at]} and not {expected[at]} for {', '.join(given)}")
    *cases, expected = _fma_cases(dtype)
    if _differ(_run(device, "fused", np.stack(cases), 1)[0], expected).any():
        yield Flaw(fused, f"an fma of {name} rounds more than once")


def _differ(got: np.ndarray, expected: np.ndarray) -> Any:
    is_same = (got == expected) & (np.signbit(got) == np.signbit(expected))
    return ~(is_same | np.isnan(got) & np.isnan(expected))


def _is_subnormal(x: np.ndarray) -> Any:
    """By its bits, since a framework may have made the host flush subnormals too."""
    magnitude = abs(x).view(f"u{x.itemsize}")
    return (magnitude > 0) & (magnitude < 1 << np.finfo(x.dtype).nmant)


def _float_operands(dtype: Any) -> np.ndarray:
    """Pairs of special values, and quotients and roots that are almost halfway between two floats.

    A division that is not correctly rounded gets about half of the latter wrong, however small its error.
    """
    info = np.finfo(dtype)
    special = [0.0, -0.0, 1.0, -1.0, 3.0, 1e20, np.inf, -np.inf, np.nan]
    special += [info.max, info.max / 3, info.tiny, info.tiny * 3, info.tiny / 3, info.smallest_subnormal]
    bits = info.nmant + 1
    pairs = [*product(special, special), *_hard_quotients(bits), *((x, 7.0) for x in _hard_squares(bits))]
    x, y = np.array(pairs, dtype).T
    # A fused multiply and add would show the product's rounding error.
    return np.stack([x, y, np.where(np.isfinite(x * y), -(x * y), 2)])


def _hard_quotients(bits: int) -> Iterator[tuple[int, int]]:
    """x * 2^(bits + 1) is within 1 of y times an odd number of bits + 1 bits, which is a halfway point."""
    modulus, least = 2 << bits, 1 << bits - 1
    for case in range(_HARD_CASES):
        y = least | case * 0x9E3779B97F4A7C15 % least | 1
        error = 1 if pow(y, -1, modulus) >> bits else -1
        yield (error * pow(y, -1, modulus) % modulus * y - error) // modulus, y


def _hard_squares(bits: int) -> Iterator[int]:
    """Each is very near the square of an odd number of bits + 1 bits."""
    for error in range(1 - 4 * _HARD_CASES, 4 * _HARD_CASES, 8):
        # Hensel's lemma: each step makes root^2 = error hold for one more bit.
        root = 1
        for bit in range(3, bits + 2):
            root += (root * root - error >> bit & 1) << bit - 1
        yield max(root, (2 << bits) - root) ** 2 - error


def _fma_cases(dtype: Any) -> np.ndarray:
    """The rows are x, y, z and fma(x, y, z)."""
    info = np.finfo(dtype)
    ulp, most = float(info.eps), float(info.max)
    cases = [
        (most, 2, -most, most),
        (-0.0, 1, -0.0, -0.0),
        (1, -1, 1, 0.0),
        # A sum in a wider type would be a tie here, and round the other way.
        (1 + ulp, (1 - ulp) * ulp / 2, 1 + ulp, 1 + ulp),
    ]
    for x, y in list(_hard_quotients(info.nmant + 1))[:16]:
        rounded = float(dtype(x) * dtype(y))
        cases.append((x, y, -rounded, x * y - int(rounded)))
    return np.array(cases, dtype).T
