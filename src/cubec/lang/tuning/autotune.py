"""`@cubec.autotune`: a kernel that finds the best of its compile-time arguments by timing them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, update_wrapper
from itertools import islice, product
from numbers import Real
from typing import Any

from cubec.clients import Client
from cubec.diagnostics import CompileError, CubecError, LaunchError, suggestion
from cubec.lang.calls import checked_call
from cubec.lang.devices import chosen_client
from cubec.lang.kernels import PythonKernel, bind_arguments
from cubec.lang.methods import bound
from cubec.lang.parameters.nodes import Mismatch, identity
from cubec.lang.parameters.survey import is_simple
from cubec.lang.parameters.variants import PythonVariant
from cubec.lang.pickling import Picklable
from cubec.lang.session import without_our_frames
from cubec.lang.tuning.agreement import Agreement
from cubec.lang.tuning.candidates import Candidate, TuningCall, Values, by_name
from cubec.lang.tuning.keys import KeyParts, described, flat_key_parts, key_function
from cubec.lang.tuning.search import REFUSALS, Search
from cubec.runtime.bound import BoundLaunch
from cubec.runtime.dry_runs import THIS_THREAD
from cubec.runtime.interop.registry import entry_point
from cubec.support.forks import no_fork

Space = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]

_MAX_CANDIDATES = 1 << 16
_MAX_REMEMBERED = 1024
_MAX_STRUCTURES = 16
_EXAMPLE = 'write @cubec.autotune({"block": [64, 128, 256]}) above @cubec.kernel(cube_dim="block")'


@checked_call(_EXAMPLE)
def autotune(
    space: Space,
    *,
    key: Callable[..., object] | None = None,
    compare: Callable[..., object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: bool = True,
) -> Callable[[PythonKernel], TunedKernel]:
    """Marks a kernel whose `Comptime` parameters are chosen by timing.

    `space` gives each name its values, or lists whole candidates. `key` takes some of the kernel's arguments
    by name, and gives what a winner depends on; by default that is their sizes, rounded to powers of two.
    The candidates' results must agree within `rtol` and `atol`. `compare` takes some of the writable arrays
    and tuned values by name, and gives what must agree; by default that is every writable array.
    """
    candidates = _candidates(space)
    if key is not None and not callable(key):
        raise CompileError.at(None, "key is not a function", "write key=lambda x: x.shape")
    if compare is not None and not callable(compare):
        raise CompileError.at(None, "compare is not a function", "write compare=lambda out: out")
    for name, tolerance in ("rtol", rtol), ("atol", atol):
        if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
            raise CompileError.at(None, f"{name} must be a number that is not negative, not {tolerance!r}")
    return lambda kernel: TunedKernel(kernel, candidates, key, Agreement(compare, rtol, atol), progress)


class TunedKernel(Picklable):
    """What `@cubec.autotune` gives. Its arguments are the kernel's, without the tuned ones."""

    __name__: str

    def __init__(
        self,
        kernel: PythonKernel,
        space: list[Values],
        key: Callable[..., object] | None,
        agreement: Agreement,
        progress: bool,
    ) -> None:
        if not isinstance(kernel, PythonKernel):
            raise CompileError.at(None, f"autotune takes a kernel, not {kernel!r}", _EXAMPLE)
        update_wrapper(self, kernel, updated=())
        self.kernel = kernel
        self._progress = progress
        self._space, self._key = space, key
        self._search = Search(kernel, space, agreement)
        whole = kernel._func.signature
        self._signature = whole.replace(
            parameters=[each for name, each in whole.parameters.items() if name not in space[0]]
        )
        self._names = tuple(self._signature.parameters)
        self._positional = all(each.kind < each.KEYWORD_ONLY for each in self._signature.parameters.values())
        self._chosen: dict[Hashable, tuple[Candidate, object]] = {}
        """By the exact signature of a call. Each keeps the compile-time arguments, whose ids are in that."""
        self._structures: list[tuple[PythonVariant, KeyParts]] = []
        """A variant for each structure of arguments that has been seen, if some parameter has a structure."""

    @entry_point
    def launch(
        self,
        cube_count: Any,
        *args: Any,
        stream: object = None,
        client: Client | None = None,
        **keywords: Any,
    ) -> None:
        """Runs the winner once, tuning first if need be. `cube_count` may be a function of tuned values."""
        if record := THIS_THREAD.recorder:
            return record(self, cube_count, args, keywords | {"stream": stream, "client": client})
        try:
            if keywords or len(args) != len(self._names) or not self._positional:
                args = self._bind(args, keywords)
            seen = (client, self._key and self._own_key(args), *[of(args[at]) for at, of in self._key_parts])
            run_time = [args[at] for at in self._run_time_places] if self._comptime_places else args
            structure = self._structures and self._structure_key(run_time)
            winner, _ = self._chosen.get((seen, structure) if structure else seen) or (None, None)
            if winner is not None and winner.unchanged():
                try:
                    flat = run_time if winner.is_flat else winner.flat(run_time)
                    return winner.kernel.launch(winner.count(cube_count), *flat, stream=stream)
                except LaunchError:
                    pass  # Nothing has run, and another candidate may take this call.
            winner = self._choose(cube_count, args, client, stream)
            if len(self._chosen) >= _MAX_REMEMBERED:
                self._chosen.clear()
            if self._is_structured and not (
                structure and len(structure[0].leaves) == len(winner.variant.leaves)
            ):
                parts = flat_key_parts(winner.variant, self._key is None)
                self._structures = [(winner.variant, parts), *self._structures[:_MAX_STRUCTURES]]
                structure = self._structure_key(run_time)
            fixed = [args[at] for at in self._comptime_places]
            self._chosen[(seen, structure) if structure else seen] = winner, fixed
            return winner.kernel.launch(winner.count(cube_count), *winner.flat(run_time), stream=stream)
        except CubecError as error:
            error.__traceback__ = None
            raise

    @without_our_frames
    def bind(self, cube_count: Any, *args: Any, client: Client | None = None, **keywords: Any) -> BoundLaunch:
        """A bound launch of the winner. It tunes if need be."""
        args = self._bind(args, keywords)
        winner = self._choose(cube_count, args, client)
        whole = inspect.BoundArguments(self.kernel._func.signature, {})
        whole.arguments.update(zip(self._names, args, strict=True), **winner.values)
        return self.kernel.bind(winner.count(cube_count), *whole.args, client=client, **whole.kwargs)

    @without_our_frames
    def winner(self, cube_count: Any, *args: Any, client: Client | None = None, **keywords: Any) -> Values:
        """The values that `launch` would use. It tunes if need be, and leaves the arrays as they are."""
        return dict(self._choose(cube_count, self._bind(args, keywords), client).values)

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        return bound(self, self.kernel._specialiser.owner, instance, kind)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        self.kernel()

    def _constructor_arguments(self) -> tuple[Any, ...]:
        return self.kernel, self._space, self._key, self._search._agreement, self._progress

    def __repr__(self) -> str:
        return f"<autotuned kernel {self.__name__}>"

    def _bind(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        self._check_space()
        for name in keywords:
            if name in self._space[0]:
                raise LaunchError(
                    f"kernel '{self.__name__}': '{name}' is tuned; "
                    f"to choose it yourself, call {self.__name__}.kernel.launch"
                )
        owner = self.kernel._specialiser.owner
        return tuple(bind_arguments(self.__name__, self._signature, args, keywords, owner).values())

    def _check_space(self) -> None:
        """Not when it is decorated, since annotations may name what is defined later."""
        known = self.kernel._specialiser.comptime_names
        for name in self._space[0]:
            if name not in known:
                raise CompileError.at(
                    self.kernel._func.source.place(self.kernel._func.source.definition),
                    f"autotune searches '{name}', which is not a Comptime parameter of {self.__name__}",
                    suggestion(name, known) or f"declare it as {name}: Comptime[int]",
                )

    @cached_property
    def _comptime_places(self) -> list[int]:
        self._check_space()
        return [at for at, name in enumerate(self._names) if name in self.kernel._specialiser.comptime_names]

    @cached_property
    def _run_time_places(self) -> list[int]:
        return [at for at in range(len(self._names)) if at not in self._comptime_places]

    @cached_property
    def _key_parts(self) -> KeyParts:
        """Of the parameters that have no structure."""
        annotations = [self.kernel._specialiser.annotations[name] for name in self._names]
        functions = [
            identity if at in self._comptime_places else key_function(annotation, self._key is None)
            for at, annotation in enumerate(annotations)
        ]
        return [(at, of) for at, of in enumerate(functions) if of]

    @cached_property
    def _is_structured(self) -> bool:
        annotations = self.kernel._specialiser.annotations
        return not all(is_simple(annotations[self._names[at]]) for at in self._run_time_places)

    def _structure_key(self, run_time: Sequence[Any]) -> tuple[Any, ...] | None:
        for variant, parts in self._structures:
            try:
                flat = variant.flatten(run_time)
            except Mismatch:
                continue
            return variant, *[of(flat[at]) for at, of in parts]
        return None

    def _own_key(self, args: Sequence[Any]) -> str:
        assert self._key is not None
        return repr(self._key(**{name: args[at] for name, at in self._key_places.items()}))

    @cached_property
    def _key_places(self) -> dict[str, int]:
        assert self._key is not None
        return by_name(self._key, {name: at for at, name in enumerate(self._names)}, "the key")

    def _choose(
        self, cube_count: Any, args: Sequence[Any], client: Client | None, stream: object = None
    ) -> Candidate:
        run_time = [args[at] for at in self._run_time_places]
        specialiser, given = self.kernel._specialiser, dict(zip(self._names, args, strict=True))
        whole = inspect.BoundArguments(self.kernel._func.signature, {})

        def prepare(values: Values) -> Candidate:
            whole.arguments.update(zip(self._names, args, strict=True), **values)
            variant, _ = self.kernel._variant(whole.args, whole.kwargs, client, stream, is_tuned=True)
            if variant.added:
                message = (
                    f"{self.__name__} cannot be tuned, since a pass adds the parameter '{variant.added[0]}'"
                )
                raise CompileError.at(
                    None, message, f"call {self.__name__}.kernel.launch with values of your own"
                )
            return Candidate(values, variant)

        if specialiser.owner:  # Only a translation shows which attributes are among the arguments.
            for values in self._space:
                with suppress(*REFUSALS):
                    prepare(values)
                    break
        try:
            survey, _ = specialiser.survey(given)
        except Mismatch as mismatch:
            raise LaunchError(f"kernel '{self.__name__}': {mismatch}") from None
        client = chosen_client(client, [*[value for _, value in survey.open], stream])
        key = [self._own_key(args)] if self._key else []
        key += described(survey, self._names, self._key is None)
        # Threads take turns, so that they neither tune twice nor spoil each other's times.
        with no_fork:
            call = TuningCall(client, cube_count, run_time, prepare)
            return self._search.best(call, ", ".join(key), self._progress)


def _candidates(space: Space) -> list[Values]:
    choices: Iterable[Any] = space if isinstance(space, Iterable) else ()
    if isinstance(space, Mapping):
        for name, values in space.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise CompileError.at(None, f"autotune needs a list of values for '{name}'", _EXAMPLE)
        grid = product(*(islice(values, _MAX_CANDIDATES + 1) for values in space.values()))
        choices = (dict(zip(space, values, strict=True)) for values in grid)
    listed = list(islice(choices, _MAX_CANDIDATES + 1))
    if len(listed) > _MAX_CANDIDATES:
        message = f"autotune has over {_MAX_CANDIDATES:,} candidates"
        raise CompileError.at(None, message, "each is compiled and timed, so list the likely ones")
    if not listed or not all(isinstance(each, Mapping) and each for each in listed):
        raise CompileError.at(None, "autotune has no candidates to search", _EXAMPLE)
    for each in listed:
        if each.keys() != listed[0].keys():
            message = f"the candidates {listed[0]} and {each} set different parameters"
            raise CompileError.at(None, message, "give every candidate the same names")
    return [dict(each) for each in listed]
