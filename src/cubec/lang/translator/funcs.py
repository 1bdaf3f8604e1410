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

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.lang.inspection.liveness import Definition, Liveness, names_read
from cubec.lang.inspection.source import source_of
from cubec.lang.pickling import Picklable, Surroundings
from cubec.lang.session import CURRENT, Misuse, without_our_frames
from cubec.lang.translator.scopes import (
    AnnotationScope,
    LostVariable,
    UndefinedName,
    annotation_names,
    is_for_type_checkers,
    unquoted,
)
from cubec.support.signatures import annotations_of, signature_of

if TYPE_CHECKING:
    from cubec.lang.translator.frames import Frame


class Func:
    """A function with its source and its signature."""

    def __init__(self, function: Callable[..., Any], caller: FrameType | None) -> None:
        if not isinstance(function, FunctionType):
            raise CompileError.at(None, f"{function!r} is not a Python function", "decorate a def")
        self.function = function
        self.enclosing: Frame | None = None
        """For a def or lambda inside a kernel, the call that made it."""
        self._code: object = None
        self._defaults: list[object] = []
        self.refresh()
        self.scope = AnnotationScope(function, self.source.definition, caller)
        # Now, as Python would have, since a loop may bind their names again. A forward reference waits.
        for name in annotations_of(function):
            with suppress(Exception):
                self.annotation(name)

    def refresh(self) -> None:
        """A reloader, such as a notebook's, gives a function new code and defaults in place."""
        function = self.function
        defaults = [function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        if function.__code__ is not self._code:
            self.source = source_of(function)
            self.definition: Definition = self.source.definition
            self._code = function.__code__
            self._annotations: dict[str, Any] = {}
        if list(map(id, defaults)) != list(map(id, self._defaults)):
            self.signature = signature_of(function, follow_wrapped=False)
            self._defaults = defaults

    def __getstate__(self) -> tuple[dict[str, Any], Surroundings]:
        self.refresh()
        names = set(annotation_names(self.source.definition))
        undefined = names - self.function.__globals__.keys()
        self.scope.for_type_checkers |= {
            name for name in undefined if is_for_type_checkers(name, self.source.file)
        }
        named = self._annotations, self.scope.variables, self.scope.members
        state: dict[str, Any] = vars(self) | {"_code": None, "_defaults": [], "signature": None}
        return state, Surroundings(self.function, names, named)

    def __setstate__(self, pickled: tuple[dict[str, Any], Surroundings]) -> None:
        state, surroundings = pickled
        surroundings.restore()
        vars(self).update(state)
        self.refresh()
        self._annotations = state["_annotations"]

    @property
    def liveness(self) -> Liveness:
        return self.source.liveness(self.definition)

    def annotation(self, name: str) -> Any:
        """Of a parameter, or with the name `return`, of the result."""
        signature = self.signature
        given = signature.return_annotation if name == "return" else signature.parameters[name].annotation
        if self.enclosing is not None or not isinstance(given, str):
            return given
        if name not in self._annotations:
            # Python keeps the variables of an annotation that it defers, and they may have values by now.
            if not isinstance(given := annotations_of(self.function).get(name, given), str):
                return self._annotations.setdefault(name, given)
            node = unquoted(ast.Constant(given, lineno=1, col_offset=0))
            for lost in names_read(node) & self.scope.lost - self.scope.members.keys():
                raise LostVariable(lost)
            code = compile(ast.Expression(node), "<annotation>", "eval", dont_inherit=True)
            self._annotations[name] = eval(
                code, self.function.__globals__, self.scope.variables | self.scope.members
            )
        return self._annotations[name]

    def hint(self, name: str) -> Any:
        """A func's `annotation`, or None if that is meant for a type checker or for people."""
        try:
            return self.annotation(name)
        except Exception as error:
            assert isinstance(self.definition, ast.FunctionDef)
            written = {
                each.arg: each.annotation
                for each in ast.walk(self.definition.args)
                if isinstance(each, ast.arg)
            }
            node = written.get(name) or self.definition.returns
            if node is None or not (isinstance(error, LostVariable) or self._is_for_us(node, error)):
                return None
            raise

    def hint_in_body(self, node: ast.expr, evaluate: Callable[[ast.expr], Any]) -> Any:
        """As `hint`, for a local or an inner def."""
        try:
            return evaluate(unquoted(node))
        except CompileError as error:
            if names_read(unquoted(node)) & self.scope.lost or self._is_for_us(node, error.__context__):
                raise
            return None

    def _is_for_us(self, node: ast.expr, error: BaseException | None) -> bool:
        """Whether an annotation that failed was meant as a kernel's type."""
        if isinstance(error, TypeError):  # As in `f32 | None`.
            return False
        words = re.findall(r"\w+", ast.unparse(node))
        if any(word == "Vec" or word in t.ELEMENTS for word in words if word != "bool"):
            return True
        if isinstance(error, NameError | UndefinedName) and (
            error.name in self.scope.for_type_checkers
            or is_for_type_checkers(error.name or "", self.source.file)
        ):
            return False
        # A package's module may be imported for the type checker alone.
        is_in_package = isinstance(error, AttributeError) and hasattr(error.obj, "__path__")
        return not (isinstance(node, ast.Constant) or is_in_package)

    def nested(self, definition: Definition, evaluate: Callable[[ast.expr], Any], frame: Frame) -> PythonFunc:
        """A def or a lambda in this function. `evaluate` computes its defaults and annotations."""
        inner = object.__new__(Func)
        inner.function, inner.source, inner.definition = self.function, self.source, definition
        inner.signature, inner.enclosing = _signature_of(definition, evaluate, self), frame
        inner.scope = self.scope
        return PythonFunc(inner)


class PythonFunc(Picklable):
    """What `@cubec.func` gives. Each call is inlined, so it may branch on run-time values."""

    def __init__(self, func: Func) -> None:
        if func.enclosing is None:
            update_wrapper(self, func.function)
        self._func = func

    @property
    def _names_its_arguments(self) -> bool:
        arguments = self._func.definition.args
        return not (arguments.vararg or arguments.kwarg)

    @without_our_frames
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if (current := CURRENT.get()) is None:
            name = self._func.function.__name__
            raise Misuse(f"{name} can be called only from a kernel", "launch a kernel that calls it")
        return current.inline(self._func, args, keywords)

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _constructor_arguments(self) -> tuple[Any, ...]:
        return (self._func,)

    def __repr__(self) -> str:
        return f"<func {getattr(self._func.definition, 'name', 'lambda')}>"


def _signature_of(
    definition: Definition, evaluate: Callable[[ast.expr], Any], outer: Func
) -> inspect.Signature:
    def annotation(node: ast.expr | None) -> Any:
        return node and outer.hint_in_body(node, evaluate)

    arguments = definition.args
    kind, positional = inspect.Parameter, [*arguments.posonlyargs, *arguments.args]
    required = len(positional) - len(arguments.defaults)
    defaults = [*[None] * required, *arguments.defaults, *arguments.kw_defaults]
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
