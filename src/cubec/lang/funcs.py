"""The functions whose bodies are translated: kernels, funcs, and the defs and lambdas inside those."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from types import FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from cubec.diagnostics import CompileError
from cubec.lang.liveness import Definition, Liveness
from cubec.lang.session import CURRENT, Misuse, without_our_frames
from cubec.lang.source import Source

if TYPE_CHECKING:
    from cubec.lang.frames import Frame


class Func:
    """A function with its source and its signature."""

    def __init__(self, function: Callable[..., Any], caller: FrameType) -> None:
        if not isinstance(function, FunctionType):
            raise CompileError.at(None, f"{function!r} is not a Python function", "decorate a def")
        self.function = function
        self.enclosing: Frame | None = None
        """For a def or lambda inside a kernel, the call that made it."""
        # Annotations that are strings may name what the function around this one has defined.
        texts = " ".join(text for text in function.__annotations__.values() if isinstance(text, str))
        outer = {} if caller.f_locals is caller.f_globals else caller.f_locals
        self._outer_names = {name: outer[name] for name in re.findall(r"\w+", texts) if name in outer}
        self._code: object = None
        self._defaults: list[object] = []
        self.refresh()

    def refresh(self) -> None:
        """A reloader, such as a notebook's, gives a function new code and defaults in place."""
        function = self.function
        defaults = [function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        if function.__code__ is not self._code:
            self.source = Source(function)
            self.definition: Definition = self.source.definition
            self._code = function.__code__
        if list(map(id, defaults)) != list(map(id, self._defaults)):
            self.signature = inspect.signature(function, follow_wrapped=False)
            self._defaults = defaults

    @property
    def liveness(self) -> Liveness:
        return self.source.liveness(self.definition)

    def annotation(self, name: str) -> Any:
        """Of a parameter, or with the name `return`, of the result."""
        signature = self.signature
        given = signature.return_annotation if name == "return" else signature.parameters[name].annotation
        return eval(given, self.function.__globals__, self._outer_names) if isinstance(given, str) else given

    def nested(self, definition: Definition, evaluate: Callable[[ast.expr], Any], frame: Frame) -> PythonFunc:
        """A def or a lambda in this function. `evaluate` computes its defaults and annotations."""
        inner = object.__new__(Func)
        inner.function, inner.source, inner.definition = self.function, self.source, definition
        inner.signature, inner.enclosing = _signature_of(definition, evaluate), frame
        inner._outer_names = self._outer_names
        return PythonFunc(inner)


class PythonFunc:
    """What `@cubec.func` gives. Each call is inlined, so it may branch on run-time values."""

    def __init__(self, func: Func) -> None:
        if func.enclosing is None:
            update_wrapper(self, func.function)
        self._func = func

    @without_our_frames
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if CURRENT.get() is None:
            name = self._func.function.__name__
            raise Misuse(f"{name} can be called only from a kernel", "launch a kernel that calls it")
        from cubec.lang.statements import Translator

        return Translator.call(self._func, args, keywords)

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """By name, as a function is."""
        return self._func.function.__qualname__

    def __repr__(self) -> str:
        return f"<func {getattr(self._func.definition, 'name', 'lambda')}>"


def _signature_of(definition: Definition, evaluate: Callable[[ast.expr], Any]) -> inspect.Signature:
    def annotation(node: ast.expr | None) -> Any:
        with suppress(CompileError, SyntaxError, ValueError):  # It may be for a type checker, or for people.
            return node and evaluate(_unquoted(node))

    arguments = definition.args
    kind, positional = inspect.Parameter, [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + [
        *arguments.defaults,
        *arguments.kw_defaults,
    ]
    params = [
        kind(
            param.arg,
            kind.POSITIONAL_OR_KEYWORD if param in positional else kind.KEYWORD_ONLY,
            default=kind.empty if default is None else evaluate(default),
            annotation=annotation(param.annotation),
        )
        for param, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
    ]
    if arguments.vararg:
        params.insert(len(positional), kind(arguments.vararg.arg, kind.VAR_POSITIONAL))
    if arguments.kwarg:
        params.append(kind(arguments.kwarg.arg, kind.VAR_KEYWORD))
    return inspect.Signature(params, return_annotation=annotation(getattr(definition, "returns", None)))


def _unquoted(annotation: ast.expr) -> ast.expr:
    if not (isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)):
        return annotation
    parsed = ast.parse(annotation.value, mode="eval").body
    for node in ast.walk(parsed):
        ast.copy_location(node, annotation)
    return parsed
