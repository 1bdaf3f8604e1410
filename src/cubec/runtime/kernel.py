"""A kernel that can be launched: it checks its arguments, and picks the code that runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cubec.artifact import Artifact, KernelManifest
from cubec.diagnostics import CompileError, DeviceError, LaunchError, suggestion
from cubec.runtime.arguments import ArgumentCheck, ArrayRules
from cubec.runtime.arrays import Array
from cubec.runtime.borrowing import borrow, callers_stream
from cubec.runtime.bound import BoundLaunch, Call
from cubec.runtime.cube_counts import CubeCountCheck
from cubec.runtime.device import Device, Resources
from cubec.runtime.dry_runs import THIS_THREAD
from cubec.runtime.errors import BadType
from cubec.runtime.fast_launch import FastLaunch, kind_of, write_fast_launch
from cubec.runtime.interop.registry import entry_point, is_foreign_array
from cubec.runtime.launch_writer import never
from cubec.runtime.memory import ArrayAccess
from cubec.runtime.ordering import Uses
from cubec.runtime.readback import is_scalar_array, number_in, read_back
from cubec.runtime.streams import Stream
from cubec.runtime.variants import Compiler, Variants, check_fit

_MAX_FAST_LAUNCHES = 16


class Kernel:
    """A kernel on one device, ready to launch. `client.kernel` makes one."""

    def __init__(self, device: Device, source: Artifact | Compiler, name: str | None = None) -> None:
        if isinstance(source, Artifact):
            check_fit(source, device)
            kernels = {kernel["name"]: kernel for kernel in source.manifest["kernels"]}
            manifest: KernelManifest = kernels[choose_kernel(list(kernels), name)]
        else:
            manifest = source.check()
        self.name = manifest["name"]
        self._device = device
        self._arguments = ArgumentCheck(self.name, manifest["arguments"], device)
        self._counts = CubeCountCheck(manifest, device.properties)
        self._variants = Variants(device, manifest, self._arguments, source)
        self._fast_launch: FastLaunch = never
        self._fast_launches: dict[tuple[object, ...], tuple[object, FastLaunch]] = {}
        """By the kinds of the arguments, with the variants that each was written for."""
        self._origin: Callable[[], Kernel] | None = None
        """What loads this kernel again, in any process. The client sets it, and it pickles."""

    @property
    def artifact(self) -> Artifact:
        """Its code for any arguments. A kernel that specialises compiles that when it is first asked for."""
        return self._variants.general().artifact

    @property
    def resources(self) -> Resources:
        """Its registers, spills and shared bytes."""
        return (self._variants.choices or [self._variants.general()])[0].resources

    @entry_point
    def launch(self, cube_count: int | Sequence[int] | Array, *args: object, stream: object = None) -> None:
        """Runs `cube_count` cubes: an int, up to three, or an array of up to three uint32.

        Raises LaunchError for a wrong argument, before anything runs.
        """
        if self._fast_launch(cube_count, args, stream):
            return
        if record := THIS_THREAD.recorder:
            record(self, cube_count, args, {"stream": stream})
        else:
            self._launch_checked(cube_count, args, stream)

    @entry_point
    def bind(self, cube_count: int | Sequence[int] | Array, *args: object) -> BoundLaunch:
        """Checks a launch now, and returns a function that runs it."""
        call = Call(partial(self.launch, cube_count), self._arguments.names, args)
        return BoundLaunch(self, cube_count, args, call)

    def _launch_checked(self, cube_count: Any, args: Sequence[object], stream: object) -> None:
        device, uses = self._device, Uses()
        device.check_ready()
        try:
            device.as_stream(stream)
        except DeviceError as error:
            raise LaunchError(f"kernel '{self.name}': {error}") from None
        count, taken = self._count(cube_count, uses), self._taken(args, uses)
        scalar_arrays = self._scalar_arrays(count, taken)
        for array in scalar_arrays:
            uses.add_scalar(array)
        if isinstance(count, Array) or (scalar_arrays and device.capture):
            self._check_unread(taken)
            if not self._variants.is_tiled:
                self._variants.general()
            uses.submit(device, stream, [partial(self._read_and_run, count, taken)])
            return
        if scalar_arrays:
            count, taken = self._read(count, taken, None)
        count, values = self._counts.check(count), self._arguments.check(taken)
        if 0 not in count:
            uses.submit(device, stream, [self._variants.choose((*count, *values)).packed(count, values)])
            if not (scalar_arrays or device.capture):
                self._learn(args)

    def _taken(self, args: Sequence[object], uses: Uses) -> list[object]:
        taken = list(args)
        for place, (rules, value) in enumerate(zip(self._arguments.rules, args, strict=False)):
            if isinstance(rules, ArrayRules):
                try:
                    taken[place] = self._take(value, rules.mutable, uses)
                except BufferError as error:
                    raise self._arguments.error(place, f"cannot take this array: {error}") from None
        return taken

    def _prepare(self, args: Sequence[object], count: tuple[int, int, int] | None = None) -> None:
        """Compiles what a launch with these arguments will need."""
        try:
            values = self._check_unread(self._taken(args, Uses()))
        except LaunchError:
            if not self._variants.is_tiled:
                self._variants.general()  # They served only to give the types.
        else:
            if not self._scalar_arrays(count, args):
                self._variants.choose((*count, *values)) if count else self._variants.anticipate(values)

    def _take(self, value: object, writes: bool, uses: Uses) -> object:
        """Notes an argument's memory. Another framework's array becomes an Array."""
        access = ArrayAccess.UPDATE if writes else ArrayAccess.READ
        if isinstance(value, np.ndarray):
            uses.others.append(value)
        elif isinstance(value, Array):
            uses.add(value._memory, writes)
            uses.add_operand(value, access)
        elif is_foreign_array(value):
            has_stream = callers_stream(self._device, value) is not None
            array = borrow(self._device, value, ordered_by_caller=has_stream)
            uses.add_operand(array, access)
            if has_stream:
                uses.frameworks[type(value)] = value
                uses.others.append(array)
            else:
                uses.add(array._memory, writes)
                uses.must_finish |= writes
            return array
        return value

    def _count(self, given: Any, uses: Uses) -> Any:
        """An array of counts as an Array. If it is made of 0-d arrays, they have yet to be read."""
        if not is_foreign_array(given) or not len(getattr(given, "shape", ())):
            return given if self._scalar_arrays(given, ()) else self._counts.check(given)
        try:
            array = self._take(given, False, uses)
            array = array if isinstance(array, Array) else borrow(self._device, array)
            if array._device is not self._device:
                raise BufferError(f"it is on {array.device}, not on {self._device.name}")
            if array.dtype != np.uint32 or array.shape not in ((1,), (2,), (3,)):
                raise BufferError(f"it holds {array.dtype}{list(array.shape)}, not 1 to 3 uint32")
        except BufferError as error:
            raise LaunchError(f"kernel '{self.name}': the cube count cannot be this array: {error}") from None
        return array

    # Numbers that are in arrays

    def _scalar_arrays(self, count: Any, args: Sequence[object]) -> list[object]:
        numbers = [*count] if isinstance(count, tuple | list) else [count]
        numbers += [args[place] for place in self._arguments.scalar_places if place < len(args)]
        return [each for each in numbers if type(each) not in (int, float) and is_scalar_array(each)]

    def _check_unread(self, taken: Sequence[object]) -> list[Any]:
        """Checks all but the scalars that are in arrays, whose values come out as zeros."""
        check = self._arguments
        return check.check(
            [
                check.zero(place) if place in check.scalar_places and is_scalar_array(value) else value
                for place, value in enumerate(taken)
            ]
        )

    def _read(self, count: Any, args: Sequence[object], stream: Stream | None) -> tuple[Any, list[object]]:
        """The host must see a count, to hold it to the device's limits and the kernel's index."""
        try:
            if isinstance(count, Array):
                count = read_back(count, stream).tolist()
            count = [
                number_in(axis, stream) for axis in (count if isinstance(count, tuple | list) else [count])
            ]
            scalars = self._arguments.scalar_places
            return count, [number_in(arg, stream) if at in scalars else arg for at, arg in enumerate(args)]
        except BufferError as error:
            raise LaunchError(f"kernel '{self.name}': cannot read a number from an array: {error}") from None

    def _read_and_run(self, count: Any, taken: Sequence[object], stream: Stream) -> None:
        count, taken = self._read(count, taken, stream)
        count, values = self._counts.check(count), self._arguments.check(taken)
        if 0 not in count:
            variants = self._variants
            variant = variants.choose((*count, *values)) if variants.is_tiled else variants.general()
            variant.packed(count, values)(stream)

    def _learn(self, args: Sequence[object]) -> None:
        """Writes a fast launch the second time that such arguments come, since many kernels run only once."""
        key, choices = tuple(map(kind_of, args)), self._variants.choices
        if key in self._fast_launches:
            written_for, fast_launch = self._fast_launches[key]
            if written_for is not choices:
                fast_launch = write_fast_launch(self._device, self._counts, self._arguments, choices, args)
                self._fast_launches[key] = choices, fast_launch
            self._fast_launch = fast_launch
        elif len(self._fast_launches) < _MAX_FAST_LAUNCHES:
            self._fast_launches[key] = None, never

    def __reduce__(self) -> tuple[Callable[[], Kernel], tuple[()]]:
        if self._origin is None:
            raise BadType(f"a kernel of {self._device.name} cannot be pickled; pickle its module")
        return self._origin, ()

    def __repr__(self) -> str:
        return f"<Kernel {self.name} on {self._device.name}>"


def choose_kernel(names: Sequence[str], name: str | None) -> str:
    """The kernel that `name` picks; with no name, the only one."""
    if name is None and len(names) == 1:
        return names[0]
    if name is not None and name in names:
        return name
    if not names:
        raise CompileError.at(None, "there is no kernel to load")
    choices = f"the kernels are: {', '.join(names)}"
    if name is None:
        raise CompileError.at(None, f"there are {len(names)} kernels, so name the one to load", choices)
    raise CompileError.at(None, f"there is no kernel named '{name}'", suggestion(name, names), choices)
