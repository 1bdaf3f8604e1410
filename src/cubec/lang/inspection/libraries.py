"""Tells the user's code from installed code, and knows the libraries that compute from arguments alone."""

from __future__ import annotations

import datetime
import sys
import sysconfig
import types
from decimal import Decimal

import numpy as np

from cubec.runtime.interop.registry import adapter_for

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

PURE_MODULES = {
    *("abc", "array", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses"),
    *("enum", "fractions", "functools", "heapq", "itertools", "json", "math", "numbers", "operator", "re"),
    *("reprlib", "statistics", "string", "struct", "textwrap", "types", "typing"),
}
_PURE_PACKAGES = PURE_MODULES | {"collections_abc", "cubec", "ml_dtypes", "numpy", "scipy", "sympy"}
_IMPURE = (
    *(f"builtins.{name}" for name in ("__import__", "eval", "exec", "globals", "input", "open", "vars")),
    *(f"numpy.{name}" for name in ("fromfile", "fromregex", "genfromtxt", "get", "load", "memmap", "random")),
    *(f"scipy.{name}" for name in ("datasets", "io", "sparse", "stats")),
    *(f"numpy.{name}" for name in ("datetime64", "lib.format", "lib.npyio", "rec.fromfile")),
    *(f"sympy.{name}" for name in ("core.random", "stats")),
)
"""How the full names of the exceptions start."""
_SEEDED = {"Generator", "MT19937", "PCG64", "PCG64DXSM", "Philox", "Random", "RandomState", "SFC64"}
_SEEDED |= {"SeedSequence", "default_rng"}

_IMMUTABLE = (
    *(slice, type(...), type(NotImplemented), np.ufunc, np.finfo, np.iinfo, Decimal),
    *(datetime.date, datetime.time, datetime.timedelta),
    *(types.GenericAlias, types.UnionType, types.MemberDescriptorType, types.GetSetDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
_IMMUTABLE_PACKAGES = {"abc", "dataclasses", "fractions", "operator", "re", "struct", "typing"}
_IMMUTABLE_NAMES = {
    "builtins.object",
    "collections._tuplegetter",
    "_collections._tuplegetter",
    "enum.property",
}


def is_library(module_name: str | None) -> bool:
    if is_ours(module_name):
        return True
    # A worker's main module is a library's, but what arrives under that name is the user's.
    if module_name == "__main__":
        return False
    file = getattr(sys.modules.get(str(module_name)), "__file__", None)
    return file.startswith(_INSTALLED) if file else package(module_name) in sys.stdlib_module_names


def is_ours(module_name: str | None) -> bool:
    return package(module_name) == "cubec"


def package(module_name: object) -> str:
    """The `__module__` of one of Cython's classes is no string."""
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


def full_name(named: object) -> str:
    return f"{getattr(named, '__module__', None)}.{getattr(named, '__name__', None)}"


def is_pure(function: object) -> bool:
    """Whether a library's function or class gives the same for the same arguments."""
    name = full_name(function)
    return package(name).lstrip("_") in _PURE_PACKAGES and not name.startswith(_IMPURE)


def makes_a_generator(function: object) -> bool:
    """Of random numbers. With a seed, that is pure."""
    module, _, name = full_name(function).rpartition(".")
    return name in _SEEDED and module.startswith(("random", "numpy.random"))


def is_immutable(value: object) -> bool:
    """Of a library's objects, those that hold nothing which could change."""
    name = full_name(kind := type(value))
    return (
        issubclass(kind, _IMMUTABLE)
        or name in _IMMUTABLE_NAMES
        or package(name).lstrip("_") in _IMMUTABLE_PACKAGES
        or adapter_for(kind).is_immutable(value)
    )
