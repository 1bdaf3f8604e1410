"""`@cubec.kernel`: a Python function that is specialised, compiled and launched for its arguments."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial, update_wrapper
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from cubec.clients import Client
from cubec.diagnostics import CompileError, CubecError, LaunchError
from cubec.lang.calls import checked_call, mistyped_keyword
from cubec.lang.methods import bound
from cubec.lang.modules import module_of
from cubec.lang.parameters.variants import LoadedKernel, PythonVariant, Splitter, and_same_fields
from cubec.lang.passes import added_arguments, split_arguments
from cubec.lang.pickling import Picklable
from cubec.lang.session import without_our_frames
from cubec.lang.specialising import OWN_KEYWORDS, Specialiser
from cubec.lang.translator.funcs import Func, PythonFunc
from cubec.options import Passes, listed_passes
from cubec.runtime.bound import BoundLaunch, Call
from cubec.runtime.dry_runs import THIS_THREAD
from cubec.runtime.interop.registry import entry_point
from cubec.runtime.kernel import Kernel
from cubec.target.device import DeviceProperties
from cubec.target.profiles import properties as profile_of

if TYPE_CHECKING:
    from cubec.ir import Module

Size = int | str
"""A number, or the name of a `Comptime` parameter."""

_EXAMPLE = "write @cubec.kernel(cube_dim=256)"
_MAX_EARLIER = 3
_Launched = tuple[Callable[[], bool], Any, Client | None, Splitter | None]


@checked_call(_EXAMPLE)
def kernel(
    *,
    cube_dim: Size | Sequence[Size],
    index: int | None = None,
    plane_dim: Size | None = None,
    cluster_dim: Size | Sequence[Size] | None = None,
    max_registers: Size | None = None,
    fast_math: bool | Sequence[str] = False,
    mode: str | None = None,
    opt_level: int = 2,
    passes: Passes | None = None,
) -> Callable[[Callable[..., None]], PythonKernel]:
    """Marks a function as a kernel. A size may be the name of one of its `Comptime` parameters.

    With no `mode`, a launch validates. If `passes` add parameters, their arguments follow the function's.
    """
    if cube_dim is None:
        raise CompileError.at(None, "a kernel needs its cube_dim", _EXAMPLE)
    sizes = {
        "cube_dim": cube_dim,
        "plane_dim": plane_dim,
        "cluster_dim": cluster_dim,
        "max_registers": max_registers,
    }
    flags = [fast_math] if isinstance(fast_math, str) else fast_math
    attributes = {"index": index, "fast_math": flags}
    options = {"mode": mode, "opt_level": opt_level, "passes": listed_passes(passes)}

    @without_our_frames
    def decorate(function: Callable[..., None]) -> PythonKernel:
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__  # The name of its first parameter says which it is.
        return PythonKernel(Func(function, sys._getframe(2)), sizes, attributes, options)

    return decorate


@checked_call("write @cubec.func, with no parentheses")
def func(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function that kernels call, whose control flow may depend on run-time values."""
    return PythonFunc(Func(function, sys._getframe(3)))


class PythonKernel(Picklable):
    """What `@cubec.kernel` gives."""

    __name__: str

    def __init__(
        self, func: Func, sizes: dict[str, Any], attributes: dict[str, Any], options: dict[str, Any]
    ) -> None:
        self._func = func
        self._sizes, self._attributes, self._options = sizes, attributes, options
        self._specialiser = Specialiser(func, sizes, attributes, options)
        self._with_attributes: dict[Hashable, PythonKernel] = {}
        self._last: _Launched = (bool, None, None, None)
        """What the last launch used. `bool()` is false, so the first takes the long way."""
        self._earlier: list[_Launched] = []
        """For calls that take turns, as two instances' do."""
        update_wrapper(self, func.function)

    @entry_point
    def launch(
        self,
        cube_count: Any,
        *args: Any,
        stream: object = None,
        client: Client | None = None,
        **keywords: Any,
    ) -> None:
        """Runs on the device of its arrays, or on `client`. Arguments follow the function's signature."""
        unchanged, loaded, last_client, run_time_part = self._last
        try:
            if client is last_client and unchanged():
                run_time = run_time_part(args, keywords) if run_time_part else None if keywords else args
                # A fast launch launches only with arguments of the classes, dtypes and device that it knows.
                if run_time is not None and loaded._fast_launch(cube_count, run_time, stream):
                    return
            for unchanged, loaded, last_client, run_time_part in self._earlier:
                run_time = run_time_part(args, keywords) if run_time_part else None if keywords else args
                is_same = run_time is not None and client is last_client and unchanged()
                if is_same and loaded._fast_launch(cube_count, run_time, stream):
                    return
            if record := THIS_THREAD.recorder:
                record(self, cube_count, args, keywords | {"stream": stream, "client": client})
                return
            variant, run_time = self._variant(args, keywords, client, stream)
            variant.kernel.launch(cube_count, *run_time, stream=stream)
        except CubecError as error:
            error.__traceback__ = None  # As without_our_frames does, but at no cost to a launch.
            raise
        splitter = variant.splitter(self._func.signature, len(args), tuple(keywords))
        used = variant.unchanged, variant.kernel, client, splitter
        earlier = [each for each in (self._last, *self._earlier) if each != used and each[1]]
        self._last, self._earlier = used, earlier[:_MAX_EARLIER]

    @without_our_frames
    def bind(self, cube_count: Any, *args: Any, client: Client | None = None, **keywords: Any) -> BoundLaunch:
        """Compiles and checks a launch now, and returns a function that runs it."""
        variant, flat = self._variant(args, keywords, client)
        launch = partial(self.launch, cube_count, client=client)
        named = dict(zip(variant.nodes, args, strict=False)) | keywords
        given = [(node, named[node.path]) for node in variant.run_time if node.path in named]
        unchanged = and_same_fields(variant.unchanged, given)
        call = Call(launch, [*variant.nodes, *variant.added], args, keywords, unchanged, variant.sizes.read)
        return BoundLaunch(variant.kernel, cube_count, flat, call)

    @without_our_frames
    def load(self, *args: Any, client: Client | None = None, **keywords: Any) -> Kernel:
        """The compiled kernel that `launch` would use. It takes the run-time arguments alone."""
        variant, flat = self._variant(args, keywords, client)
        variant.kernel._prepare(flat)
        if variant.is_flat:
            return variant.kernel
        defaults = [self._func.signature.parameters[node.path].default for node in reversed(variant.run_time)]
        last = list(takewhile(lambda default: default is not inspect.Parameter.empty, defaults))[::-1]
        owner = args[:1] if self._specialiser.owner else ()
        return LoadedKernel(variant.kernel, variant.run_time, variant.sizes, owner, last)

    @without_our_frames
    def module(self, properties: DeviceProperties | None = None, /, **choices: Any) -> Module:
        """Its IR for a device, by default this CPU, after any of its `passes`.

        `choices` set type variables and `Comptime`s, and say what else a launch would find in its arguments.
        """
        return self._module(properties, choices, ())

    def _module(self, properties: object, choices: dict[str, Any], owner: Sequence[Any]) -> Module:
        self._specialiser.refresh()
        if not isinstance(properties, DeviceProperties | None):
            place, remedy = self._func.source.place(self._func.definition), 'pass cubec.properties("sm_90")'
            raise CompileError.at(place, f"module takes DeviceProperties, not {properties!r}", remedy)
        return module_of(self._specialiser, properties or profile_of("host"), choices, owner)

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        return bound(self, self._specialiser.owner, instance, kind)

    @without_our_frames
    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise LaunchError(f"a kernel is launched, not called: write {self.__name__}.launch(cube_count, …)")

    def _constructor_arguments(self) -> tuple[Any, ...]:
        return self._func, self._sizes, self._attributes, self._options

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}>"

    def _with(self, **attributes: Any) -> PythonKernel:
        """The same function with other attributes, such as `index` or `fast_math`."""
        key = tuple(attributes.items())
        if key not in self._with_attributes:
            self._with_attributes[key] = PythonKernel(
                self._func, self._sizes, self._attributes | attributes, self._options
            )
        return self._with_attributes[key]

    def _variant(
        self,
        args: Sequence[Any],
        keywords: dict[str, Any],
        client: Client | None,
        stream: object = None,
        is_tuned: bool = False,
    ) -> tuple[PythonVariant, Sequence[Any]]:
        """With its flat arguments."""
        self._specialiser.refresh()
        signature = self._func.signature
        more: Sequence[Any] = ()
        more_by_name: dict[str, Any] = {}
        if self._options["passes"]:
            args, keywords, more, more_by_name = split_arguments(signature, args, keywords)
        given = bind_arguments(self.__name__, signature, args, keywords, self._specialiser.owner)
        variant, flat = self._specialiser.variant(given, client, [*more, *more_by_name.values(), stream])
        if self._options["passes"] and not is_tuned:
            flat = [*flat, *added_arguments(self.__name__, signature, variant.added, more, more_by_name)]
        return variant, flat


def bind_arguments(
    name: str, signature: inspect.Signature, args: Sequence[Any], keywords: dict[str, Any], owner: str | None
) -> dict[str, Any]:
    """A launch's arguments by parameter, with the defaults."""
    parameters = signature.parameters
    if len(args) + len(keywords) == len(parameters):  # The usual call, for which `bind` takes too long.
        rest = list(parameters)[len(args) :]
        is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values())
        if is_plain and keywords.keys() == set(rest):
            return dict(zip(parameters, [*args, *map(keywords.get, rest)], strict=True))
    try:
        given = signature.bind(*args, **keywords)
    except TypeError as error:
        cause = mistyped_keyword(keywords, [*signature.parameters, *OWN_KEYWORDS]) or error
        names = ", ".join(each for each in signature.parameters if each != owner)
        raise LaunchError(f"kernel '{name}' takes a cube count, then ({names}): {cause}") from None
    given.apply_defaults()
    return given.arguments
