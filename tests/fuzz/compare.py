"""Runs one case every way, and says where the ways disagree."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

import cubec
from cubec.clients import Client
from cubec.driver.compilation import Compilation
from cubec.driver.variants import VariantCompiler
from cubec.ir.module import Module
from cubec.options import CompileOptions
from cubec.runtime.kernel import Kernel
from cubec.target.registry import by_format
from tests.fuzz.subnormals import may_flush, watching_for_subnormals
from tests.fuzz.tiles.exactness import only_exact
from tests.validation import messages, vulkan_client

DEVICES = (
    "cpu, cpu:ARCH, cuda, vulkan, standin, passes:ARCH for the interpreter on the IR that the passes leave, "
    "or interp:ARCH for the interpreter on lowered tiles"
)
_TOO_LARGE = re.compile("registers|shared memory|too large|bytes at once")
"""A tiled kernel may be refused for these."""
_UNDEFINED = re.compile("marked inbounds|race on|reads fresh|may find|_uniform is false|may never end")
"""The faults that no generated kernel may have, before or after any pass."""
ALLOWED = ("too large", "flushed")
"""The findings that are no fault."""
OPT_LEVELS = (0, 3)
_SERIES_LEVEL = 2
"""A series compiles several times as it is, so it runs only at the default level."""
_MOST_STEPS = 1000


class Finding(NamedTuple):
    kind: str
    """too large, flushed, refused, mismatch, error, crash or hang."""
    stage: str
    detail: str

    def __str__(self):
        return f"{self.kind} in {self.stage}: {self.detail}"


class Subject(NamedTuple):
    """What is under test."""

    client: Client
    load: Callable
    """Takes a module, `mode`, `opt_level` and `specialise`, and gives a kernel of the client."""
    reference: Client


@cache
def subject(device):
    platform, _, arch = device.partition(":")
    if platform == "passes":
        client = cubec.client(f"interp:{arch or 'host'}")
        return Subject(client, partial(_after_the_passes, client), client)
    if platform == "cpu" and arch:
        client = cubec.client("cpu")
        return Subject(client, partial(_for_another_cpu, client, arch), cubec.client(f"interp:{arch}"))
    if device == "standin":
        from tests.standin import standin_client

        client = standin_client()
    elif device == "vulkan":
        client = vulkan_client()
    else:
        client = cubec.client(device)
    return Subject(client, client.kernel, cubec.client("interp", properties=client.properties))


def _for_another_cpu(client, arch, module, specialise=False, **options):
    compiler = VariantCompiler(module, CompileOptions.choose("obj", arch, **options))
    return Kernel(client._device, compiler if specialise else compiler.general())


def _after_the_passes(client, module, specialise=False, **options):
    arch = client.properties.arch
    target = next(
        target for target in ("msl", "ptx", "spirv", "mlir") if arch in by_format()[target].arch_choices
    )
    compiler = _Interpreted(client, module, CompileOptions.choose(target, arch, **options))
    return Kernel(client._device, compiler if specialise else compiler.general())


class _Interpreted(VariantCompiler):
    """Here an access that was wrongly proved in bounds faults, where compiled code might get away with it."""

    def __init__(self, client, module, options):
        super().__init__(module, options)
        self._client, self._module, self._chosen = client, module, options

    def general(self):
        return self.specialised(None)[0]

    def specialised(self, sample):
        compilation = Compilation(self._module, self._chosen, sample=sample)
        compilation.run()
        lowered = Module({kernel.symbol: kernel for kernel in compilation.passes.kernels})
        loaded = self._client.kernel(_reprinted(lowered), mode=str(self._chosen.mode))
        return loaded.artifact, compilation.passes.launch.assumptions()


def _reprinted(module):
    text = str(module)
    again = cubec.parse(text)
    assert str(again) == text, "printing, parsing and printing again changes the text"
    return again


def examine(case, device, opt_levels=OPT_LEVELS, on_stage=lambda stage: None):
    """The first Finding, or None. The back end gets the module as printed and parsed again."""
    client, load, reference = subject(device)
    on_stage(stage := "the interpreter")
    try:
        module = cubec.parse(case.source)
        if case.is_tiled:
            opt_levels, whole = [case.opt_level], cubec.client("interp")
            with only_exact():
                runs = [(case, case.run(whole, whole.kernel(module, mode=case.mode, step_limit=_MOST_STEPS)))]
        elif case.later is not None:
            opt_levels = [_SERIES_LEVEL]
            runs = list(defined_launches(case, module, reference))
        else:
            runs = [(case, case.run(reference, reference.kernel(module, mode=case.mode)))]
        if runs and _UNDEFINED.search(fault := runs[0][1].fault or ""):
            return Finding("error", stage, fault)
        on_stage(stage := "the printer")
        module = _reprinted(module)
        for level in opt_levels:
            on_stage(stage := f"-O{level}")
            kernel = load(module, mode=case.mode, opt_level=level, specialise=case.specialise and level >= 2)
            for launch, expected in runs:
                if difference := _difference(expected, launch.run(client, kernel)):
                    place = f", in launch {case.launches().index(launch)}" * bool(case.later)
                    is_open = may_flush(client.properties) and _meets_subnormals(launch, module, reference)
                    return Finding("flushed" if is_open else "mismatch", stage, difference + place)
            if messages:
                return Finding("error", stage, messages.pop())
    except cubec.CompileError as error:
        is_large = case.is_tiled and all(_TOO_LARGE.search(each.message) for each in error.diagnostics)
        return Finding("too large" if is_large and "bug" not in str(error) else "refused", stage, str(error))
    except Exception as error:
        return Finding("error", stage, f"{type(error).__name__}: {error}")
    return None


def _meets_subnormals(case, module, reference):
    reference = cubec.client("interp") if case.is_tiled else reference
    with watching_for_subnormals() as found:
        case.run(reference, reference.kernel(module, mode=case.mode))
    return bool(found)


def defined_launches(case, module, reference):
    """Each launch with its outcome, but for those that race, run for long or are refused."""
    load = cache(lambda mode: reference.kernel(module, mode=mode, step_limit=_MOST_STEPS))
    outcomes = {}

    def outcome(launch):
        try:
            found = launch.run(reference, load(case.mode))
        except cubec.LaunchError:
            return None
        # An access out of bounds may be reported in place of a race.
        fault = (
            launch.run(reference, load("checked")).fault if found.fault and case.mode != "checked" else None
        )
        return None if _UNDEFINED.search(f"{found.fault} {fault}") else found

    for launch in case.launches():
        if (key := repr((launch.cube_count, launch.arguments))) not in outcomes:
            outcomes[key] = outcome(launch)
        if outcomes[key]:
            yield launch, outcomes[key]


def _difference(expected, found):
    # Which of several faults comes first is open, so only their presence is compared.
    if (expected.fault is None) != (found.fault is None) or _UNDEFINED.search(found.fault or ""):
        return f"the fault is {found.fault!r}, but the interpreter's is {expected.fault!r}"
    for name, wanted in expected.blocks.items():
        got = found.blocks[name]
        if len(wrong := np.flatnonzero(got != wanted)):
            first = wrong[0]
            return (
                f"{name}[{first}] is {int(got[first]):#x}, but the interpreter gives {int(wanted[first]):#x} "
                f"({len(wrong)} of {len(got)} differ)"
            )
    if found.lines != expected.lines:
        odd = sorted(set(found.lines) ^ set(expected.lines))[:4]
        return f"{len(found.lines)} lines were printed for {len(expected.lines)}; only one side has {odd}"
    return None
