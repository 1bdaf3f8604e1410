"""Gets the kernels out of a Python file, by running the file as an import would."""

from __future__ import annotations

import ast
import builtins
import linecache
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from copy import copy
from enum import EnumType
from importlib.util import decode_source
from io import StringIO
from types import ModuleType
from typing import TYPE_CHECKING

import click

from cubec import lang
from cubec.diagnostics import CompileError, InternalError, Location, suggestion
from cubec.lang.inspection.libraries import is_library
from cubec.lang.kernels import PythonKernel
from cubec.lang.modules import choices_of
from cubec.lang.tuning.autotune import TunedKernel
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.compounds import CompoundType

if TYPE_CHECKING:
    from cubec.ir.module import Module
    from cubec.target.device import DeviceProperties

_MODULE_NAME = "__cubec_file__"
"""Not the file's own, which may be that of a module that is loaded already."""
_WHY_IT_RUNS = 'the file is run as an import would; put other work under if __name__ == "__main__":'
_WORDS = {"true": True, "false": False, "bool": bool, "inf": 1e999, "-inf": -1e999, "nan": float("nan")}


class PythonModule:
    """A user's file, once it has run. An exception in its code is an error in the input."""

    def __init__(self, path: str, content: str | bytes) -> None:
        self._path = path
        self._module = ModuleType(_MODULE_NAME)
        self._folder = os.curdir
        with self.running():
            self._module.__file__ = os.path.abspath(path)
            code = compile(content, path, "exec", dont_inherit=True)
            # A kernel's source is looked up by this name, which is lost if the file changes folder.
            text = content if isinstance(content, str) else decode_source(content)
            linecache.cache[path] = len(text), None, StringIO(text).readlines(), path
            exec(code, vars(self._module))
        self.names = vars(self._module)

    @contextmanager
    def running(self, remedy: str = _WHY_IT_RUNS) -> Iterator[None]:
        before = sys.path, sys.argv, sys.dont_write_bytecode
        sys.path, sys.argv = [os.path.dirname(os.path.realpath(self._path)), *sys.path], [self._path]
        # Python would trust a .pyc after an edit that keeps the size and falls in the same second.
        sys.dont_write_bytecode = True
        sys.modules[_MODULE_NAME] = self._module
        try:
            # Standard output is for the code, and the command's paths start in the folder that it did.
            with redirect_stdout(sys.stderr), chdir(self._folder):
                yield
                self._folder = os.getcwd()
        except (CompileError, InternalError):
            raise
        except (Exception, SystemExit) as error:
            raise self._explain(error, remedy) from None
        finally:
            sys.path, sys.argv, sys.dont_write_bytecode = before

    def _explain(self, error: BaseException, remedy: str) -> CompileError:
        if isinstance(error, SyntaxError):
            where = Location(error.filename or self._path, error.lineno or 0, error.offset or 1)
            return CompileError.at(where, f"{type(error).__name__}: {error.msg}")
        place: Location | None = None
        for frame, line in traceback.walk_tb(error.__traceback__):
            file = frame.f_code.co_filename
            if not is_library(frame.f_globals.get("__name__")) and os.path.isfile(file):
                linecache.checkcache(file)
                text = linecache.getline(file, line).rstrip()
                code = text.lstrip()
                # The outermost line and the innermost are enough: recursion has thousands.
                outermost = place and (place.caller or place)
                place = Location(file, line, len(text) - len(code) + 1, len(code), text, outermost)
        return CompileError.at(
            place or Location(self._path),
            f"{type(error).__name__}: {error}",
            remedy,
        )


class PythonFile(PythonModule):
    """It is run and translated every time. The cache goes by the IR, so no import can leave it stale."""

    def __init__(self, path: str, content: str | bytes, name: str | None, given: Mapping[str, str]) -> None:
        super().__init__(path, content)
        self.kernels = self._find(name)
        """By their top-level names."""
        self._choices = {each: self._choices_of(kernel, given) for each, kernel in self.kernels.items()}

    def only(self, name: str) -> PythonFile:
        part = copy(self)
        part.kernels = {name: self.kernels[name]}
        return part

    def option(self, option: str, flag: str, default: object) -> object:
        """The mode or the level that the decorators give. One compile has one of each."""
        given = {name: kernel._options[option] for name, kernel in self.kernels.items()}
        values = {name: default if value is None else value for name, value in given.items()}
        first, *others = values.values()
        if any(other != first for other in others):
            listed = ", ".join(f"{name} has {value}" for name, value in values.items())
            raise click.UsageError(
                f"the kernels differ in {option} ({listed}); give {flag} for all, or choose one with --kernel"
            )
        return first

    def module(self, properties: DeviceProperties) -> Module:
        from cubec.ir.module import Module

        with self.running():
            modules = [
                kernel.module(properties, **self._choices[name]) for name, kernel in self.kernels.items()
            ]
        if len(modules) == 1:
            return modules[0]
        kernels = [module.functions[module.kernels[0]] for module in modules]
        # The kernels that one factory makes all have its function's name.
        if len({kernel.symbol for kernel in kernels}) < len(kernels):
            for name, kernel in zip(self.kernels, kernels, strict=True):
                kernel.detail = name
        return Module({kernel.symbol: kernel for kernel in kernels}, by_line=True)

    def _find(self, name: str | None) -> dict[str, PythonKernel]:
        kernels = {
            name: value.kernel if isinstance(value, TunedKernel) else value
            for name, value in vars(self._module).items()
            if isinstance(value, PythonKernel | TunedKernel)
        }
        if name in kernels:
            return {name: kernels[name]}
        place, listed = Location(self._path), f"the kernels are: {', '.join(kernels)}"
        if not kernels:
            raise CompileError.at(place, "it has no kernel", "mark a top-level function @cubec.kernel")
        if name is not None:
            raise CompileError.at(
                place, f"it has no kernel named '{name}'", suggestion(name, kernels), listed
            )
        distinct: dict[PythonKernel, str] = {}
        for each, kernel in kernels.items():
            distinct.setdefault(kernel, each)
        own = {each: kernel for kernel, each in distinct.items() if self._is_own(kernel)}
        return own or {each: kernel for kernel, each in distinct.items()}

    def _is_own(self, kernel: PythonKernel) -> bool:
        """False if it is imported. What another module's factory makes for this file is in no other."""
        home = sys.modules.get(kernel.__module__)
        found = vars(home).values() if home and home is not self._module else ()
        return not any(kernel is (each.kernel if isinstance(each, TunedKernel) else each) for each in found)

    def _choices_of(self, kernel: PythonKernel, given: Mapping[str, str]) -> dict[str, object]:
        """A name that no kernel has goes to all, so that the first refuses it."""
        lengths = {name: int(text) for name, text in given.items() if text.isdecimal()}
        offers = {each: choices_of(each._specialiser, lengths) for each in self.kernels.values()}
        own, taken = offers[kernel], {name for each in offers.values() for name in each}
        known = taken | {name for each in offers for name in given if _takes(each, name)}
        return {
            name: self._value(own.get(name), name, text)
            for name, text in given.items()
            if name in own or name not in known or (name not in taken and _takes(kernel, name))
        }

    def _value(self, wanted: object, name: str, text: str) -> object:
        """What `-D name=text` means: a literal, a type, a name in the file, or else the text."""
        if wanted is str or (isinstance(wanted, EnumType) and text in wanted.__members__):
            return text
        types = {
            name: value for name, value in vars(lang).items() if isinstance(value, ValueType | CompoundType)
        }
        value = (vars(builtins) | vars(self._module) | types | _WORDS).get(text, text)
        with suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval(text)
        if wanted in (int, float, bool) and not isinstance(value, (int, wanted)):
            message = f"-D {name}={text} is not a valid {wanted.__name__}"
            raise CompileError.at(Location(self._path), message, f"{name} is a Comptime[{wanted.__name__}]")
        return value


def _takes(kernel: PythonKernel, name: str) -> bool:
    """Whether it could be a bound on one of its run-time parameters."""
    return name.partition(".")[0] in kernel._func.signature.parameters
