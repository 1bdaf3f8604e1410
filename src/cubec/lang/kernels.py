"""`@cubec.kernel`: a Python function that is specialised, compiled and launched for its arguments."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import numpy as np

from cubec import types as t
from cubec.clients import Client
from cubec.clients import client as client_named
from cubec.diagnostics import CompileError, CubecError, LaunchError, suggestion
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.lang.calls import checked_call, mistyped_keyword
from cubec.lang.passes import added_arguments, rewritten, split_arguments
from cubec.lang.session import Misuse, without_our_frames
from cubec.lang.translator.errors import errors_at
from cubec.lang.translator.funcs import Func, PythonFunc
from cubec.lang.translator.translation import Specialisation, translate
from cubec.lang.values.annotations import COMPTIME, TypeForm, ValueType, resolve
from cubec.options import CompileOptions, Passes, listed_passes
from cubec.runtime.arrays import Array
from cubec.runtime.bound import BoundLaunch, Call
from cubec.runtime.dtypes import DTYPE_NAMES
from cubec.runtime.interop.registry import adapter_for, entry_point
from cubec.runtime.kernel import Kernel
from cubec.runtime.readback import is_scalar_array
from cubec.runtime.streams import Stream
from cubec.target.device import DeviceProperties
from cubec.target.profiles import properties as profile_of
from cubec.target.registry import CPU, CUDA, TARGETS, load_plugins

if TYPE_CHECKING:
    from cubec.ir import Module

Size = int | str
"""A number, or the name of a `Comptime` parameter."""

ELEMENT_OF = {
    DTYPE_NAMES[element]: element
    for element in t.ELEMENTS.values()
    if element not in (t.INDEX, t.FLEX32, t.TF32)
}
"""By the name of a NumPy dtype."""
LAUNCH_MODE = "validate"
_OWN_KEYWORDS = ("stream", "client")
_EXAMPLE = "write @cubec.kernel(cube_dim=256)"
_MAX_VARIANTS = 1024
_MAX_RECENT = 16
_DLPACK_CPU = 1
_Splitter = Callable[[Sequence[Any], dict[str, Any]], Sequence[Any] | None]


class _Compiled(NamedTuple):
    kernel: Kernel
    unchanged: Callable[[], bool]
    comptime: dict[str, Any]
    write_only: frozenset[int]
    """The places of the run-time arguments that it stores to and never reads."""
    added: tuple[str, ...]
    """The names of the parameters that its passes have added."""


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
        return PythonKernel(Func(function, sys._getframe(2)), sizes, attributes, options)

    return decorate


@checked_call("write @cubec.func, with no parentheses")
def func(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function that kernels call, whose control flow may depend on run-time values."""
    return PythonFunc(Func(function, sys._getframe(3)))


class PythonKernel:
    """What `@cubec.kernel` gives."""

    __name__: str

    def __init__(
        self, func: Func, sizes: dict[str, Any], attributes: dict[str, Any], options: dict[str, Any]
    ) -> None:
        self._func = func
        self._sizes, self._attributes, self._options = sizes, attributes, options
        self._variants: dict[Hashable, _Compiled] = {}
        self._recent: dict[Hashable, Kernel] = {}
        self._with_attributes: dict[Hashable, PythonKernel] = {}
        self._last: tuple[Callable[[], bool], Any, Client | None, _Splitter | None] = (bool, None, None, None)
        """What the last launch used. `bool()` is false, so the first takes the long way."""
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
            if stream is None and client is last_client and unchanged():
                run_time = run_time_part(args, keywords) if run_time_part else None if keywords else args
                # A fast launch launches only with arguments of the classes, dtypes and device that it knows.
                if run_time is not None and loaded._fast_launch(cube_count, run_time):
                    return
            variant, run_time = self._variant(args, keywords, client, stream)
            variant.kernel.launch(cube_count, *run_time, stream=stream)
        except CubecError as error:
            error.__traceback__ = None  # As without_our_frames does, but at no cost to a launch.
            raise
        places = [place for place, name in enumerate(self._annotations) if name in variant.comptime]
        if len(run_time) == len(args) - sum(place < len(args) for place in places):
            fixed = {place: args[place] for place in places if place < len(args)}
            splitter = _splitter(len(args), fixed, keywords) if fixed or keywords else None
            self._last = variant.unchanged, variant.kernel, client, splitter

    @without_our_frames
    def bind(self, cube_count: Any, *args: Any, client: Client | None = None, **keywords: Any) -> BoundLaunch:
        """Compiles and checks a launch now, and returns a function that runs it."""
        variant, run_time = self._variant(args, keywords, client)
        launch = partial(self.launch, cube_count, client=client)
        call = Call(launch, [*self._annotations, *variant.added], args, keywords, variant.unchanged)
        return BoundLaunch(variant.kernel, cube_count, run_time, call)

    @without_our_frames
    def load(self, *args: Any, client: Client | None = None, **keywords: Any) -> Kernel:
        """The compiled kernel that `launch` would use. It takes the run-time arguments alone."""
        variant, run_time = self._variant(args, keywords, client)
        variant.kernel._prepare(run_time)
        return variant.kernel

    @without_our_frames
    def module(self, properties: DeviceProperties | None = None, /, **choices: Any) -> Module:
        """Its IR for a device, by default this CPU, after any of its `passes`.

        `choices` set type variables and `Comptime`s.
        """
        variables = {variable.__name__: variable for variable in self._type_variables.values()}
        bound: dict[object, Any] = {}
        self._refresh()
        with errors_at(self._func.source.place(self._func.definition)):
            if not isinstance(properties, DeviceProperties | None):
                raise Misuse(f"{properties!r} is no device's properties", 'pass cubec.properties("sm_90")')
            known = [*variables, *self._comptime_names]
            for name in choices.keys() - known:
                hint = suggestion(name, known) or f"it has: {', '.join(known) or 'none'}"
                raise Misuse(f"{self.__name__} has no choice '{name}'", hint)
            defaults = {name: self._func.signature.parameters[name].default for name in self._comptime_names}
            given = defaults | choices
            for name in (*self._comptime_names, *variables):
                if (value := given.get(name, inspect.Parameter.empty)) is inspect.Parameter.empty:
                    remedy = f"give {name}=…, or -D {name}=… to the command"
                    raise Misuse(f"{self.__name__} needs a value for {name}", remedy)
                bound[variables.get(name, name)] = resolve(value, {}) if name in variables else value
        return self._translate(properties or profile_of("host"), bound)[0]

    @without_our_frames
    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise LaunchError(f"a kernel is launched, not called: write {self.__name__}.launch(cube_count, …)")

    def __reduce__(self) -> str:
        """By name, as a function is."""
        return self._func.function.__qualname__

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

    # The signature

    def _refresh(self) -> None:
        definition = self._func.definition
        self._func.refresh()
        if self._func.definition is not definition:
            for cached in ("_annotations", "_comptime_names", "_type_variables"):
                vars(self).pop(cached, None)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        function, arguments = self._func.function, self._func.source.definition.args
        positional = [*arguments.posonlyargs, *arguments.args, arguments.vararg]
        found = {}
        for node in filter(None, [*positional, *arguments.kwonlyargs, arguments.kwarg]):
            with errors_at(self._func.source.place(node)):
                if node in (arguments.vararg, arguments.kwarg) or node.arg in _OWN_KEYWORDS:
                    raise Misuse(
                        f"a kernel cannot have the parameter {node.arg}",
                        "name each parameter, and none stream or client",
                    )
                if node.arg not in function.__annotations__:
                    raise Misuse(
                        f"'{node.arg}' has no type",
                        f"write {node.arg}: f32, {node.arg}: Buffer[f32] or {node.arg}: Comptime[int]",
                    )
                found[node.arg] = self._func.annotation(node.arg)
        return found

    @cached_property
    def _comptime_names(self) -> tuple[str, ...]:
        return tuple(
            name
            for name, annotation in self._annotations.items()
            if get_origin(annotation) is Annotated and COMPTIME in get_args(annotation)[1:]
        )

    @cached_property
    def _type_variables(self) -> dict[str, TypeVar]:
        """By parameter, arrays first: they fix a type, whereas a Python number could be of several."""
        annotations = self._annotations.items()
        arrays = {name: given._variable() for name, given in annotations if isinstance(given, TypeForm)}
        scalars = {name: given for name, given in annotations if isinstance(given, TypeVar)}
        return {name: variable for name, variable in (arrays | scalars).items() if variable is not None}

    # Specialising

    def _variant(
        self,
        args: Sequence[Any],
        keywords: dict[str, Any],
        client: Client | None,
        stream: object = None,
        is_tuned: bool = False,
    ) -> tuple[_Compiled, list[Any]]:
        self._refresh()
        more: Sequence[Any] = ()
        more_by_name: dict[str, Any] = {}
        if self._options["passes"]:
            args, keywords, more, more_by_name = split_arguments(self._func.signature, args, keywords)
        given = bind_arguments(self.__name__, self._func.signature, args, keywords)
        comptime = {name: given[name] for name in self._comptime_names}
        run_time = [value for name, value in given.items() if name not in comptime]
        client = chosen_client(client, [*run_time, *more, *more_by_name.values(), stream])
        bound: dict[object, Any] = dict(comptime.items())
        for name, variable in self._type_variables.items():
            if variable not in bound:
                bound[variable] = self._element_of(name, given[name], client)
        try:
            key = (client, *map(identity, bound.values()))
        except RecursionError:
            raise LaunchError(f"kernel '{self.__name__}': a Comptime argument is nested too deeply") from None
        variant = self._variants.get(key)
        if variant is None or not variant.unchanged():
            module, unchanged = self._translate(client.properties, bound)
            params = module.functions[module.kernels[0]].params
            write_only = frozenset(at for at, param in enumerate(params) if _is_write_only(param))
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            loaded = self._reloaded(client, module) if variant else self._loaded(client, module)
            added = tuple(str(param.name) for param in params[len(run_time) :])
            variant = self._variants[key] = _Compiled(loaded, unchanged, comptime, write_only, added)
        if self._options["passes"] and not is_tuned:
            run_time += added_arguments(
                self.__name__, self._func.signature, variant.added, more, more_by_name
            )
        return variant, run_time

    @property
    def _mode(self) -> Any:
        return LAUNCH_MODE if self._options["mode"] is None else self._options["mode"]

    def _loaded(self, client: Client, module: Module) -> Kernel:
        return client.kernel(module, mode=self._mode, opt_level=self._options["opt_level"], specialise=True)

    def _reloaded(self, client: Client, module: Module) -> Kernel:
        """After a change. Values come back, as a model's training flag does, and so does their code."""
        key = client, str(module)
        if (loaded := self._recent.get(key)) is None:
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            loaded = self._recent[key] = self._loaded(client, module)
        return loaded

    def _element_of(self, name: str, value: Any, client: Client) -> t.Element:
        if type(value) in (bool, int, float):
            return resolve(type(value), {})  # type: ignore[return-value]
        dtype = getattr(value, "dtype", None)
        if not isinstance(dtype, np.dtype) and hasattr(value, "__dlpack__"):
            dtype = client.from_dlpack(value).dtype
        if not isinstance(dtype, np.dtype) or dtype.name not in ELEMENT_OF:
            found = type(value).__name__ if dtype is None else dtype
            raise LaunchError(
                f"kernel '{self.__name__}': parameter '{name}' gets no element type from {found}"
            )
        return ELEMENT_OF[dtype.name]

    def _translate(
        self, properties: DeviceProperties, bound: dict[object, Any]
    ) -> tuple[Module, Callable[[], bool]]:
        """The IR, and the test that nothing which it was made from has changed."""
        run_time = {name: ty for name, ty in self._annotations.items() if name not in self._comptime_names}
        module, guards = translate(
            Specialisation(self._func, run_time, self._sizes, self._attributes, properties, bound)
        )
        if not self._options["passes"]:
            return module, guards.unchanged()
        options = CompileOptions.choose(properties=properties, **self._options | {"mode": self._mode})
        return rewritten(module, guards.unchanged(), options)


def chosen_client(given: object, values: Sequence[Any]) -> Client:
    if given is None:
        return client_of(values)
    if not isinstance(given, Client):
        raise LaunchError(f"'client' must be what cubec.client() gives, not {given!r}")
    return given


def client_of(values: Sequence[Any]) -> Client:
    """That of the first array or stream; with none, the best device."""
    # A 0-d array may stand for a scalar, and so be anywhere.
    for value in sorted(values, key=is_scalar_array):
        if isinstance(value, Array | Stream):
            return client_named(value._device.name)
        try:
            adapter_for(type(value)).check_concrete(value)
        except BufferError:
            continue  # It has no device to speak of, and the launch will refuse it by name.
        if hasattr(value, "__dlpack_device__"):
            kind, number = value.__dlpack_device__()
            if kind not in (_DLPACK_CPU, *(target.dlpack_type for target in TARGETS)):
                load_plugins()
            owners = (f"{target.name}:{number}" for target in TARGETS if target.dlpack_type == kind)
            return client_named(next(owners, CPU.name))
        if hasattr(value, "__cuda_array_interface__"):
            return client_named(CUDA.name)
    return client_named()


def bind_arguments(
    name: str, signature: inspect.Signature, args: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    """A launch's arguments by parameter, with the defaults."""
    try:
        given = signature.bind(*args, **keywords)
    except TypeError as error:
        cause = mistyped_keyword(keywords, [*signature.parameters, *_OWN_KEYWORDS]) or error
        names = ", ".join(signature.parameters)
        raise LaunchError(f"kernel '{name}' takes a cube count, then ({names}): {cause}") from None
    given.apply_defaults()
    return given.arguments


def identity(value: Any) -> Any:
    """Tells apart what is equal but compiles differently: 1, 1.0 and True, or the two zeros."""
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    if isinstance(value, float | np.generic):
        return type(value), np.asarray(value).tobytes()
    is_plain = value is None or isinstance(value, int | str | bytes | ValueType | TypeForm | t.Type)
    return (type(value), value) if is_plain else id(value)


def _is_write_only(memory: Value) -> bool:
    return all(
        _is_write_only(op.result)
        if isinstance(op, ops.Slice | ops.View)
        else isinstance(op, ops.Store | ops.Len | ops.Shape | ops.Stride)
        for op in memory.users()
    )


def _splitter(count: int, fixed: dict[int, Any], named: dict[str, Any]) -> _Splitter:
    """What picks the run-time arguments of a call whose compile-time ones are these very objects."""
    others = [place for place in range(count) if place not in fixed]

    def split(args: Sequence[Any], keywords: dict[str, Any]) -> Sequence[Any] | None:
        if len(args) != count or len(keywords) != len(named):
            return None
        for name, value in keywords.items():
            if named.get(name, named) is not value:
                return None
        for place, value in fixed.items():
            if args[place] is not value:
                return None
        return [args[place] for place in others] if fixed else args

    return split
