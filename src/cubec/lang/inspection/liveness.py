"""Which of a function's variables each statement assigns, and which are still needed after it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

Definition = ast.FunctionDef | ast.Lambda
_NESTED = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)


def names_read(node: ast.AST) -> set[str]:
    """Of the scope that it stands in. An inner function or a comprehension has names of its own."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    read = set[str]()
    for child in ast.iter_child_nodes(node):  # Not by map, whose recursion would use the C stack.
        read |= names_read(child)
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
    """In order. False marks a name that is only changed in part: `v[0] = x` rebinds a vector."""
    found: dict[str, bool] = {}
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
                found[name] = True
            case ast.Subscript(ast.Name(name), ctx=ast.Store()) | ast.Attribute(
                ast.Name(name), ctx=ast.Store()
            ):
                found.setdefault(name, False)
        if not isinstance(node, _NESTED):
            pending += list(ast.iter_child_nodes(node))[::-1]
    return found


class Liveness:
    """For each branch and loop, the names whose value may be read after it, or in its next iteration."""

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
            self._assigned[node] = self._in_arms(node) if isinstance(node, ast.If) else names_assigned([node])
        return self._assigned[node]

    def _in_arms(self, node: ast.If) -> dict[str, bool]:
        """From what is known of its statements, or a chain of elifs would take quadratic time."""
        found = names_assigned([node.test])
        for statement in (*node.body, *node.orelse):
            for name, whole in self.assigned_in(statement).items():
                found[name] = whole or found.get(name, False)
        return found

    def _block(self, body: Sequence[ast.stmt], live: set[str], loop: tuple[set[str], set[str]]) -> set[str]:
        """`loop` is what is live at the next iteration, and after the loop."""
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
                    then, otherwise = self._block(node.body, live, loop), self._block(node.orelse, live, loop)
                    return names_read(node.test) | then | otherwise
                arms = (self._block(case.body, live, loop) | names_read(case.pattern) for case in node.cases)
                return names_read(node.subject).union(live, *arms)
            case ast.While() | ast.For():
                head = live | self._block(node.orelse, live, loop)
                head |= names_read(node.test) if isinstance(node, ast.While) else set()
                counters = set(names_assigned([node.target])) if isinstance(node, ast.For) else set()
                # What an iteration reads before it writes does not depend on what is live after it.
                if node in self.kept:
                    head |= self.kept[node]
                else:
                    head |= self._block(node.body, set(), (set(), set())) - counters
                self._block(node.body, head, (head, live))
                self.kept[node] = head | self._captured
                return head | (names_read(node.iter) if isinstance(node, ast.For) else set())
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                replaced = {name for name, whole in names_assigned(targets).items() if whole}
                return live - replaced | names_read(node)
        return live | names_read(node)
