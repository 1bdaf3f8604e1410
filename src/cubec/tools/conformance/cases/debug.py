"""`print`, `assert`, `fault_unless` and `check_bounds`."""

import io
from contextlib import nullcontext, redirect_stdout

import numpy as np

from cubec.diagnostics import KernelFault
from cubec.tools.conformance.elements import blank, wrap
from cubec.tools.conformance.suite import case
from cubec.tools.conformance.trial import Trial, fill


def _printed(trial: Trial, text: str, cubes: int, *args: object) -> list[str]:
    kernel = trial.load(text)
    with redirect_stdout(io.StringIO()) as output:
        trial.launch(kernel, cubes, *args)
    return output.getvalue().splitlines()


@case()
def print_from_active_units(trial: Trial) -> None:
    text = """
    func @show(%i: index, %k: index) { print "unit {} {{iteration {}}} 100% größe", %i, %k }
    kernel @talk() cube_dim(40) {
      %i = absolute_pos; %iterations = rem %i, 3
      for %k in range(%iterations) { call @show(%i, %k) }
    }"""
    lines = _printed(trial, text, 3)
    for i in range(120):
        own = [line for line in lines if line.startswith(f"unit {i} ")]
        expected = [f"unit {i} {{iteration {k}}} 100% größe" for k in range(i % 3)]
        trial.confirm(own == expected, f"unit {i} printed {own}, not {expected}")
    trial.confirm(len(lines) == 120, f"{len(lines)} lines were printed, not 120")


@case()
def print_every_type(trial: Trial) -> None:
    shown = {
        "bool": ["true", "false"],
        "i8": ["-128", "127"],
        "u16": ["65535", "0"],
        "i32": ["-2147483648", "7"],
        "i64": ["-9223372036854775808", "4294967296"],
        "u64": ["18446744073709551615", "1"],
        "index": ["4294967295", "3"],
        "f16": ["0.1", "-inf"],
        "bf16": ["1.5", "nan"],
        "f32": ["0.1", "-0.0"],
        "f64": ["0.1", "1e+300"],
        "e4m3": ["0.5", "-3.0"],
    }
    elements = trial.supported(list(shown))
    body = """
      %t.$T: constant<$T, 2> = alloc [$values]; %v.$T = load %t.$T[%cube]
      print "$T {}", %v.$T"""
    text = "kernel @types() cube_dim(1) { %cube = cube_pos"
    text += "".join(fill(body, T=element, values=", ".join(shown[element])) for element in elements)
    text += '\n%v = vec %cube, 5, 6, 7; print "vector {}", %v }'
    expected = [f"{element} {value}" for element in elements for value in shown[element]]
    expected += ["vector [0, 5, 6, 7]", "vector [1, 5, 6, 7]"]
    lines = _printed(trial, text, 2)
    trial.confirm(sorted(lines) == sorted(expected), f"printed {sorted(lines)}, not {sorted(expected)}")


_ASSERT = """kernel @checks(%x: buffer<i32>, %out: mut buffer<i32>) cube_dim(40) {
  %i = absolute_pos; %v = load %x[%i]; %ok = ge %v, 0; %wanted = ne %v, -1
  if %wanted { assert %ok, "a {negative} item" $place }
  store %out[%i], %v
}"""


@case(["checked", "validate", "unchecked"])
def assertion(trial: Trial, mode: str) -> None:
    """It holds in every mode. The unit goes on, and the fault is raised once."""
    place, named = ('loc("model.py", 12, 5)', "model.py:12:5") if mode == "validate" else ("", ":3:")
    kernel = trial.load(fill(_ASSERT, place=place), mode=mode)
    x = wrap(range(-1, 119), "i32")
    trial.expect("with no fault", trial.launch(kernel, 3, x, blank("i32", 120))[1], x)
    x = np.where(x == 76, -5, x)
    out = trial.client.array(blank("i32", 120))
    with trial.raises("a failed assert", KernelFault, "a {negative} item", named):
        kernel.launch(3, trial.client.array(x), out)
        trial.client.sync()
    trial.expect("after the fault", out.numpy(), x)


_FAULT_UNLESS = """kernel @checks(%x: buffer<i64>, %out: mut buffer<i64>) cube_dim(40) {
  %i = absolute_pos; %v = load %x[%i]; %ok = ge %v, 0; %byte: i8 = cast %v
  fault_unless %ok, "$kind", "{{item}} {} is {} or {}", %i, %v, %byte
  store %out[%i], %v
}"""


@case(["checked", "validate", "unchecked"])
def fault_unless(trial: Trial, mode: str) -> None:
    """It shows the values of the unit that failed. The kind "validate" is tested in that mode alone."""
    sound = wrap(range(120), "i64")
    x = np.where(sound == 76, -(2**40) - 3, sound)
    for kind in ("assert", "validate"):
        kernel = trial.load(fill(_FAULT_UNLESS, kind=kind), mode=mode)
        trial.expect("with no fault", trial.launch(kernel, 3, sound, blank("i64", 120))[1], sound)
        out, shown = trial.client.array(blank("i64", 120)), f"{{item}} 76 is {x[76]} or -3 "
        fails = trial.raises(f"the kind {kind}", KernelFault, ":3:", shown, "cube (1, 0, 0), unit 36)")
        with fails if kind == "assert" or mode == "validate" else nullcontext():
            kernel.launch(3, trial.client.array(x), out)
            trial.client.sync()
        trial.expect("with a negative item", out.numpy(), x)


_CHECK_BOUNDS = """kernel @rows(%x: buffer<i64>, %out: mut buffer<i64>, %n: index) cube_dim(40) {
  %i = absolute_pos; %v = load %x[%i]; %at = to_index %v
  %inside = check_bounds %at, %n, "{the} row"
  if %inside { store %out[%i], %v }
}"""


@case(["checked", "validate", "unchecked"])
def check_bounds(trial: Trial, mode: str) -> None:
    """It follows the mode, and a report shows the subscript as it was written."""
    sound = wrap(range(120), "i64")
    kernel = trial.load(_CHECK_BOUNDS, mode=mode)
    trial.expect("in bounds", trial.launch(kernel, 3, sound, blank("i64", 120), 120)[1], sound)
    if mode != "unchecked":
        out, shown = trial.client.array(blank("i64", 120)), "index -3, but {the} row has length 120"
        with (
            trial.raises("out of bounds", KernelFault, ":3:", shown) if mode == "validate" else nullcontext()
        ):
            kernel.launch(3, trial.client.array(np.where(sound == 76, -3, sound)), out, 120)
            trial.client.sync()
        trial.expect("out of bounds", out.numpy(), np.where(sound == 76, blank("i64", 120), sound))
