"""Translates Python statements. Control that is decided at compile time leaves no trace in the IR."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.lang.calls import check_keywords
from cubec.lang.inspection.libraries import is_ours
from cubec.lang.limits import check_call
from cubec.lang.session import KEEPS_CALLS, Misuse, NeedsTranslation, session
from cubec.lang.translator.branches import StaticJump, Unreachable
from cubec.lang.translator.errors import called_from
from cubec.lang.translator.expressions import BINARY, condition
from cubec.lang.translator.frames import Frame
from cubec.lang.translator.funcs import Func
from cubec.lang.translator.loops import Loops
from cubec.lang.translator.mapping import is_mapped, map_over_tiles
from cubec.lang.translator.mutations import check_objects
from cubec.lang.translator.optionals import Maybe, present
from cubec.lang.translator.ordinary import operate
from cubec.lang.translator.python_functions import FormatString, call, template
from cubec.lang.translator.reads import plain
from cubec.lang.translator.targets import AssignmentTarget, target
from cubec.lang.values.annotations import TypeForm, ValueType, value_type
from cubec.lang.values.control import when
from cubec.lang.values.expr import Expr, assign, common_type, convert, describe, emit, is_number
from cubec.lang.values.memory import Memory

_STATEMENT_NAMES: dict[type[ast.stmt], str] = {
    ast.Try: "try",
    ast.With: "with",
    ast.Raise: "a bare raise",
    ast.Delete: "del",
    ast.Global: "global",
    ast.Nonlocal: "nonlocal",
    ast.ClassDef: "class",
    ast.Import: "import",
    ast.ImportFrom: "import",
}
_REMEDIES: dict[type[ast.stmt], str] = {
    ast.Try: "test for the case with if",
    ast.Raise: "name the exception",
    ast.Delete: "leave it out",
    ast.Nonlocal: "return the new value, or keep it in a list or a struct",
}
_ATOMICS: dict[type[ast.operator], str] = {
    ast.Add: "atomic_add",
    ast.Sub: "atomic_sub",
    ast.BitAnd: "atomic_and",
    ast.BitOr: "atomic_or",
    ast.BitXor: "atomic_xor",
}


class Translator(Loops):
    @classmethod
    def call(cls, func: Func, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        check_call(session())
        if session().is_tiled and is_mapped(func, [*args, *keywords.values()]):
            name = getattr(func.definition, "name", "lambda").strip("<>")
            return map_over_tiles(name, (tuple(args), keywords), lambda given: cls.call(func, *given))
        callee, session().callee = session().callee, None
        is_direct = callee is func.function or getattr(callee, "_func", None) is func
        if func.enclosing is None:
            func.refresh()
            session().guards.code(func.function)
        try:
            arguments = func.signature.bind(*args, **keywords)
        except TypeError as error:
            check_keywords(func.signature, keywords)
            names = ", ".join(func.signature.parameters) or "nothing"
            raise Misuse(str(error), f"it takes {names}") from None
        arguments.apply_defaults()
        translator = cls(Frame(func))
        for name, value in arguments.arguments.items():
            translator.frame.set(name, _as_annotated(value, func, name))
        translator.frame.arguments = tuple(arguments.arguments.values())
        caller, by_us = session().place, is_ours(session().frames[-1].func.function.__module__)
        translator.frame.caller = caller if KEEPS_CALLS.get() else None
        try:
            result = _as_annotated(translator.run(), func, "return")
        except CompileError as error:
            raise CompileError([called_from(each, caller, by_us) for each in error.diagnostics]) from None
        if type(result) is Maybe and not is_direct:
            raise NeedsTranslation(
                "whether this result is None is known only at run time",
                "call the function from a kernel or a func",
            )
        return result

    def run(self) -> Any:
        frames = session().frames
        frames.append(self.frame)
        try:
            result = self._run()
        finally:
            frames.pop()
        for value, ops in reversed(session().tentative) if self.frame.is_kernel else ():
            for op in () if value.uses else reversed(ops):
                op.remove()
        return result

    def _run(self) -> Any:
        frame, body = self.frame, self.frame.func.definition.body
        if not isinstance(body, list):
            return self.optional(body)
        value = None
        with suppress(Unreachable), frame.regions[0].wrappers:
            try:
                self.block(body)
            except StaticJump as jump:
                value = jump.value
            if not frame.returns:
                return value
            with self.at(body[-1]):
                self._give(value)
        if rest := frame.regions[0].construct:
            rest.finish()
        return frame.result.get() if frame.result.is_set else None

    def block(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            with self.at(node):
                self._statement(node)
                check_objects()

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                self.optional(node.value)
            case ast.Assign():
                value = self.optional(node.value)
                for each in node.targets:
                    self._assign(each, value, node.value)
            case ast.AnnAssign(value=ast.expr() as given):
                declared = self.frame.func.hint_in_body(node.annotation, self.evaluate)
                value = self.optional(given)
                self.assign(node.target, _as_declared(value, declared) if is_number(value) else value)
            case ast.AugAssign():
                self._augment(node)
            case ast.If():
                self._if(node)
            case ast.Match():
                self._match(node)
            case ast.While():
                self._while(node)
            case ast.For():
                self._for(node)
            case ast.Break() | ast.Continue():
                self._leave_loop(node)
            case ast.Return():
                value = node.value and self.optional(node.value)
                check_objects()
                self._return(node, value)
            case ast.Assert():
                self._assert(node)
            case ast.Raise(exc=ast.expr() as error):
                self._raise(error)
            case ast.FunctionDef() if not node.decorator_list:
                self.frame.set(node.name, self.frame.func.nested(node, self.evaluate, self.frame))
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                remedy = _REMEDIES.get(type(node), "do that outside the kernel")
                raise Misuse(
                    f"a kernel cannot use {_STATEMENT_NAMES.get(type(node), 'this statement')}", remedy
                )

    def _assign(self, node: ast.expr, value: Any, source: ast.expr) -> None:
        if not isinstance(node, ast.Subscript):
            return self.assign(node, value)
        with self.at(node):
            place = target(self, node)
            if _is_atomic(place) and ast.unparse(node) in map(ast.unparse, ast.walk(source)):
                raise Misuse(
                    "another unit could change this atomic item between the load and the store",
                    "write x[i] += v or atomic_max(x[i], v), or if no unit can, atomic_store(x[i], v)",
                )
            return place.set(present(value))

    def _augment(self, node: ast.AugAssign) -> None:
        place = target(self, node.target)
        if place.item and _is_atomic(place):
            if type(node.op) not in _ATOMICS:
                raise Misuse("an atomic item takes only +=, -=, &=, |= and ^=", "use atomic_cas in a loop")
            memory, key = place.item
            memory._check_mutable()
            memory.at[key].access(_ATOMICS[type(node.op)], self.evaluate(node.value))
            return
        # In place, as a list's other names must see.
        in_place = getattr(operator, f"i{BINARY[type(node.op)].__name__.rstrip('_')}")
        is_name = isinstance(node.target, ast.Name)
        read = ast.Name(node.target.id, ast.Load()) if isinstance(node.target, ast.Name) else node.target
        old, change = plain(place.get()), self.evaluate(node.value)
        new = operate(in_place, *self.operands(node.op, (read, old), (node.value, change)))
        if not (new is old and isinstance(new, Memory)):
            self.assign(node.target, new) if is_name else place.set(new)

    def _assert(self, node: ast.Assert) -> None:
        test = condition(self.test(node.test))
        if test is not True:
            message = self.evaluate(node.msg) if node.msg else ast.unparse(node.test)
            if isinstance(message, FormatString):
                raise Misuse(
                    "an assertion's message must be known at compile time", "print the values before it"
                )
            if test is False and self.builder.depth == 1:
                raise Misuse(
                    f"this assertion fails at compile time: {message}",
                    "change the types or the Comptime arguments",
                )
            emit("assert", test, str(message))

    def _raise(self, node: ast.expr) -> None:
        """It fails as an assertion does, and ends the unit."""
        error = self.evaluate(node)
        error = error() if isinstance(error, type) else error
        if not isinstance(error, BaseException):
            raise Misuse(f"raise takes an exception, not {describe(error)}", 'write raise ValueError("…")')
        text, values = template([f"{type(error).__name__}{':' * bool(error.args)}", *error.args])
        if len(values) > 3 or not all(t.is_integer(value.ty) for value in values):  # A fault shows no more.
            text, values = template([ast.unparse(node)])
        if self.builder.depth == 1:
            raise Misuse(f"this raises at compile time: {text}", "change the types or the Comptime arguments")
        emit("fault_unless", False, "assert", text, *values)
        if len(self.frame.regions) > 1 or self.frame.returns:
            emit("return")
            raise Unreachable
        # The block is the caller's, which has more to write in it.
        with when(convert(True, t.BOOL)):
            emit("return")
        raise StaticJump(ast.Return())


def _is_atomic(place: AssignmentTarget) -> bool:
    return place.item is not None and place.item[0]._is_atomic


def _as_declared(number: Any, declared: object) -> Any:
    """The value of `name: declared = number`."""
    if declared is int or declared is float:
        return _widened(convert(number, common_type(number)), declared)
    is_type = declared is bool or isinstance(declared, ValueType | TypeForm | TypeVar)
    return assign(number, value_type(declared)) if is_type else number


def _as_annotated(value: Any, func: Func, name: str) -> Any:
    """An argument or the result of a func. One that is written for scalars takes vectors of them too."""
    if not is_number(value):
        return value
    annotation = func.hint(name)
    if isinstance(annotation, ValueType):
        ty = annotation._ty
        return assign(value, t.like(value.ty, t.element_of(ty)) if isinstance(value, Expr) else ty)
    match annotation:
        case TypeForm("Vec", (ValueType(), int())):
            return assign(value, annotation._ty)
    return _widened(value, annotation) if isinstance(value, Expr) else value


def _widened(value: Expr, annotation: object) -> Any:
    """In Python an annotation loses nothing, so `int` and `float` never narrow."""
    if annotation is float or (annotation is int and not t.element_of(value.ty).is_float):
        return call(annotation, [value], {})
    return value
