"""The record that describes a target. The rest of cubec knows a target only through it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    from cubec.artifact import Artifact
    from cubec.codegen.emitter import Emitter
    from cubec.passes.lowering.matrices.base import MatrixLowering
    from cubec.passes.pipeline import Pass
    from cubec.runtime.description import DeviceId
    from cubec.runtime.device import Device
    from cubec.runtime.discovery import Runtime
    from cubec.target.device import DeviceProperties

NATIVE = "native"
"""The architecture that stands for the device in this machine."""

_T = TypeVar("_T")
_imported = cache(import_module)


class Lazy(Generic[_T]):
    """A field that holds its value, or "module:name" to import it when it is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: object, owner: type) -> _T:
        value: Any = record and vars(record)[self._name]
        if isinstance(value, str):
            module, name = value.split(":")
            value = getattr(_imported(module), name)
        return value  # type: ignore[no-any-return]

    def __set__(self, record: object, value: _T | str) -> None:
        vars(record)[self._name] = value


class Language(NamedTuple):
    """What dumps and the explorer know of the text of a stage."""

    suffix: str
    title: str
    statement: str
    """A regular expression for the start of a line that holds an op, an instruction or a statement."""
    positions: Literal["cube", "trailing", "llvm", "assembly"] = "trailing"
    """How it gives source positions. A trailing one is `loc("file":line:column)` at the end of the line."""
    lexer: str | None = None
    """Pygments' name for it. With none, it is coloured as one instruction to a line."""


class Abi(NamedTuple):
    """How a host passes arguments to the code, and launches it."""

    binds_pointers: bool = False
    """Whether pointers take numbered bindings, and stay out of the block of params."""
    aligns_vectors: bool = True
    """Whether an array of vectors needs their alignment, whatever a profile says."""
    max_units_along_axis: int | None = None
    """A limit on an axis of the cube count times that of the cube dim."""
    manifest_keys: tuple[str, ...] = ()
    kernel_keys: tuple[str, ...] = ()
    """The optional fields of a manifest, and of each of its kernels, that a loader needs."""
    header_formats: tuple[str, ...] = ()
    """The formats that have a C header."""
    header_holds_code: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Target:
    name: str
    """It names the target's devices, as in `cubec.client("cuda")`."""
    formats: tuple[str, ...]
    """The kinds of code that it compiles to, which `--target` chooses among. Devices load the last."""
    binary_formats: tuple[str, ...] = ()
    """Those that are bytes, and not text."""
    arches: tuple[str, ...]
    """From the oldest to the newest."""
    arch_variants: tuple[str, ...] = ()
    """Other names that `profile` takes, such as sm_90a. The profile that it gives names one of `arches`."""
    default_arch: str
    profile: Lazy[Callable[[str], DeviceProperties]] = Lazy()
    """It gives a new DeviceProperties for one of `arches`."""
    native_profile: Lazy[Callable[[], DeviceProperties] | None] = Lazy()
    """That of the machine's own device, for the architecture `native`."""
    ceiling: Lazy[Callable[[DeviceProperties], DeviceProperties] | None] = Lazy()
    """The most that an edited profile may offer, if a device can have more than `profile` says."""
    fallbacks: Lazy[Callable[[str], Sequence[DeviceProperties]] | None] = Lazy()
    """Poorer profiles of an architecture, the best first. Bundles have code for these too."""
    machine: Lazy[Callable[[str], object] | None] = Lazy()
    """Whatever shapes an architecture's code besides its profile. It joins the cache's key."""
    toolchain: Lazy[Callable[[str], object] | None] = Lazy()
    """Identifies the outside programs that make a format's code. It joins the cache's key."""
    max_loop_depth: int | None = None
    """The support check refuses loops that are nested more deeply."""
    emulates_planes: bool = False
    """Whether a kernel's planes may have another size than the hardware's."""

    pipeline: Lazy[Sequence[Pass]] = Lazy()
    matrices: Lazy[type[MatrixLowering]] = Lazy()
    emitter: Lazy[type[Emitter]] = Lazy()
    stages: Mapping[str, Language]
    """The language of each stage that the emitter dumps, by its name."""
    abi: Abi

    runtime: Lazy[type[Runtime] | None] = Lazy()
    """None for a target that only compiles."""
    start: Lazy[Callable[[type[Runtime], DeviceId], Device] | None] = Lazy()
    """It starts a device in the runtime's stead, if that takes the compiler, as Vulkan's probes do."""
    dlpack_type: int | None = None
    """DLPack's number for the devices' own memory. A kernel that is given such an array runs there."""
    device_pattern: str = "[0-9]{1,9}"
    """What may follow the colon in the name of a device."""
    rank: Lazy[Callable[[Artifact, str], tuple[int, ...]] | None] = Lazy()
    """How well an artifact suits a chip; empty if it cannot run there. The default follows `arches`."""
    requirement: Lazy[Callable[[Artifact], str] | None] = Lazy()
    """What an artifact needs besides its architecture, in a few words for a message."""
    plugin: str = ""
    """For a target from an entry point, a digest of its package. It joins the cache's key."""

    @property
    def loaded_format(self) -> str:
        return self.formats[-1]

    @property
    def names(self) -> tuple[str, ...]:
        """Its own, and those of its formats and architectures."""
        return self.name, *self.formats, *self.arch_choices, *self.arch_variants

    @property
    def arch_choices(self) -> tuple[str, ...]:
        """What `--arch` takes, the default first."""
        native = [NATIVE] if vars(self)["native_profile"] else []
        return tuple(dict.fromkeys([self.default_arch, *self.arches, *native]))
