"""The interpreter as a device. It takes the same block of params as compiled code, so launches are alike."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cubec import types as t
from cubec.artifact import Argument, Artifact, KernelManifest
from cubec.diagnostics import DeviceError, LaunchError
from cubec.interp.batch import CubeBatch, Extents
from cubec.interp.cluster import Cluster
from cubec.interp.fibers import Stopped
from cubec.interp.machine import LaunchState, Machine
from cubec.interp.memory import Window, host_window
from cubec.interp.plans import BatchPlan
from cubec.interp.reports import Reports
from cubec.interp.sanitizer.checker import Sanitizer, with_shadows
from cubec.interp.sanitizer.orders import ClusterOrder, StepOrder
from cubec.interp.sanitizer.stamps import MOST_AGENTS
from cubec.interp.tiles import encode_map, map_window
from cubec.interp.values import Values, dtype_of
from cubec.ir.core import Parameter
from cubec.ir.functions import Kernel
from cubec.ir.module import Module
from cubec.ir.recursion import deep_recursion
from cubec.runtime.device import Code
from cubec.runtime.host import HostDevice
from cubec.target.device import DeviceProperties


@dataclass(frozen=True, repr=False)
class InterpArtifact(Artifact):
    """What the interpreter loads: in place of code, a module as its author wrote it."""

    module: Module
    sanitize: bool
    step_limit: int | None


class InterpDevice(HostDevice):
    target = "interp"

    def __init__(self, name: str, properties: DeviceProperties) -> None:
        # It stands in for any device, but cannot read PTX.
        super().__init__(name, replace(properties, features=replace(properties.features, inline_ptx=False)))

    @deep_recursion()
    def load(self, artifact: Artifact, kernel: KernelManifest) -> Code:
        assert isinstance(artifact, InterpArtifact)
        function = artifact.module.functions[kernel["name"]]
        assert isinstance(function, Kernel)
        return Code(partial(self._launch, artifact, BatchPlan(function), kernel), kernel)

    def resident_cubes(self, code: Code) -> int:
        """Two clusters, so that even in a small launch each cube has several turns."""
        return 2 * code.kernel.get("cluster_dim", [1])[0]

    def encode_tensor_map(
        self, argument: Argument, address: int, shape: Sequence[int], strides: Sequence[int]
    ) -> bytes:
        return encode_map(address, shape, strides)

    def _launch(
        self,
        program: InterpArtifact,
        plan: BatchPlan,
        manifest: KernelManifest,
        x: int,
        y: int,
        z: int,
        params: bytes,
        stream: int,
    ) -> None:
        kernel, words = plan.kernel, _words(manifest, params)
        arguments = [_argument(param, words, kernel.index_bits) for param in kernel.params]
        fault_buffer = int.from_bytes(words.get(("faults", "fault_buffer"), [b""])[0], "little")
        reports, mode = Reports(manifest), program.manifest["options"]["mode"]
        sanitizer = Sanitizer(reports, plan.passes_messages, kernel.scatter_of) if program.sanitize else None
        if sanitizer and x * y * z * (kernel.units + plan.helpers // plan.cubes) > MOST_AGENTS:
            raise LaunchError(
                f"kernel '{kernel.symbol}': {x * y * z * kernel.units} units are more than the sanitizer "
                "can tell apart; launch fewer, or pass sanitize=False"
            )
        requested = [int.from_bytes(word, "little") for word in words.get(("cubes", "requested"), ())]
        launch = LaunchState(
            mode, reports, sanitizer, program.step_limit, manifest["sites"], fault_buffer, requested
        )
        try:
            _run(plan, launch, (x, y, z), with_shadows(arguments) if sanitizer else arguments)
        except MemoryError:
            remedy = "use a smaller cube_dim or smaller arrays" + ", or sanitize=False" * program.sanitize
            raise DeviceError(
                f"kernel '{kernel.symbol}': the interpreter ran out of memory; {remedy}"
            ) from None
        finally:
            self.faults.add_output(reports.lines, reports.dropped)
        if reports.fault is not None:
            self.faults.fail(reports.fault)


@deep_recursion()
def _run(
    plan: BatchPlan, launch: LaunchState, cube_count: Extents, arguments: Sequence[Values | Window]
) -> None:
    kernel, total = plan.kernel, math.prod(cube_count)
    shape = kernel.cube_dim, kernel.plane_dim, kernel.index_bits
    with np.errstate(all="ignore"), suppress(Stopped):
        for first in range(0, total, plan.cubes):
            batch = CubeBatch(*shape, cube_count, first, min(plan.cubes, total - first), kernel.cluster_dim)
            if launch.sanitizer:
                launch.sanitizer.begin(
                    StepOrder(batch) if plan.in_step else ClusterOrder(batch, plan.helpers)
                )
            if plan.in_step:
                Machine(batch, launch).call(kernel, arguments, batch.everyone)
            else:
                Cluster(batch, plan.registers, launch).run(kernel, arguments)


def _words(manifest: KernelManifest, params: bytes) -> dict[tuple[str, str], list[bytes]]:
    """The bytes of each param, by the name of its argument and its role, axis after axis."""
    words: dict[tuple[str, str], list[bytes]] = {}
    for param in manifest["params"]:
        opaque = {"ptr": 8, "tensor_map": 128}.get(param["type"])
        size = opaque or t.size_of(t.parse_type(param["type"]), manifest["index_bits"])
        words.setdefault((param["name"], param["role"]), []).append(params[param["offset"] :][:size])
    return words


def _argument(
    param: Parameter, words: dict[tuple[str, str], list[bytes]], index_bits: int
) -> Values | Window:
    name = param.name or ""
    if isinstance(param.ty, t.TensorMap):
        return map_window(param, words[name, "tensor_map"][0], index_bits)
    if not isinstance(param.ty, t.Container):
        return np.frombuffer(words[name, "scalar"][0], dtype_of(param.ty, index_bits))[None, :]
    pointer, length, shape, strides = (
        [int.from_bytes(word, "little") for word in words.get((name, role), ())]
        for role in ("pointer", "length", "shape", "stride")
    )
    return host_window(param, pointer[0], shape or length, strides or [1], index_bits)
