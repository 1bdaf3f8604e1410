"""The interpreter as a device. It takes the same block of params as compiled code, so launches are alike."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from cubec.artifact import Argument, Artifact, KernelManifest
from cubec.interp.batch import Batch
from cubec.interp.cluster import NEED_STRANDS, Cluster
from cubec.interp.machine import Launch, Machine
from cubec.interp.memory import Window, host_window
from cubec.interp.reports import Reports
from cubec.interp.sanitizer.checker import Sanitizer, watch_arguments
from cubec.interp.sanitizer.orders import ClusterOrder, StepOrder
from cubec.interp.strands import Stopped
from cubec.interp.tiles import encode_map, map_window
from cubec.interp.values import Values, dtype_of
from cubec.ir import ops
from cubec.ir import types as t
from cubec.ir.core import Block, Op, Parameter
from cubec.ir.module import Function, Kernel, Module
from cubec.runtime.backend import Code
from cubec.runtime.host import HostDevice
from cubec.target.device import DeviceProperties

_MOST_UNITS = 1 << 15
"""Enough to hide Python's cost for each op, and few enough for its operands to stay in the cache."""
_MOST_BYTES = 1 << 27


@dataclass(frozen=True, repr=False)
class Program(Artifact):
    """What the interpreter loads: in place of code, a module as its author wrote it."""

    module: Module
    sanitize: bool
    step_limit: int | None


class InterpDevice(HostDevice):
    target = "interp"

    def __init__(self, name: str, properties: DeviceProperties) -> None:
        # It stands in for any device, but cannot read PTX.
        super().__init__(name, replace(properties, features=replace(properties.features, inline_ptx=False)))

    def load(self, artifact: Artifact, kernel: KernelManifest) -> Code:
        assert isinstance(artifact, Program)
        function = artifact.module.functions[kernel["name"]]
        assert isinstance(function, Kernel)
        in_step = not any(isinstance(op, NEED_STRANDS) for op in _reachable(function.body, set()))
        cubes = cubes_in_a_batch(function) if in_step else math.prod(function.cluster_dim)
        return Code(partial(self._launch, artifact, function, kernel, in_step, cubes), kernel)

    def encode_tensor_map(
        self, argument: Argument, address: int, shape: Sequence[int], strides: Sequence[int]
    ) -> bytes:
        return encode_map(address, shape, strides)

    def _launch(
        self,
        program: Program,
        kernel: Kernel,
        manifest: KernelManifest,
        in_step: bool,
        most_cubes: int,
        x: int,
        y: int,
        z: int,
        params: bytes,
        stream: int,
    ) -> None:
        words = _words(manifest, params)
        arguments = [_argument(param, words, kernel.index_bits) for param in kernel.params]
        fault_buffer = int.from_bytes(words.get(("faults", "fault_buffer"), [b""])[0], "little")
        reports, mode, sanitizer = Reports(kernel.symbol), program.manifest["options"]["mode"], None
        if program.sanitize:
            sanitizer, arguments = Sanitizer(reports, _passes_messages(kernel)), watch_arguments(arguments)
        launch = Launch(mode, reports, sanitizer, program.step_limit, manifest["sites"], fault_buffer)
        helpers = 0 if in_step else most_cubes * (_barriers_of(kernel) + -(-kernel.units // kernel.plane_dim))
        registers = 0 if in_step else ops.registers_at_start(kernel.units, _reachable(kernel.body, set()))
        with np.errstate(all="ignore"), suppress(Stopped):
            for first in range(0, x * y * z, most_cubes):
                cubes = min(most_cubes, x * y * z - first)
                shape = kernel.cube_dim, kernel.plane_dim, kernel.index_bits
                batch = Batch(*shape, (x, y, z), first, cubes, kernel.cluster_dim)
                if sanitizer:
                    sanitizer.begin(StepOrder(batch) if in_step else ClusterOrder(batch, helpers))
                if in_step:
                    Machine(batch, launch).call(kernel, arguments, batch.everyone)
                else:
                    Cluster(batch, registers, launch).run(kernel, arguments)
        self.faults.add(reports.lines, reports.dropped, reports.fault)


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


def cubes_in_a_batch(kernel: Kernel) -> int:
    @cache
    def bytes_of_cube(function: Function) -> int:
        total = 0
        for op in function.body.all_ops():
            total += bytes_of_cube(op.detail) if isinstance(op, ops.Call) else 0
            for ty in (output.ty for output in op.outputs):
                if t.is_value(ty) or (isinstance(ty, t.Array) and ty.space is t.Space.LOCAL):
                    total += t.size_of(ty, kernel.index_bits) * kernel.units
                elif isinstance(ty, t.Array):
                    total += t.size_of(ty, kernel.index_bits)
        return total

    if _may_wait_for_a_cube(kernel):
        return 1
    return max(min(_MOST_UNITS // kernel.units, _MOST_BYTES // (bytes_of_cube(kernel) + 1)), 1)


def _may_wait_for_a_cube(kernel: Kernel) -> bool:
    """Whether a loop may spin until an atomic changes. In step, the cube that it waits for would wait too.

    When cubes run one at a time, any that is known to have started has finished.
    """
    return any(
        isinstance(op, ops.AtomicAccess) and op.is_used and op.container.space is t.Space.GLOBAL
        for loop in _reachable(kernel.body, set())
        if isinstance(loop, ops.Repetition) and ops.escaping_jumps(loop.body)
        for op in _reachable(loop.body, set())
    )


def _passes_messages(kernel: Kernel) -> bool:
    """Whether a fence can order anything: it takes one atomic to post, and one to find the post."""
    everything = list(_reachable(kernel.body, set()))
    atomics = [op for op in everything if isinstance(op, ops.AtomicAccess)]
    return (
        any(isinstance(op, ops.Fence) for op in everything)
        and any(op.writes for op in atomics)
        and any(op.is_used for op in atomics)
    )


def _barriers_of(function: Function) -> int:
    count = 0
    for op in function.body.all_ops():
        if isinstance(op, ops.Call):
            count += _barriers_of(op.detail)
        elif (
            isinstance(op, ops.Alloc) and isinstance(op.container, t.Array) and op.container.item == t.BARRIER
        ):
            count += int(op.container.length)
    return count


def _reachable(block: Block, seen: set[Function]) -> Iterator[Op]:
    for op in block.all_ops():
        yield op
        if isinstance(op, ops.Call) and op.detail not in seen:
            seen.add(op.detail)
            yield from _reachable(op.detail.body, seen)
