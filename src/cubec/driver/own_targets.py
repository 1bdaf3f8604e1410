"""A target that a package writes with public names alone: profiles, and a function that gives the code."""

import re
import traceback
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace

from cubec.artifact import Manifest
from cubec.codegen.emitter import Described, Dump, Emitter
from cubec.diagnostics import CompileError, CubecError
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.ir.rewriting.editor import Editor
from cubec.ir.rewriting.rewriter import Rewriter
from cubec.ir.rewriting.statements import Statement
from cubec.passes.analysis.queries import Queries
from cubec.passes.context import Context
from cubec.passes.lowering.legality import is_basic
from cubec.passes.lowering.matrices.rows import InRows
from cubec.passes.pipeline import PORTABLE
from cubec.target.device import DeviceProperties
from cubec.target.record import Abi, Language, Target


def define_target(
    name: str,
    *,
    format: str,
    profiles: Mapping[str, DeviceProperties],
    emit: Callable[[list[Rewriter], Manifest, DeviceProperties], str | bytes],
    is_legal: Callable[[Statement], bool] | None = None,
    binary: bool = False,
) -> Target:
    """A target that compiles, for an entry point in the group "cubec.targets". Raises CompileError.

    `profiles` are by architecture, the default first. `emit` gets the lowered kernels, their manifest and
    the profile. `is_legal` says which ops it takes besides the basic ones.
    """
    if not profiles or not all(isinstance(each, DeviceProperties) for each in profiles.values()):
        remedy = 'write profiles={"toy1": cubec.properties("apple7")}'
        raise CompileError.at(None, "a target needs the DeviceProperties of each architecture", remedy)
    for word in (name, format, *profiles):
        if not re.fullmatch(r"\w[\w.-]*", word, re.ASCII):
            message = f"{word!r} cannot name a target, a format or an architecture"
            raise CompileError.at(None, message, "use letters, digits, '_', '.' and '-'")
    named = {arch: replace(deepcopy(profile), arch=arch) for arch, profile in profiles.items()}

    def call(function: Callable[..., object], *arguments: object) -> object:
        """What goes wrong in there is not a bug in cubec."""
        try:
            return function(*arguments)
        except CubecError:
            raise
        except Exception as error:
            message = f"the target '{name}' failed with {type(error).__name__}: {error}"
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise CompileError.at(None, message, f"raised at {frame.filename}:{frame.lineno}") from error

    class OwnEmitter(Emitter):
        def is_legal(self, op: Op, kernel: Kernel) -> bool:
            if is_basic(op, kernel):
                return True
            return bool(is_legal and call(is_legal, Statement(op, Editor(kernel, Queries))))

        def emit(self, kernels: Described, manifest: Manifest, context: Context, dump: Dump) -> str | bytes:
            views = [Rewriter(Editor(kernel, Queries)) for kernel, _ in kernels]
            code = call(emit, views, manifest, self.options.properties)
            if not isinstance(code, str | bytes) or isinstance(code, bytes) != binary:
                message = f"the target '{name}' gave {type(code).__name__} as its code"
                raise CompileError.at(None, message, "emit returns a str, or bytes with binary=True")
            if isinstance(code, str):
                dump("code", lambda: code)
            return code

    OwnEmitter.__module__ = getattr(emit, "func", emit).__module__  # Its package joins the cache's key.
    return Target(
        name=name,
        formats=(format,),
        binary_formats=(format,) * binary,
        arches=tuple(named),
        default_arch=next(iter(named)),
        profile=lambda arch: deepcopy(named[arch]),
        pipeline=PORTABLE,
        matrices=InRows,
        emitter=OwnEmitter,
        stages={"code": Language(format, format, r"^\s*\S")},
        abi=Abi(),
    )
