"""The targets, and the ways to find one. Reading a record loads none of the target's code."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cubec.diagnostics import CompileError, Location, suggestion
from cubec.target.record import NATIVE, Abi, Language, Target

if TYPE_CHECKING:
    from cubec.runtime.discovery import Runtime

_LLVM = Language("ll", "LLVM", r"^  [%\w]", "llvm")
_THROUGH_LLVM = {
    "lowered": Language("mlir", "MLIR", r"^    [%\w]"),
    "translated": _LLVM,
    "optimised": _LLVM._replace(title="LLVM, optimised"),
}
_SM_FAMILIES = (100, 103, 107, 110, 120, 121)

CUDA = Target(
    name="cuda",
    formats=("mlir", "llvm", "cubin", "ptx"),
    binary_formats=("cubin",),
    arches=tuple(f"sm_{sm}" for sm in (75, 80, 86, 87, 88, 89, 90, *_SM_FAMILIES)),
    arch_variants=("sm_90a", *(f"sm_{sm}{suffix}" for sm in _SM_FAMILIES for suffix in "af")),
    default_arch="sm_80",
    profile="cubec.target.cuda:cuda_properties",
    native_profile="cubec.runtime.cuda.discovery:native_properties",
    toolchain="cubec.target.assembler:assembler_for",
    pipeline="cubec.passes.pipeline:CUDA",
    matrices="cubec.passes.lowering.matrices.registers:InRegisters",
    emitter="cubec.codegen.ptx.emitter:PtxEmitter",
    stages=_THROUGH_LLVM | {"final": Language("ptx", "PTX", r"^\s+[@a-z{](?!\s*$)", "assembly")},
    abi=Abi(header_formats=("ptx", "cubin"), header_holds_code=True),
    runtime="cubec.runtime.cuda.discovery:CudaRuntime",
    dlpack_type=2,
    rank="cubec.target.cuda:rank_ptx",
    requirement="cubec.target.cuda:ptx_requirement",
)

METAL = Target(
    name="metal",
    formats=("msl",),
    arches=("apple7", "apple8", "apple9"),
    default_arch="apple7",
    profile="cubec.target.metal:metal_properties",
    # Of Apple's 256 open braces, branches may take 128, and expansions a few.
    max_loop_depth=120,
    pipeline="cubec.passes.pipeline:METAL",
    matrices="cubec.passes.lowering.matrices.simdgroups:InSimdgroups",
    emitter="cubec.codegen.msl.emitter:MslEmitter",
    stages={"code": Language("metal", "MSL", r"^  +(?![ }]).*[;{](?:  //.*)?$", lexer="cpp")},
    # Metal cuts the threads along an axis to 32 bits, and reports nothing.
    abi=Abi(binds_pointers=True, max_units_along_axis=2**32 - 1, manifest_keys=("language_version",)),
    runtime="cubec.runtime.metal.discovery:MetalRuntime",
    device_pattern="([a-z]+:)?[0-9]{1,9}",
)

VULKAN = Target(
    name="vulkan",
    formats=("spvasm", "spirv"),
    binary_formats=("spirv",),
    arches=("vulkan1.3",),
    default_arch="vulkan1.3",
    profile="cubec.target.vulkan:vulkan_properties",
    ceiling="cubec.target.vulkan:ceiling_of",
    fallbacks="cubec.target.vulkan:vulkan_fallbacks",
    # SPIR-V's constructs nest 1,023 deep.
    max_loop_depth=250,
    emulates_planes=True,
    pipeline="cubec.passes.pipeline:VULKAN",
    matrices="cubec.passes.lowering.matrices.subgroups:InSubgroups",
    emitter="cubec.codegen.spirv.emitter:SpirvEmitter",
    stages={"code": Language("spvasm", "SPIR-V", r"^  (?:%\w+ = )?Op")},
    abi=Abi(manifest_keys=("requires",), kernel_keys=("push_constant_bytes",)),
    runtime="cubec.runtime.vulkan.discovery:VulkanRuntime",
    start="cubec.clients.probes:start_probed",
    device_pattern="([a-z]+:)?[0-9]{1,9}",
)

CPU = Target(
    name="cpu",
    formats=("mlir", "llvm", "asm", "obj"),
    binary_formats=("obj",),
    arches=("host", "x86-64", "x86-64-v3", "x86-64-v4", "aarch64"),
    default_arch="host",
    profile="cubec.target.cpu:cpu_properties",
    machine="cubec.target.cpu:cpu_target",
    pipeline="cubec.passes.pipeline:CPU",
    matrices="cubec.passes.lowering.matrices.rows:InRows",
    emitter="cubec.codegen.cpu.emitter:CpuEmitter",
    stages=_THROUGH_LLVM | {"final": Language("s", "assembly", r"^\t[a-z]", "assembly")},
    abi=Abi(
        aligns_vectors=False,
        manifest_keys=("triple", "cpu_features"),
        kernel_keys=("scratch_bytes",),
        header_formats=("mlir", "llvm", "asm", "obj"),
    ),
    runtime="cubec.runtime.cpu.discovery:CpuRuntime",
    rank="cubec.runtime.cpu.linker:rank_object_code",
    requirement="cubec.target.cpu:triple_of",
)

TARGETS = [CUDA, METAL, VULKAN, CPU]
"""In the order in which `cubec.client()` prefers their devices. Plugins come last, once loaded."""


@contextmanager
def registered(target: Target) -> Iterator[None]:
    """Adds a target for a while. The CPU stays the last resort."""
    TARGETS.insert(-1, target)
    try:
        yield
    finally:
        TARGETS.remove(target)


def load_plugins() -> None:
    """Adds the targets of installed packages. Listing them is slow, so only `look_for` and listings ask."""
    from cubec.target.plugins import add_installed

    add_installed(TARGETS)


def look_for(*names: object) -> None:
    """Loads the plugins, unless each name is None or some target's, or one of its formats or arches."""
    own = [target.name for target in TARGETS]  # Launches ask for these, and `names` takes longer.
    others = [name for name in names if name is not None and name not in own]
    if not all(any(name in target.names for target in TARGETS) for name in others):
        load_plugins()


def by_format() -> dict[str, Target]:
    """Of the targets that share a format, the last: with no architecture, `llvm` is for the CPU."""
    return {format: target for target in TARGETS for format in target.formats}


def targets_with(format: str) -> list[Target]:
    """Those that compile to a format, the one that it means by default first."""
    return [target for target in reversed(TARGETS) if format in target.formats]


def by_arch() -> dict[str, Target]:
    """By everything that `--arch` takes."""
    in_order = sorted(TARGETS, key=lambda target: target.name)
    return {arch: target for target in in_order for arch in (*target.arch_choices, *target.arch_variants)}


def profile_names() -> list[str]:
    return [arch for arch, target in by_arch().items() if arch in target.arches]


def device_names() -> list[str]:
    """The names of the targets that have a runtime, the preferred first."""
    return [target.name for target in TARGETS if vars(target)["runtime"]]


def runtime_named(name: str) -> "type[Runtime]":
    return next(target.runtime for target in TARGETS if target.name == name and target.runtime)


def target_of(arch: str, location: Location | None = None) -> Target:
    """Raises CompileError unless `arch` has a profile."""
    look_for(arch)
    for target in TARGETS:
        if arch in target.arches:
            return target
    if arch == NATIVE:
        raise CompileError.at(
            location,
            "'native' has no profile: it stands for whichever GPU the CUDA driver finds",
            'name an architecture such as sm_90, or take cubec.client("cuda").properties',
        )
    names = profile_names()
    listed = f"the architectures are {', '.join(names)}"
    raise CompileError.at(location, f"unknown architecture {arch!r}", nearest_name(str(arch), names), listed)


def nearest_name(word: str, choices: Collection[str]) -> str:
    """As `suggestion`, but by compute capability for a GPU, as code for a similar name may not run on it."""
    gpu = re.fullmatch(r"(?:sm|compute)_?([0-9]{2,3})[af]?", word.lower())
    if not gpu or CUDA.default_arch not in choices:
        return suggestion(word, choices)
    if gpu[1] == "101":
        return "did you mean 'sm_110'? CUDA 13 gave sm_101 that name"
    earlier = [arch for arch in CUDA.arches if int(arch.removeprefix("sm_")) <= int(gpu[1])]
    return f"did you mean '{earlier[-1]}'?" if earlier else f"cubec needs {CUDA.arches[0]} or later"
