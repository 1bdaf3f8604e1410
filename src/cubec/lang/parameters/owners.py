"""The `self` of a kernel that is a method. Only the attributes that the kernel reads are its arguments.

The kernel sees a stand-in, so the compiled code does not keep the instance, and serves all that are like it.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NoReturn

from cubec.ir.core import Value
from cubec.lang.inspection.libraries import is_ours
from cubec.lang.parameters.nodes import Fixed, Leaf, Mismatch, Node, is_array
from cubec.lang.session import Misuse, session
from cubec.support.signatures import annotations_of

ABSENT: Any = inspect.Parameter.empty
_SEARCH_DEPTH = 4
_OPERATORS = ("add", "sub", "mul", "truediv", "matmul")
_FORWARDED = (
    *("__call__", "__getitem__", "__setitem__", "__len__", "__iter__", "__contains__", "__neg__"),
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")),
)


class Unread(BaseException):
    """The kernel reads an attribute that is not yet among its arguments, so it must be translated again."""

    def __init__(self, path: str, kind: type, name: str) -> None:
        self.owner, self.name = (path, kind), name


@dataclass
class Usage:
    """What the translations of one kernel have shown so far. It only grows."""

    reads: dict[tuple[str, type], list[str]] = field(default_factory=dict)
    """By an object's path and class."""
    written: set[str] = field(default_factory=set)
    """The paths of arrays."""


@dataclass(eq=False)
class Member(Node):
    """A method or a property, which runs on the stand-in."""

    member: Any

    def make(self, params: Iterator[Value]) -> Any:
        return self

    def flatten(self, value: Any) -> Sequence[Any]:
        if value is not self.member:
            raise Mismatch(self.path, "has been replaced; load the kernel again")
        return ()


@dataclass(eq=False)
class OwnerAttributes(Node):
    kind: type
    children: dict[str, Node]

    def leaves(self) -> Iterator[Leaf]:
        for child in self.children.values():
            yield from child.leaves()

    def replaced(self, change: Callable[[Node], Node]) -> Node:
        children = {name: child.replaced(change) for name, child in self.children.items()}
        return OwnerAttributes(self.path, self.kind, children)

    def flatten(self, value: Any) -> Sequence[Any]:
        if type(value) is not self.kind and value is not self.kind:
            raise Mismatch(self.path, f"takes a {self.kind.__name__}, not a {type(value).__name__}")
        flat: list[Any] = []
        for name, child in self.children.items():
            if type(child) is Member:
                child.flatten(member_of(value, name))
            else:
                flat += child.flatten(getattr(value, name, ABSENT))
        return flat

    def make(self, params: Iterator[Value]) -> Any:
        made = {
            name: child if type(child) is Fixed else child.make(params)
            for name, child in self.children.items()
        }
        return StandIn(self, made)

    def is_frozen(self, value: Any) -> bool:
        return False


class StandIn:
    __slots__ = ("__made", "__node")

    def __init__(self, node: OwnerAttributes, made: dict[str, Any]) -> None:
        object.__setattr__(self, "_StandIn__node", node)
        object.__setattr__(self, "_StandIn__made", made)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance` and `super` work."""
        return self.__node.kind

    def __getattr__(self, name: str) -> Any:
        node = self.__node
        if name not in self.__made:
            if name.startswith("__") and name.endswith("__") and name not in (*_FORWARDED, "__bool__"):
                raise AttributeError(name)
            raise Unread(node.path, node.kind, name)
        found = self.__made[name]
        if type(found) is Member:
            session().guards.value(found.member)
            return found.member.__get__(self, node.kind)
        if type(found) is not Fixed:
            return found
        if found.value is ABSENT:
            raise AttributeError(f"'{node.kind.__name__}' object has no attribute '{name}'")
        for guards in (session().guards, *session().mutation_guards):
            guards.value(found.value)
        return found.value

    def __setattr__(self, name: str, value: object) -> NoReturn:
        path = f"{self.__node.path}.{name}"
        raise Misuse(f"a kernel cannot assign to {path}", f"make it an array, and store to {path}[0]")

    def __bool__(self) -> bool:
        if hasattr(self.__node.kind, "__bool__"):
            return bool(self.__getattr__("__bool__")())
        return bool(len(self)) if hasattr(self.__node.kind, "__len__") else True

    def __repr__(self) -> str:
        return f"<{self.__node.kind.__name__}>"


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **keywords: self.__getattr__(name)(*args, **keywords)


for _name in _FORWARDED:
    setattr(StandIn, _name, _forwarded(_name))


def ask_for(path: str, nodes: dict[str, Node]) -> None:
    """For an attribute that the kernel names in text, as in `cube_dim="self.block"`."""
    first, *names = path.split(".")
    node = nodes.get(first)
    for name in names:
        if type(node) is OwnerAttributes and (node := (owner := node).children.get(name)) is None:
            raise Unread(owner.path, owner.kind, name)


def member_of(owner: object, name: str) -> Any:
    """The function, func or property that the attribute comes from, or None if it is data."""
    if isinstance(owner, type):
        return None
    for base in type(owner).__mro__:
        if name in base.__dict__:
            member = base.__dict__[name]
            if type(member) is property:
                return member
            is_func = is_ours(type(member).__module__) and hasattr(member, "_names_its_arguments")
            is_hidden = name in getattr(owner, "__dict__", ())
            return member if (is_func or type(member) is FunctionType) and not is_hidden else None
    return None


def declared_type(kind: type, name: str) -> Any:
    """The annotation of an attribute in its class, or None."""
    for base in kind.__mro__:
        if (given := annotations_of(base).get(name)) is not None:
            with suppress(Exception):  # It may be meant for a type checker.
                return eval(given, vars(sys.modules[base.__module__])) if isinstance(given, str) else given
    return None


def holds_arrays(value: Any, depth: int = 0) -> bool:
    if is_array(value):
        return True
    if depth == _SEARCH_DEPTH or inspect.isroutine(value) or inspect.ismodule(value):
        return False
    if isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
    elif isinstance(value, type) or is_ours(type(value).__module__):
        return False
    else:
        slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
        parts = [*getattr(value, "__dict__", {}).values(), *slots]
    return any(type(part) not in (int, float, str) and holds_arrays(part, depth + 1) for part in parts)
