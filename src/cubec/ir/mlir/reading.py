"""Reads MLIR text into a checked module."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin

from cubec.ir import dialect
from cubec.ir.dialect.importing import read_module
from cubec.ir.functions import Source
from cubec.ir.mlir.syntax import parse_text
from cubec.ir.mlir.upstream.modules import translate
from cubec.ir.module import Module
from cubec.ir.recursion import deep_recursion
from cubec.support.gc_pause import collector_paused


@collector_paused()
@deep_recursion()
def parse_mlir(source: Source) -> Module:
    """Raises CompileError."""
    parsed = parse_text(source, _context())
    is_ours = any(op.name.startswith("cube.") for op in parsed.module.ops)
    module = read_module(parsed.module, parsed.places) if is_ours else translate(parsed)
    module.source = source
    return module


def _context() -> Context:
    """Upstream's ops stay unregistered: xDSL's copies of those dialects are partial, and slow to import."""
    context = Context(allow_unregistered=True)
    context.load_dialect(Builtin)
    context.register_dialect("cube", lambda: dialect.Cube)
    return context
