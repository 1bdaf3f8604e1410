"""The dialect's ops, made from the IR's own declarations."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import Any

from xdsl import irdl, traits
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.traits import EffectInstance, MemoryEffectKind
from xdsl.utils.exceptions import VerifyException

from cubec.diagnostics import CompileError
from cubec.ir import core, ops
from cubec.ir.core import Effect, TypingError
from cubec.ir.dialect import properties
from cubec.ir.dialect.importing import FUNC, KERNEL, LITERAL, DialectReader
from cubec.ir.dialect.types import TYPES
from cubec.ir.functions import Definitions, Function
from cubec.ir.recursion import deep_recursion
from cubec.ir.verifier import structural_errors


class _Observes(traits.MemoryEffect):
    """An op that reads, or that makes something new, so that two of them are never one."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        if core.OPS[op.name.removeprefix("cube.")].is_allocation:
            return {EffectInstance(MemoryEffectKind.ALLOC, result) for result in op.results}
        if op.name == "cube.load" and len(op.operands) > 1 and not (op.properties or op.results[0].uses):
            # Nothing is left of it but the fault that it reports in validate mode.
            return {EffectInstance(MemoryEffectKind.READ), EffectInstance(MemoryEffectKind.WRITE)}
        return {EffectInstance(MemoryEffectKind.READ)}


_EFFECTS: dict[Effect, list[traits.OpTrait]] = {
    Effect.NONE: [traits.Pure()],
    Effect.OBSERVES: [_Observes()],
    Effect.ACTS: [traits.MemoryReadEffect(), traits.MemoryWriteEffect()],
}


@contextmanager
def _verifying(op: Operation) -> Iterator[DialectReader]:
    def callee(symbol: str) -> Function | None:
        found = op.parent and traits.SymbolTable.lookup_symbol(op, symbol)
        return reader.declare(found) if found else None

    reader = DialectReader(callee, {})
    try:
        yield reader
    except TypingError as error:
        raise VerifyException("; ".join(filter(None, [error.message, error.remedy]))) from None
    except CompileError as error:
        raise VerifyException(error.diagnostics[0].message) from None


class _StatementOp(irdl.IRDLOperation):
    def verify_(self) -> None:
        holder = self.parent_op()
        while holder is not None and holder.name not in (KERNEL, FUNC):
            holder = holder.parent_op()
        with _verifying(self) as reader:
            reader.check_alone(self, reader.declare(holder) if holder else None)


class _FunctionOp(irdl.IRDLOperation):
    @deep_recursion()
    def verify_(self) -> None:
        """What no op shows alone: scopes, stray jumps and missing returns."""
        with _verifying(self) as reader:
            function = reader.declare(self)
            reader.define(self, function)
            if errors := structural_errors(Definitions({function.symbol: function})):
                raise CompileError(errors)


def _define(
    base: type[irdl.IRDLOperation],
    name: str,
    doc: str | None,
    kinds: properties.Kinds,
    own_traits: list[traits.OpTrait],
    has_regions: bool,
) -> type[irdl.IRDLOperation]:
    fields: dict[str, Any] = {"name": name, "__doc__": doc}
    if base is _StatementOp:
        fields |= {"inputs": irdl.var_operand_def(), "outputs": irdl.var_result_def()}
    if has_regions:
        fields["bodies"] = irdl.var_region_def()
        own_traits = [*own_traits, traits.NoTerminator()]
    fields |= {f"{key}_attr": irdl.opt_prop_def(kind, prop_name=key) for key, kind in kinds.items()}
    fields["traits"] = irdl.traits_def(*own_traits)
    title = name.removeprefix("cube.").title().replace("_", "")
    return irdl.irdl_op_definition(type(f"{title}Op", (base,), fields))


_SYMBOL = [traits.SymbolOpInterface(), traits.IsolatedFromAbove()]
_DEFINED = [
    _define(_FunctionOp, KERNEL, "A kernel.", properties.KERNEL, _SYMBOL, True),
    _define(_FunctionOp, FUNC, "A func.", properties.FUNC, _SYMBOL, True),
    _define(_StatementOp, LITERAL, "A literal.", {"value": Attribute}, [traits.Pure()], False),
    *(
        _define(
            _StatementOp,
            f"cube.{opcode}",
            kind.__doc__,
            properties.kinds_of(kind),
            _EFFECTS[kind.effect],
            issubclass(kind, ops.If | ops.Switch | ops.Repetition),
        )
        for opcode, kind in core.OPS.items()
    ),
]
OPS = {each.name.removeprefix("cube."): each for each in _DEFINED}
"""Each op's class, by its name without `cube.`."""
Cube = Dialect("cube", list(_DEFINED), list(TYPES.values()))
