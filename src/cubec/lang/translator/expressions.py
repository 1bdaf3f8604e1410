"""Evaluates Python expressions. What is known at compile time is computed by Python; the rest becomes IR."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, MethodType
from typing import Any

from cubec import types as t
from cubec.lang.inspection.liveness import names_read
from cubec.lang.limits import MAX_ITERATIONS, bounded
from cubec.lang.session import Misuse, session
from cubec.lang.translator.array_functions import dot
from cubec.lang.translator.comparisons import COMPARISONS, negate
from cubec.lang.translator.comprehensions import REDUCTIONS, Comprehension, Reduction
from cubec.lang.translator.constructs import Construct
from cubec.lang.translator.errors import At
from cubec.lang.translator.frames import Frame
from cubec.lang.translator.iteration import has_run_time_length
from cubec.lang.translator.mapping import branch_on_tile
from cubec.lang.translator.optionals import Maybe, present, truth_of
from cubec.lang.translator.ordinary import for_optionals, operate
from cubec.lang.translator.python_functions import FormatString, is_run_time
from cubec.lang.translator.reads import attribute, named, plain, result_of, subscript
from cubec.lang.translator.targets import assign, marking_negatives
from cubec.lang.translator.variables import Cell
from cubec.lang.values.expr import Expr, convert, is_float_constant, select
from cubec.lang.values.memory import Memory
from cubec.lang.values.objects import holds_mutable
from cubec.lang.values.placement import move_out, recording
from cubec.lang.values.promotion import fits, holds, own_type
from cubec.lang.values.vectors import Vector, is_vector

BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
}
_UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


def condition(value: object) -> Expr | bool:
    test: Expr | bool = truth_of(value)
    if is_vector(test):
        raise Misuse("a condition is one value, not a vector", "use select(c, a, b), any(c) or all(c)")
    if isinstance(test, Expr) and isinstance(test.ty, t.Tile):
        branch_on_tile()
    return test


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, Expr) and t.lane_of(value.ty) is t.BOOL)


class Evaluator:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.builder = session().builder
        self._choices: list[int] = []
        """The depths of the open branches that are part of an expression."""
        self._bound: dict[str, Cell] = {}
        """The variables that `:=` assigns in those."""

    def at(self, node: ast.AST) -> At:
        """Gives the node's place to the ops that are written meanwhile, and to whatever goes wrong."""
        place, caller = self.frame.func.source.place(node), self.frame.caller
        return At(place._replace(caller=caller) if caller else place)

    def evaluate(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        with self.at(node):
            return present(plain(self._evaluate(node)))

    def optional(self, node: ast.expr) -> Any:
        """As `evaluate`, where a `Maybe` may stay one."""
        return plain(self.part(node, keeps_maybe=True))

    def part(self, node: ast.expr, keeps_maybe: bool = False) -> Any:
        """As `evaluate`, for a part of an attribute, a subscript or a call. It may give an `OpaqueRead`."""
        if isinstance(node, ast.Constant):
            return node.value
        with self.at(node):
            value = self._evaluate(node)
            return value if keeps_maybe else present(value)

    def _evaluate(self, node: ast.expr) -> Any:
        evaluate = self.evaluate
        match node:
            case ast.Name():
                return named(self.frame.get(node.id))
            case ast.Attribute():
                return attribute(self.part(node.value), node.attr)
            case ast.Subscript():
                owner, key = self.part(node.value), self.part(node.slice)
                return subscript(
                    owner, marking_negatives(node.slice, key) if isinstance(owner, Memory) else key
                )
            case ast.Slice():
                return slice(*(part and evaluate(part) for part in (node.lower, node.upper, node.step)))
            case ast.Tuple():
                return tuple(self._spread(node.elts))
            case ast.List():
                return self._spread(node.elts)
            case ast.Set():
                return set(self._spread(node.elts))
            case ast.Dict() if all(node.keys):
                pairs = zip(filter(None, node.keys), node.values, strict=True)
                return {evaluate(key): evaluate(value) for key, value in pairs}
            case ast.BinOp():
                sides = [(side, evaluate(side)) for side in (node.left, node.right)]
                if isinstance(node.op, ast.MatMult) and any(isinstance(x, Memory) for _, x in sides):
                    return dot(sides[0][1], sides[1][1])
                return operate(BINARY[type(node.op)], *self.operands(node.op, *sides))
            case ast.UnaryOp(op=ast.Not()):
                return negate(self.test(node.operand))
            case ast.UnaryOp():
                return operate(_UNARY[type(node.op)], evaluate(node.operand))
            case ast.BoolOp():
                return self._short_circuit(node.op, node.values, self.optional)
            case ast.Compare(
                left, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq() as op], [ast.Constant(None)]
            ):
                value = self.optional(left)
                if type(value) is not Maybe:
                    return COMPARISONS[type(op)](value, None)
                return negate(value.is_present) if isinstance(op, ast.Is | ast.Eq) else value.is_present
            case ast.NamedExpr():
                return self._named(node.target.id, self.optional(node.value))
            case ast.Compare():
                return self._compare(evaluate(node.left), node.ops, node.comparators)
            case ast.IfExp():
                return self.choose(
                    self.test(node.test), lambda: self.optional(node.body), lambda: self.optional(node.orelse)
                )
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self.frame.func.nested(node, evaluate, self.frame)
            case ast.ListComp() | ast.GeneratorExp():
                return Comprehension(self._inner_scope()).items(node.elt, node.generators)
            case ast.JoinedStr():
                return self._text(node)
        raise Misuse(
            "this kind of expression cannot be used in a kernel", "compute it in an ordinary Python helper"
        )

    def operands(
        self, op: ast.operator | None, left: tuple[ast.expr, Any], right: tuple[ast.expr, Any]
    ) -> tuple[Any, Any]:
        if isinstance(op, ast.Pow | ast.LShift | ast.RShift):
            return left[1], right[1]
        return self._beside(op, *left, right[1]), self._beside(op, *right, left[1])

    def _beside(self, op: ast.operator | None, node: ast.expr, value: Any, other: Any) -> Any:
        """Gives a Python number the type that it needs as an operand beside `other`.

        A constant takes a 16-bit float's type. A number from a variable does not, since a loop may change it.
        """
        other = other.parts[0] if isinstance(other, Vector) else other
        lane = t.lane_of(other.ty) if isinstance(other, Expr) else None
        if lane is t.U32 and type(value) is int:
            names = names_read(node)
            # A hash's rounds loop over large constants, and add to its state with the intent to wrap.
            is_count = isinstance(op, ast.Sub | ast.Mult) and abs(value) < MAX_ITERATIONS
            if names & self.frame.carried or (is_count and any(map(self.frame.is_counter, names))):
                return convert(value, own_type(value))  # As it would be in a run-time loop.
        if lane not in (t.F16, t.BF16) or not (type(value) is int or is_float_constant(value)):
            return value
        assert isinstance(lane, t.Element)
        number = value if type(value) is int else float(value)
        suits = holds(lane, number) if type(value) is int else fits(number, lane)
        return convert(number, lane) if suits and not any(map(self.frame.has, names_read(node))) else value

    def test(self, node: ast.expr) -> Any:
        """Only the truth of an expression, so that the operands of `and` and `or` need no common type."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return self._short_circuit(node.op, node.values, self.test)
            return truth_of(self.optional(node))

    def _spread(
        self, nodes: Sequence[ast.expr], are_parts: bool = False, keeps_maybe: bool = False
    ) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += bounded(self.evaluate(node.value))
            else:
                items.append(self.part(node, keeps_maybe) if are_parts else self.evaluate(node))
        return items

    def choose(self, test: object, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Only the chosen side runs."""
        decided = condition(test)
        if not isinstance(decided, Expr):
            return then() if decided else otherwise()
        result, construct = Cell("this expression", may_be_none=True), Construct()
        self._choices.append(self.builder.depth)
        with construct.block(self.builder.if_(decided.value)):
            result.set(then())
        with construct.block(self.builder.else_()):
            result.set(otherwise())
        construct.finish()
        self._choices.pop()
        while self._bound and not self._choices:
            name, cell = self._bound.popitem()
            self.frame.variables[name] = cell.get()
        return result.get()

    def _named(self, name: str, value: Any) -> Any:
        """`name := value`."""
        frame = self.frame
        if frame.around:
            raise Misuse("in a kernel, := cannot be used in a comprehension", "write a for loop")
        if self._choices and holds_mutable(value):
            raise Misuse(
                "this := may be skipped, so it takes no object that can change", "assign it in an if"
            )
        unsure = frame.unsure & {name} if name in frame.variables else {name}
        if self._choices and type(frame.variables.get(name)) is not Cell:
            cell = Cell(f"'{name}'", name, self._choices[0], may_be_none=True)
            if name in frame.variables:
                with recording() as ops:
                    cell.set(frame.variables[name])
                move_out(ops, self._choices[0])
            frame.variables[name] = self._bound[name] = cell
        frame.set(name, value)
        if self._choices:
            frame.unsure |= unsure
        return value

    def _short_circuit(
        self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        is_and, rest, are_bools = isinstance(op, ast.And), nodes[1:], evaluate == self.test
        return self.and_or(is_and, first, lambda: self._short_circuit(op, rest, evaluate), rest, are_bools)

    def and_or(
        self, is_and: bool, first: Any, rest: Callable[[], Any], nodes: Sequence[ast.expr], are_bools: bool
    ) -> Any:
        """`first and rest()`, or the same with `or`. `nodes` are what `rest` evaluates."""
        second: Any = None

        def evaluate_rest() -> Any:
            nonlocal second
            with At(session().place or self.frame.func.source.place(nodes[0])):
                second = rest()
            return second

        if isinstance(first, Expr) and isinstance(first.ty, t.Tile) and first.ty.element is t.BOOL:
            if not any(map(self.frame.func.source.may_fault, nodes)) and _is_bool(evaluate_rest()):
                return first & second if is_and else first | second
            branch_on_tile()
        is_bool = isinstance(first, Expr) and first.ty is t.BOOL
        # With nothing to guard, one op does, and the range analysis can read it.
        if is_bool and are_bools and not any(map(self.frame.func.source.may_fault, nodes)):
            result = first & evaluate_rest() if is_and else first | evaluate_rest()
        elif is_and:
            result = self.choose(first, evaluate_rest, lambda: first)
        else:
            result = self.choose(first, lambda: first.value if type(first) is Maybe else first, evaluate_rest)
        # `run_time and False` is known to be false, so it may guard code that would not compile.
        return second if is_bool and second is (not is_and) else result

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
        right = self.evaluate(nodes[0])
        result = COMPARISONS[type(ops[0])](left, right)
        if len(ops) == 1:
            return result
        return self.and_or(True, result, lambda: self._compare(right, ops[1:], nodes[1:]), nodes[1:], True)

    def _call(self, node: ast.Call) -> Any:
        function = self.part(node.func)
        if function is super and not node.args:
            return self.frame.super()
        is_reduction = type(function) is BuiltinFunctionType and function in REDUCTIONS and bool(node.args)
        if is_reduction and isinstance(first := node.args[0], ast.GeneratorExp | ast.ListComp):
            return self._reduce(function, first, node)
        if function is isinstance and [type(x) is ast.Starred for x in node.args] == [False, False]:
            return self._is_instance(self.part(node.args[0], keeps_maybe=True), self.part(node.args[1]))
        translation = for_optionals(function)
        args = self._spread(node.args, are_parts=True, keeps_maybe=bool(translation))
        if (function is min or function is max) and len(args) == len(node.args) == 2:
            args = list(self.operands(None, *zip(node.args, args, strict=True)))
        keywords = self._keywords(node, keeps_maybe=bool(translation))
        if translation and Maybe in map(type, [*args, *keywords.values()]):
            function = translation()
        if is_reduction and args and has_run_time_length(args[0]):
            return Reduction(self._inner_scope(), function, args[1:], keywords).of_items(args[0])
        session().callee = function.__func__ if type(function) is MethodType else function
        return result_of(function, args, keywords)

    def _is_instance(self, value: Any, kind: Any) -> Any:
        if type(value) is not Maybe:
            return result_of(isinstance, [value, kind], {})
        return select(value.is_present, self._is_instance(value.value, kind), self._is_instance(None, kind))

    def _keywords(self, node: ast.Call, keeps_maybe: bool = False) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.part(keyword.value, keeps_maybe) if keyword.arg else self.evaluate(keyword.value)
            keywords |= value if keyword.arg is None else {keyword.arg: value}
        return keywords

    def _reduce(self, function: Any, source: ast.GeneratorExp | ast.ListComp, node: ast.Call) -> Any:
        scope, subject, clauses = self._inner_scope(), (session().place, "reduction"), source.generators
        if session().lesson(subject):
            reduction = Reduction(scope, function, self._spread(node.args[1:]), self._keywords(node))
            return reduction.of_clauses(source.elt, clauses)
        unrolled = Comprehension(scope, subject)
        if (
            function in (any, all)
            and isinstance(source, ast.GeneratorExp)
            and len(node.args) == len(clauses) == 1
        ):
            return unrolled.search(function is all, source.elt, clauses[0])
        with self.at(source):
            items = unrolled.items(source.elt, clauses)
        return result_of(
            function, [items, *self._spread(node.args[1:], are_parts=True)], self._keywords(node)
        )

    def _inner_scope(self) -> Evaluator:
        return Evaluator(Frame(self.frame.func, around=self.frame))

    def _text(self, node: ast.JoinedStr) -> FormatString | str:
        pieces = [
            self._formatted(part) if isinstance(part, ast.FormattedValue) else self.evaluate(part)
            for part in node.values
        ]
        return FormatString(tuple(pieces)) if is_run_time(pieces) else "".join(map(str, pieces))

    def _formatted(self, part: ast.FormattedValue) -> Any:
        value = self.evaluate(part.value)
        if part.conversion > 0 and not is_run_time(value):
            value = f"{{!{chr(part.conversion)}}}".format(value)
        if part.format_spec and isinstance(value, Expr):
            raise Misuse("a run-time value takes no format", "leave out the colon and what follows it")
        return format(value, self.evaluate(part.format_spec)) if part.format_spec else value

    def assign(self, target: ast.expr, value: Any) -> None:
        assign(self, target, value)
