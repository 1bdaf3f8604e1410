"""A Python function's syntax tree, the places in it, and which of its variables are still needed where."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Iterable, Sequence
from types import FunctionType

from cubec.diagnostics import CompileError, Location

Definition = ast.FunctionDef | ast.Lambda
_NESTED = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)


class Source:
    """It is read when the function is decorated, since its file may change before the first launch."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.file = code.co_filename
        try:
            linecache.checkcache(self.file)
            # getsourcelines would unwrap a function, and for its code would search every module.
            lines, start = inspect.findsource(function)
        except OSError:
            raise CompileError.at(
                Location(self.file, code.co_firstlineno),
                f"Python has not kept the source of {function.__name__}",
                "define it in a file or a notebook cell, not in exec, python -c or standard input",
            ) from None
        self.lines, self.first_line = inspect.getblock(lines[start:]), start + 1
        self._liveness: dict[Definition, Liveness] = {}
        self._places: dict[ast.AST, Location] = {}
        # As the body of an `if`, an indented function parses with its columns as they are.
        indented = self.lines[0][:1].isspace()
        try:
            tree = ast.parse("if 1:\n" * indented + "".join(self.lines))
        except SyntaxError:
            tree = ast.Module([], [])
        found = next(
            (node for node in ast.walk(tree) if isinstance(node, ast.stmt) and not isinstance(node, ast.If)),
            None,
        )
        if not isinstance(found, ast.FunctionDef) or found.name != code.co_name:
            place = Location(self.file, code.co_firstlineno)
            raise CompileError.at(
                place, "only a plain def can be a kernel or a func", "write def, not lambda or async"
            )
        self.definition: ast.FunctionDef = ast.increment_lineno(found, start - indented)

    def liveness(self, definition: Definition) -> Liveness:
        """Of the function or of one inside it, at first need: an import defines many that never run."""
        if definition not in self._liveness:
            self._liveness[definition] = Liveness(definition)
        return self._liveness[definition]

    def place(self, node: ast.AST) -> Location:
        if node not in self._places:
            self._places[node] = self._find_place(node)
        return self._places[node]

    def _find_place(self, node: ast.AST) -> Location:
        line, start = getattr(node, "lineno", self.first_line), getattr(node, "col_offset", 0)
        text = self.lines[line - self.first_line].rstrip().encode()
        end = getattr(node, "end_col_offset", None) if getattr(node, "end_lineno", None) == line else None
        # The tree counts bytes, and a caret counts characters.
        return Location(self.file, line, len(text[:start].decode()) + 1, len(text[start:end].decode()))


def names_read(node: ast.AST) -> set[str]:
    """Of the scope that it stands in. An inner function or a comprehension has names of its own."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    read = set[str]().union(*map(names_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return read | {node.target.id}
    if isinstance(node, Definition):
        body = node.body if isinstance(node.body, list) else []
        own = {name for name, whole in names_assigned(body).items() if whole}
        own |= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        return read - own | names_read(node.args)
    if isinstance(node, ast.ListComp | ast.GeneratorExp):
        own = set(names_assigned([each.target for each in node.generators]))
        return read - own | names_read(node.generators[0].iter)
    return read


def names_assigned(nodes: Iterable[ast.AST]) -> dict[str, bool]:
    """In order. False marks a name that is only subscripted: `v[0] = x` rebinds a vector."""
    found: dict[str, bool] = {}
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id] = True
        elif (
            isinstance(node, ast.Subscript)
            and isinstance(node.ctx, ast.Store)
            and isinstance(node.value, ast.Name)
        ):
            found.setdefault(node.value.id, False)
        elif isinstance(node, ast.FunctionDef):
            found[node.name] = True
        if not isinstance(node, _NESTED):
            pending += list(ast.iter_child_nodes(node))[::-1]
    return found


class Liveness:
    """For each branch and loop, the names whose value may be read after it, or in its next trip."""

    def __init__(self, definition: Definition) -> None:
        self.kept: dict[ast.stmt, set[str]] = {}
        body = definition.body if isinstance(definition.body, list) else []
        inner = (node for statement in body for node in ast.walk(statement) if isinstance(node, Definition))
        self._assigned: dict[ast.AST, dict[str, bool]] = {definition: names_assigned(body)}
        self._captured = {name for node in inner for name in names_read(node)}
        self._block(body, set(), (set(), set()))

    def assigned_in(self, node: ast.AST) -> dict[str, bool]:
        """`names_assigned` of a statement, or of the function's own body."""
        if node not in self._assigned:
            self._assigned[node] = names_assigned([node])
        return self._assigned[node]

    def _block(self, body: Sequence[ast.stmt], live: set[str], loop: tuple[set[str], set[str]]) -> set[str]:
        """`loop` is what is live at the next trip, and after the loop."""
        for statement in reversed(body):
            live = self._statement(statement, live, loop)
        return live

    def _statement(self, node: ast.stmt, live: set[str], loop: tuple[set[str], set[str]]) -> set[str]:
        match node:
            case ast.Break() | ast.Continue():
                return loop[isinstance(node, ast.Break)]
            case ast.Return():
                return names_read(node)
            case ast.If() | ast.Match():
                # An enclosing loop that runs has a var already for all that a jump to it carries.
                self.kept[node] = live | self._captured
                if isinstance(node, ast.If):
                    return (
                        names_read(node.test)
                        | self._block(node.body, live, loop)
                        | self._block(node.orelse, live, loop)
                    )
                arms = (self._block(case.body, live, loop) | names_read(case.pattern) for case in node.cases)
                return names_read(node.subject).union(live, *arms)
            case ast.While() | ast.For():
                head = live | (names_read(node.test) if isinstance(node, ast.While) else set())
                counters = set(names_assigned([node.target])) if isinstance(node, ast.For) else set()
                # What a trip reads before it writes does not depend on what is live after it.
                head |= (
                    self._block(node.body, set(), (set(), set())) - counters
                    if node not in self.kept
                    else self.kept[node]
                )
                self._block(node.body, head, (head, live))
                self.kept[node] = head | self._captured
                return head | (names_read(node.iter) if isinstance(node, ast.For) else set())
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                return live - {name for name, whole in names_assigned(targets).items() if whole} | names_read(
                    node
                )
        return live | names_read(node)
