"""From the dialect to the IR. The dialect's verifier is this too, so the two accept the same modules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from xdsl import ir as xdsl
from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc, ModuleOp, UnregisteredOp

from cubec import types as t
from cubec.diagnostics import CompileError, Location, suggestion
from cubec.ir import declarations, limits, ops
from cubec.ir.core import OPS, Block, Number, Op, Parameter, TypingError, Value
from cubec.ir.dialect import properties
from cubec.ir.dialect.types import cube_type, number_in
from cubec.ir.functions import Function, Kernel
from cubec.ir.inference import resolve
from cubec.ir.literals import typed_literal
from cubec.ir.module import Module
from cubec.ir.parsing.size_check import too_deep
from cubec.ir.recursion import deep_recursion
from cubec.ir.verifier import structural_errors
from cubec.ir.writer import distinct_labels

KERNEL, FUNC, LITERAL = "cube.kernel", "cube.func", "cube.literal"


def from_xdsl(module: ModuleOp) -> Module:
    """The kernels and funcs of a module in the `cube` dialect. Raises CompileError."""
    if not isinstance(module, ModuleOp):
        message = f"from_xdsl takes a builtin.module, not {type(module).__name__}"
        raise CompileError.at(None, message, "wrap the kernels: ModuleOp([kernel])")
    if any(_name(op) == "gpu.module" for op in module.ops):
        remedy = "give cubec.parse what xDSL's Printer(stream, print_generic_format=True) prints"
        raise CompileError.at(None, "from_xdsl takes the cube dialect, and this is a gpu.module", remedy)
    return read_module(module, {})


@deep_recursion()
def read_module(module: ModuleOp, places: Mapping[xdsl.Operation, Location]) -> Module:
    """`places` serves for the ops that carry no location."""
    result = Module()
    reader = DialectReader(lambda symbol: result.functions.get(unquote(symbol)), places)
    for op in module.ops:
        with reader.errors_at(op):
            function = reader.declare(op)
            if result.functions.setdefault(function.symbol, function) is not function:
                raise TypingError(f"{function} is defined twice", "rename one")
    for op, function in zip(module.ops, result.functions.values(), strict=True):
        reader.define(op, function)
    if errors := structural_errors(result):
        raise CompileError(errors)
    return result


class DialectReader:
    def __init__(
        self, callee: Callable[[str], Function | None], places: Mapping[xdsl.Operation, Location]
    ) -> None:
        self._callee, self._places = callee, places
        self._visible: dict[xdsl.SSAValue, Value | tuple[Number, t.Type]] = {}
        """A literal is typed where it is used, as only a step may be negative in an unsigned type."""
        self._function: Function | None = None

    def _place(self, op: xdsl.Operation) -> Location | None:
        if isinstance(own := op.location, FileLineColLoc) and min(own.line.data, own.column.data) >= 0:
            return Location(own.filename.data, own.line.data, own.column.data)
        return self._places.get(op)

    @contextmanager
    def errors_at(self, op: xdsl.Operation) -> Iterator[None]:
        try:
            yield
        except TypingError as error:
            raise CompileError.at(
                self._places.get(op) or self._place(op), error.message, error.remedy
            ) from None

    def declare(self, op: xdsl.Operation) -> Function:
        if op.name not in (KERNEL, FUNC):
            raise TypingError(
                f"{_name(op)} cannot stand here", f"a module holds {KERNEL} and {FUNC} ops only"
            )
        given = op.properties
        properties.check_kinds(op.name, given, properties.KERNEL if op.name == KERNEL else properties.FUNC)
        if "sym_name" not in given or op.operands or op.results:
            raise TypingError(f"{op.name} has a sym_name, and no operands or results")
        declarations.check_name(symbol := unquote(properties.plain(given["sym_name"])))
        function: Function
        if op.name == KERNEL:
            function = Kernel.with_settings(symbol, properties.settings_in(given), self._place(op))
        else:
            results = given.get("results")
            gives = [cube_type(each) for each in results] if isinstance(results, ArrayAttr) else []
            function = Function.declare(symbol, gives, self._place(op))
            for ty in gives:
                declarations.check_result(ty)
        (body,) = _blocks(op, 1)
        names = properties.plain(given["names"]) if "names" in given else [""] * len(body.args)
        if len(names) != len(body.args):
            raise TypingError(
                f"there are {len(names)} names for {len(body.args)} parameters", "give one each"
            )
        taken = set()
        for arg, written in zip(body.args, names, strict=True):
            declarations.check_name(name := written or arg.name_hint or f"arg{arg.index}")
            declarations.check_parameter(ty := cube_type(arg.type), function.is_kernel)
            if name in taken:
                raise TypingError(f"two parameters are named '{name}'", "rename one")
            taken.add(name)
            function.body.add_param(ty, name, function.loc)
        return function

    def define(self, op: xdsl.Operation, function: Function) -> None:
        self._function = function
        self._block(_blocks(op, 1)[0], function.body, 0)

    def check_alone(self, op: xdsl.Operation, function: Function | None) -> None:
        """Types one op, wherever its operands come from. Raises TypingError."""
        self._function = function
        if op.name == LITERAL:
            self._literal(op)
            return
        for operand in op.operands:
            if isinstance(operand.owner, xdsl.Operation) and operand.owner.name == LITERAL:
                self._literal(operand.owner)
            else:
                self._visible[operand] = Parameter(
                    cube_type(operand.type), Block(), 0, operand.name_hint, None
                )
        self._op(op)

    @property
    def _index_bits(self) -> int | None:
        return self._function.index_bits if isinstance(self._function, Kernel) else None

    def _block(self, source: xdsl.Block, block: Block, depth: int) -> None:
        outer = len(self._visible)
        self._visible.update(zip(source.args, block.params, strict=True))
        for each in source.ops:
            with self.errors_at(each):
                if each.name == LITERAL:
                    self._literal(each)
                    continue
                op, bodies = self._op(each)
            if bodies and depth >= limits.MAX_NESTING:
                raise too_deep(op.loc)
            block.adopt((op,))
            for body, inner in zip(bodies, op.blocks, strict=True):
                self._block(body, inner, depth + 1)
            self._visible.update(zip(each.results, op.outputs, strict=True))
        while len(self._visible) > outer:
            self._visible.popitem()

    def _literal(self, op: xdsl.Operation) -> None:
        if op.operands or op.regions or len(op.results) != 1:
            raise TypingError("a literal has one result, and no operands or regions")
        ty = cube_type(op.results[0].type)
        number = number_in(op.properties.get("value"), ty)
        typed_literal(number, ty, self._index_bits or 64, signed_too=True)
        self._visible[op.results[0]] = number, ty

    def _operand(self, operand: xdsl.SSAValue, is_step: bool) -> Value:
        found = self._visible.get(operand)
        if found is None:
            raise TypingError(
                f"%{operand.name_hint or '…'} is not visible here",
                "define it before this op, in this block or one around it",
            )
        if isinstance(found, Value):
            return found
        return typed_literal(*found, self._index_bits or 64, signed_too=is_step)

    def _op(self, source: xdsl.Operation) -> tuple[Op, list[xdsl.Block]]:
        """The op has empty blocks, whose sources come with it."""
        kind = OPS.get(source.name.removeprefix("cube.")) if source.name.startswith("cube.") else None
        if kind is None:
            hint = suggestion(_name(source), [f"cube.{opcode}" for opcode in OPS])
            raise TypingError(
                f"{_name(source)} cannot stand in a kernel or func", hint or "use cube ops only"
            )
        properties.check_kinds(kind.opcode, source.properties, properties.kinds_of(kind))
        detail = self._detail(kind, source)
        args = [self._operand(each, kind is ops.For and at == 2) for at, each in enumerate(source.operands)]
        gives = [cube_type(each.type) for each in source.results]
        if not issubclass(kind, ops.Control):
            _check_form(kind.make(args, gives, detail))
        bodies = _blocks(source, _block_count(kind, args, detail))
        _, results = resolve(kind, args, next(iter(gives), None), detail, self._index_bits)
        if list(results) != gives:
            raise TypingError(f"this {kind.opcode} gives {', '.join(map(str, results)) or 'nothing'}")
        op = kind.make(args, results, detail, self._place(source), [Block() for _ in bodies])
        counters = [args[0].ty] if kind is ops.For else []
        for body, block in zip(bodies, op.blocks, strict=True):
            if [cube_type(each.type) for each in body.args] != counters:
                raise TypingError(
                    f"a block of this {kind.opcode} takes {counters[0] if counters else 'nothing'}"
                )
            for each in body.args:
                block.add_param(counters[0], _hint(each), op.loc)
        for output, result in zip(op.outputs, source.results, strict=True):
            output.name = _hint(result)
        return op, bodies

    def _detail(self, kind: type[Op], source: xdsl.Operation) -> Any:
        if kind is ops.Return:
            # Outside a function, it may give anything.
            return self._function.gives if self._function else tuple(map(cube_type, source.operand_types))
        detail = properties.detail_in(kind, source.properties)
        if kind is not ops.Call:
            return detail
        if (callee := self._callee(detail)) is None:
            raise TypingError(f"@{detail} is not defined", f"add a {FUNC} of that name to the module")
        return callee


def _check_form(op: Op) -> None:
    """The text form checks how many subscripts and values there are, so the op goes through it."""
    try:
        arguments, flag = op.to_arguments()
        operands, _ = op.from_arguments(arguments, flag)
        fits = len(operands) == len(op.args)
    except (AssertionError, AttributeError, LookupError, ValueError):
        fits = False
    finally:
        op.args = ()
    if not fits:
        raise TypingError(f"these are not the operands of {op.opcode}", "docs/ops.md gives them in order")


def _block_count(kind: type[Op], args: Sequence[Value], detail: Any) -> int:
    if kind is not ops.Switch:
        return 2 if kind is ops.If else issubclass(kind, ops.Repetition)
    if len(args) != 1 + sum(detail) or min(detail, default=1) < 1:
        raise TypingError("a switch takes a selector, then as many labels as its case_sizes add up to")
    distinct_labels(args[1:])
    return len(detail) + 1


def _blocks(op: xdsl.Operation, count: int) -> list[xdsl.Block]:
    if len(op.regions) != count or any(len(region.blocks) > 1 for region in op.regions):
        raise TypingError(
            f"this {op.name} has {int(count)} regions, of one block each", "write { } for an empty one"
        )
    return [region.first_block or xdsl.Block() for region in op.regions]


def _name(op: xdsl.Operation) -> str:
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def _hint(value: xdsl.SSAValue) -> str | None:
    return value.name_hint and value.name_hint.replace("$", "_").replace("-", "_")
