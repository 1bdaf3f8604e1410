"""What the compiler asks of each emitter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from cubec.artifact import Artifact, KernelManifest, Manifest
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.options import CompileOptions
from cubec.passes.context import Context

Dump = Callable[[str, Callable[[], str]], None]
"""Takes the name of one of the target's stages, and a function that gives its text if it is wanted."""
Described = Sequence[tuple[Kernel, KernelManifest]]
"""Each kernel, with its entry in the manifest."""


class Emitter(ABC):
    def __init__(self, options: CompileOptions) -> None:
        self.options = options

    @abstractmethod
    def is_legal(self, op: Op, kernel: Kernel) -> bool:
        """Whether `emit` takes this op as it is. It must take all that `legality.is_basic` does."""

    @abstractmethod
    def emit(self, kernels: Described, manifest: Manifest, context: Context, dump: Dump) -> str | bytes:
        """The code. It fills in the fields of the manifests that are the target's own."""

    def reassemble(self, optimised: str) -> str | None:
        """The last stage again, from an edited text of the stage of optimised LLVM IR, if it has one."""
        return None

    def resources(self, artifact: Artifact) -> dict[str, list[tuple[str, str]]]:
        """What the vendor's tools say that each kernel takes, as labels and values by its symbol."""
        return {}
