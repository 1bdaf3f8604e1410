"""The client of the reference interpreter."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cubec.artifact import Artifact, KernelManifest
from cubec.artifact.conditions import Assumptions, Sample
from cubec.clients.base import Client, starting
from cubec.diagnostics import CompileError, DeviceError
from cubec.driver.sources import Text
from cubec.options import CompileOptions
from cubec.target import profiles
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.interp.device import InterpArtifact
    from cubec.ir.module import Module
    from cubec.runtime.kernel import Kernel
    from cubec.runtime.variants import Compiler

INTERP = "interp"
STEP_LIMIT = 1_000_000

_stock: dict[str, InterpClient] = {}


class InterpClient(Client):
    """The interpreter. It runs the module as it is, once the compiler's checks have passed on a copy.

    If it stands in for a GPU, it runs a tiled kernel as it is lowered for that GPU.
    """

    def __init__(self, name: str, properties: DeviceProperties) -> None:
        from cubec.interp.device import InterpDevice

        super().__init__(InterpDevice(name, properties))
        self._sanitize = True
        self._step_limit: int | None = None
        self._variants: dict[tuple[bool, int | None], InterpClient] = {(True, None): self}

    def _with(self, sanitize: bool | None, step_limit: int | None) -> InterpClient:
        """The client of the same device, and so of the same arrays, that has these settings."""
        if not isinstance(sanitize, bool | None):
            raise DeviceError(f"sanitize takes True or False, not {sanitize!r}")
        if step_limit is not None and (type(step_limit) is not int or step_limit < 1):
            raise DeviceError(f"step_limit takes a whole number from 1, not {step_limit!r}")
        settings = self._sanitize if sanitize is None else sanitize, step_limit or self._step_limit
        if settings not in self._variants:
            variant = object.__new__(InterpClient)
            vars(variant).update(vars(self))
            variant._sanitize, variant._step_limit = settings
            self._variants.setdefault(settings, variant)
        return self._variants[settings]

    def kernel(
        self, *args: Any, sanitize: bool | None = None, step_limit: int | None = None, **options: Any
    ) -> Kernel:
        """As on any client. `sanitize` and `step_limit` override the client's own for this kernel."""
        return Client.kernel(self._with(sanitize, step_limit), *args, **options)

    def _build(
        self, source: Text | Module, options: CompileOptions, specialise: bool | None
    ) -> Artifact | Compiler:
        from cubec.driver.compilation import Compilation
        from cubec.interp.device import InterpArtifact

        compilation = Compilation(source, options)
        manifest = compilation.check()
        manifest["target"] = self._device.target
        step_limit = self._step_limit or (STEP_LIMIT if self._sanitize else None)
        artifact = InterpArtifact("", manifest, compilation.passes.input, self._sanitize, step_limit)
        if not compilation.passes.tiled or self.properties.hardware.plane_size_min == 1:
            return artifact
        lowering = _TileLowering(artifact, source, options)
        return lowering.general() if specialise is False else lowering

    def __reduce__(self) -> tuple[Any, ...]:
        edited = self._device is not stock_client(self.name)._device
        profile = self.properties.to_json() if edited else None
        return _unpickled, (self.name, profile, self._sanitize, self._step_limit)


class _TileLowering:
    """Gives the variants of a tiled kernel, each as a kernel of units."""

    def __init__(self, whole: InterpArtifact, source: Text | Module, options: CompileOptions) -> None:
        self._whole, self._source, self._options = whole, source, options

    def check(self) -> KernelManifest:
        return self._whole.manifest["kernels"][0]

    def general(self) -> Artifact:
        return self.specialised(None)[0]

    def specialised(self, sample: Sample | None) -> tuple[Artifact, Assumptions]:
        from cubec.driver.compilation import Compilation

        compilation = Compilation(self._source, self._options, sample=sample)
        manifest, passes = compilation.check(lowers_tiles=True), compilation.passes
        manifest["target"] = self._whole.manifest["target"]
        passes.crashes.verify("the lowering of tiles", module := passes.module())
        return replace(self._whole, manifest=manifest, module=module), passes.launch.assumptions()


def stock_client(name: str) -> InterpClient:
    """The one client of "interp", or of "interp:" and an architecture."""
    arch = name.partition(":")[2] if ":" in name else "host"
    name = INTERP if arch == "host" else name
    with starting:
        if name not in _stock:
            try:
                profile = profiles.properties(arch)
            except CompileError as error:
                (cause,) = error.diagnostics
                reasons = "; ".join([cause.message, *(note.message for note in cause.notes)])
                raise DeviceError(f"there is no device '{name}': {reasons}") from None
            _stock[name] = InterpClient(name, profile)
        return _stock[name]


def _unpickled(name: str, profile: str | None, sanitize: bool, step_limit: int | None) -> Client:
    client = (
        stock_client(name) if profile is None else InterpClient(name, DeviceProperties.from_json(profile))
    )
    return client._with(sanitize, step_limit)
