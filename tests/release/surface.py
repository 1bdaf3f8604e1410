"""Lists the public interface, as text that depends on neither Python's version nor where a class lives."""

import ast
import dataclasses
import enum
import inspect
import re
import sys
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

import click

import cubec
from cubec.cli.main import cubec as command
from cubec.diagnostics import Diagnostic
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.memory import Memory
from cubec.target.registry import by_format

PACKAGES = (
    "cubec",
    "cubec.ir",
    "cubec.ir.dialect",
    "cubec.lang",
    "cubec.tile",
    "cubec.kernels",
    "cubec.runtime",
    "cubec.torch",
    "cubec.jax",
)
CONSTRUCTED = ("Artifact", "Builder", "DeviceId", "MetalDevice", "RandomState", "units")
"""The classes that a user calls. The others' constructors are private."""
UNANNOTATED = (Diagnostic, Memory, ValueType)
"""Users hold these, though no annotation says so."""
INTERNAL = {
    "Expr": ("has_joined", "is_sentinel", "joins", "ratio", "ty", "type_beside", "value"),
    "Memory": ("copy", "is_mutable", "is_padded", "item_type", "name", "rank"),
    "Module": ("by_line", "constants", "functions", "source"),
    "Value": ("name", "replace_with", "ty", "users", "uses"),
}
"""What the compiler's own parts use of public classes. It leads to the IR's insides, and is not promised."""
OPAQUE = ("cubec.types", "MemoryPlace", "Subscripted", "Target", "_Places")
"""Modules and classes whose objects a user only passes on, or prints."""

_SOURCE = Path(cubec.__file__).parent
_UNREMARKABLE = ("__init__", "__new__", "__post_init__", "__repr__", "__del__", "__getattr__", "__setattr__")


def listing():
    lines, exported = [], []
    for package in PACKAGES:
        module = import_module(package)
        exports = {name: getattr(module, name) for name in sorted(module.__all__)}
        lines += ["", f"# {package}", *(_entry(name, value) for name, value in exports.items())]
        exported += exports.values()
    for cls in sorted(
        _classes_reached([*exported, *UNANNOTATED]), key=lambda cls: (cls.__name__, list(_members(cls)))
    ):
        bases = [base.__name__ for base in cls.__mro__[1:] if base in exported or issubclass(base, Exception)]
        lines += ["", f"class {cls.__name__}" + f"({', '.join(bases)})" * bool(bases)]
        lines += [f"  {_entry(name, value)}" for name, value in _members(cls).items()]
    sources = "".join(path.read_text(encoding="utf-8") for path in _SOURCE.rglob("*.py"))
    lines += ["", "# Environment", *sorted(set(re.findall(r'"(CUBEC_\w+)"', sources)))]
    lines += ["", "# Targets, each with its default architecture first"]
    lines += [f"{format}: {' '.join(target.arch_choices)}" for format, target in by_format().items()]
    lines += ["", "# Commands", *_command_lines("cubec", command)]
    return "\n".join(lines[1:]) + "\n"


def _entry(name, value):
    if inspect.isclass(value):
        return f"class {name}{_signature(value) if name in CONSTRUCTED else ''}"
    if isinstance(value, enum.Enum):
        return f"{name} = {value.value!r}"
    if isinstance(value, classmethod | staticmethod):
        return f"{type(value).__name__} {name}{_signature(value.__func__)}"
    return f"{name}{_signature(value)}" if inspect.isfunction(value) else name


def _signature(function):
    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return re.sub(r"<class '(.*?)'>", r"\1", text)


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "cubec"


@cache
def _members(cls):
    """Its own and those of its bases in cubec, with the attributes that methods set."""
    if issubclass(cls, enum.Enum):
        return dict(cls.__members__) | {
            name: value for name, value in vars(cls).items() if _is_public(name, value)
        }
    members = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        for node in ast.walk(_definition(base)):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    members[name] = None
        members |= dict.fromkeys(vars(base).get("__annotations__", ())) | vars(base)
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for name in INTERNAL.get(cls.__name__, ()):
        members.pop(name, None)
    in_order = [*getattr(cls, "_fields", fields), *sorted(members)]
    return {name: members[name] for name in in_order if name in members and _is_public(name, members[name])}


def _is_public(name, value):
    if name.startswith("__") and name not in _UNREMARKABLE and inspect.isfunction(value):
        return Path(inspect.unwrap(value).__code__.co_filename).is_relative_to(_SOURCE)
    return not name.startswith("_")


def _classes_reached(exported):
    """The exported ones, and those that the annotation of a public result or attribute names."""
    reached, waiting = set(), list(exported)
    while waiting:
        value = waiting.pop()
        value = value.func if isinstance(value, cached_property) else value
        value = getattr(value, "fget", getattr(value, "__func__", value))
        if inspect.isfunction(value) and _is_ours(value):
            result = inspect.get_annotations(value).get("return")
            waiting += _named_by(result, inspect.unwrap(value).__module__)
        elif inspect.isclass(value) and _is_ours(value) and value not in reached:
            reached.add(value)
            waiting += _members(value).values()
            for base in filter(_is_ours, value.__mro__):
                for node in ast.walk(_definition(base)):
                    target = isinstance(node, ast.AnnAssign) and ast.unparse(node.target)
                    if target and target.removeprefix("self.") in _members(value):
                        waiting += _named_by(ast.unparse(node.annotation), base.__module__)
    return reached


def _named_by(annotation, module):
    """Also through imports that only a type checker follows."""
    names = set(re.findall(r"\w+", str(annotation)))
    found = [value for name, value in vars(sys.modules[module]).items() if name in names]
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cubec"):
            wanted = [each.name for each in node.names if (each.asname or each.name) in names]
            found += [getattr(import_module(node.module), name) for name in wanted]
    return [cls for cls in found if inspect.isclass(cls) and not {cls.__module__, cls.__name__} & {*OPAQUE}]


@cache
def _tree(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def _definition(cls):
    body = _tree(cls.__module__).body
    return next(node for node in body if isinstance(node, ast.ClassDef) and node.name == cls.__name__)


def _command_lines(name, command):
    yield name
    for param in command.params:
        facts = param.to_info_dict()
        kind = facts["type"]
        words = (
            [*param.opts, *param.secondary_opts] if isinstance(param, click.Option) else [param.name.upper()]
        )
        if "choices" in kind:
            words.append("|".join(kind["choices"]))
        elif "min" in kind:
            words.append(f"{kind['min']}..{kind['max'] or ''}")
        elif isinstance(param, click.Option) and not param.is_flag:
            words.append(param.metavar or kind["name"].upper())
        notes = ["required"] * param.required + ["repeated"] * (param.multiple or param.nargs < 0)
        if facts["default"] not in (None, (), "") and not facts.get("is_flag"):
            notes.append(f"default {facts['default']}")
        yield "  " + " ".join(words) + f" ({', '.join(notes)})" * bool(notes)
    for each, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from ["", *_command_lines(f"{name} {each}", subcommand)]
