"""The public way to make a module from Python. Its calls mirror the statements of the text form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import compress
from typing import Any, overload

from cubec import types as t
from cubec.diagnostics import CompileError, Location, suggestion
from cubec.ir import declarations, limits, ops
from cubec.ir.callers import calling_place
from cubec.ir.core import (
    OPS,
    Argument,
    Block,
    Literal,
    Op,
    Operand,
    Parameter,
    Result,
    Subscripted,
    TypingError,
    Value,
    as_operand,
)
from cubec.ir.functions import Function, Kernel
from cubec.ir.handles import IdentityResult, handed_out
from cubec.ir.module import Module
from cubec.ir.op_methods import OpMethods
from cubec.ir.recursion import deep_recursion
from cubec.ir.results import Outlet, typed_values
from cubec.ir.type_names import Type, type_from_text
from cubec.ir.verifier import structural_errors
from cubec.ir.writer import Writer, distinct_labels

TypeLike = t.Type | str


class _Arms:
    """Those of a switch that is still open."""

    def __init__(self) -> None:
        self.cases: list[tuple[tuple[Operand, ...], Block]] = []
        self.default: Block | None = None
        self.taken: set[int] = set()


class Builder(OpMethods):
    """Builds a module. Every op is a method: `b.add(x, 1)`, `b.load(x[i])`, `b.cast(x, type="f32")`.

    An op that is a Python keyword ends in an underscore: `b.and_`, `b.break_`, `b.return_`. A call that
    is wrong raises CompileError there and then, and adds nothing.
    """

    def __init__(self) -> None:
        self._module = Module()
        self._function: Function | None = None
        self._open: dict[Block, None] = {}
        self._switches: dict[Block, _Arms] = {}
        self._place: Location | None = None
        self._carried: dict[Op, Outlet] = {}
        self._results: dict[Op, Outlet] = {}
        self._yielded: set[Block] = set()

    def module(self) -> Module:
        """The module of all that has been built."""
        with self._checked():
            if self._function is not None:
                raise TypingError(f"{self._function} is still open", "leave its with block first")
        return Module(dict(self._module.functions))

    def at(self, file: str, line: int, column: int = 1, length: int = 1) -> AbstractContextManager[None]:
        """Gives what is built inside a place in the frontend's source, instead of the Python caller's.

        Lines and columns count from 1, and `length` is how many characters the carets cover.
        """
        with self._checked():
            if not (isinstance(line, int) and isinstance(column, int) and isinstance(length, int)):
                raise TypingError("a line, a column and a length are integers", 'write at("model.py", 12, 5)')
            declarations.check_position(line, column, length)
        return _Placed(self, Location(str(file), line, column, length))

    def kernel(
        self,
        name: str,
        params: Mapping[str, TypeLike],
        *,
        cube_dim: int | Sequence[int] | None = None,
        index: int | None = None,
        plane_dim: int | None = None,
        cluster_dim: int | Sequence[int] | None = None,
        max_registers: int | None = None,
        fast_math: bool | Sequence[str] = False,
        tiled: bool = False,
        units: int | None = None,
        stages: int | None = None,
    ) -> AbstractContextManager[tuple[Value, ...]]:
        """Opens a kernel, and gives its parameters. It needs a `cube_dim`, unless it is `tiled`."""
        flags = () if fast_math is True else fast_math or None
        given = {"cube_dim": cube_dim, "index": index, "plane_dim": plane_dim, "cluster_dim": cluster_dim}
        given |= {"tiled": () if tiled else None, "units": units, "stages": stages}
        written: list[tuple[str, Sequence[int | str]]] = [
            (key, value if isinstance(value, Sequence) and not isinstance(value, str) else [value])
            for key, value in {**given, "max_registers": max_registers, "fast_math": flags}.items()
            if value is not None
        ]
        with self._checked() as place:
            kernel = Kernel.with_settings(name, declarations.make_attributes(written), place)
            return self._declare(kernel, params)

    def func(
        self, name: str, params: Mapping[str, TypeLike], results: Sequence[TypeLike] = ()
    ) -> AbstractContextManager[tuple[Value, ...]]:
        """Opens a func, and gives its parameters. It can be called once it is closed."""
        with self._checked() as place:
            gives = [_as_type(ty) for ty in ([results] if isinstance(results, str) else results)]
            for ty in gives:
                declarations.check_result(ty)
            return self._declare(Function.declare(name, gives, place), params)

    def op(
        self,
        opcode: str,
        *arguments: Argument,
        type: TypeLike | None = None,
        name: str | None = None,
        padded: bool = False,
        inbounds: bool = False,
        approx: bool = False,
    ) -> Any:
        """Adds an op by its name in the text form. Gives its result, or None if it has none."""
        with self._checked() as place:
            op = OPS.get(opcode)
            if op is None or (issubclass(op, ops.Control) and not issubclass(op, ops.Jump)):
                raise TypingError(f"unknown op '{opcode}'", suggestion(opcode, OPS))
            if name is not None:
                declarations.check_name(name)
            flags = [*compress(("padded", "inbounds", "approx"), (padded, inbounds, approx))]
            if len(flags) > 1:
                raise TypingError(f"{opcode} cannot be both {flags[0]} and {flags[1]}", "keep one")
            operands, detail = op.from_arguments([*map(_as_argument, arguments)], flags[0] if flags else None)
            writer = self._writer(place, operands)
            if op is ops.Return:
                assert self._function is not None
                detail = self._function.gives
            elif issubclass(op, ops.Jump):
                loop = self._innermost_loop(op)
                self._outlet(loop, carried=op is ops.Continue).give(writer, loop, operands)
                operands = []
            ty = None if type is None else _as_type(type)
            if op is ops.View and ty is not None and operands:
                ty = _viewed_as(operands[0], ty)
            outputs = writer.emit(op, operands, ty, detail).outputs
        for output in outputs:
            output.name = name
        return handed_out(outputs[0]) if outputs else None

    def type_of(self, value: Value) -> Type:
        """The type of a value, as text that any `type=` takes."""
        if not isinstance(value, Value):
            with self._checked():
                raise TypingError(
                    f"{value!r} is not a value", "a literal has no type until an op gives it one"
                )
        return Type(str(value.ty))

    @property
    def depth(self) -> int:
        """How many blocks are open. It is 1 directly inside a kernel or a func."""
        return len(self._open)

    def declare(self, type: TypeLike, *, depth: int, name: str | None = None) -> Value:
        """A var that holds 0, in the open block at `depth`, just before whatever is still open in there.

        It lets a frontend learn a result's type inside an `if` or a loop, and still bring the result out.
        """
        with self._checked() as place:
            blocks = list(self._open)
            if depth not in range(1, len(blocks) + 1) or blocks[depth - 1] in self._switches:
                raise TypingError(
                    f"no open block at depth {depth} can hold a var", "pass an earlier builder.depth"
                )
            if name is not None:
                declarations.check_name(name)
            block, ty = blocks[depth - 1], _as_type(type)
            declarations.make_type("var", [ty])
            writer = Writer(block, self._index_bits, place, block.last if depth < len(blocks) else None)
            return writer.var(Literal(ty, 0), name=name)

    def call(self, name: str, *arguments: Operand) -> Any:
        """Calls a func. Gives None, its one result, or a tuple of its results."""
        with self._checked() as place:
            if name not in self._module.functions:
                hint = suggestion(name, self._module.functions) or "build a func before its callers"
                raise TypingError(f"@{name} is not defined", hint)
            operands = [as_operand(ops.Call, argument) for argument in arguments]
            call = self._writer(place, operands).emit(ops.Call, operands, None, self._module.functions[name])
        return handed_out(call.result if len(call.outputs) == 1 else call.outputs or None)

    def if_(self, condition: Operand) -> AbstractContextManager[None]:
        """Opens a block that runs where the condition, one bool, holds."""
        with self._checked() as place:
            return self._inside(self._writer(place, [condition], opens=True).open_if(condition).then)

    def else_(self) -> AbstractContextManager[None]:
        """Opens the other arm of the `if_` that has just closed."""
        with self._checked() as place:
            branch = self._writer(place).previous
            if not isinstance(branch, ops.If) or not branch.otherwise.is_empty:
                raise TypingError("this else has no if", "open it straight after an if_ closes")
            return self._inside(branch.otherwise)

    def loop(self, *, carry: Sequence[Operand] = ()) -> AbstractContextManager[tuple[Value, ...]]:
        """Opens a block that repeats until a `break_` or a `return_`, and gives the carried values.

        `carry` has their first values. The loop's results are what its `break_` gives.
        """
        with self._checked() as place:
            writer, first = self._start_loop(place, (), carry)
            loop = writer.open_loop()
            return self._iterating(loop, self._carry(writer, loop, first))

    @overload
    def for_(
        self, *bounds: Operand, type: TypeLike | None = None, name: str | None = None, unroll: bool = False
    ) -> AbstractContextManager[Value]: ...

    @overload
    def for_(
        self,
        *bounds: Operand,
        type: TypeLike | None = None,
        name: str | None = None,
        unroll: bool = False,
        carry: Sequence[Operand],
    ) -> AbstractContextManager[tuple[Value, ...]]: ...

    def for_(
        self,
        *bounds: Operand,
        type: TypeLike | None = None,
        name: str | None = None,
        unroll: bool = False,
        carry: Sequence[Operand] | None = None,
    ) -> AbstractContextManager[Any]:
        """Opens a loop over `range(*bounds)`, and gives its counter.

        With `carry`, the first values of what the loop carries, it gives the counter and the carried values.
        """
        with self._checked() as place:
            if name is not None:
                declarations.check_name(name)
            ty = None if type is None else _as_type(type)
            writer, first = self._start_loop(place, bounds, () if carry is None else carry)
            loop = writer.open_for(bounds, ty, bool(unroll))
            loop.counter.name = name
            carried = self._carry(writer, loop, first)
            self._results[loop] = self._carried[loop]
            return self._iterating(loop, loop.counter if carry is None else (loop.counter, *carried))

    def break_(self, *results: Operand) -> None:
        """Leaves the innermost loop, and gives it these results."""
        self.op("break", *results)

    def continue_(self, *carried: Operand) -> None:
        """Starts the next iteration of the innermost loop, with these carried values."""
        self.op("continue", *carried)

    def yield_(self, *values: Operand) -> None:
        """Ends an arm of an `if_` or a `switch` with its results, or a loop's body with what it carries."""
        with self._checked() as place:
            writer = self._writer(place, values)
            *outer, block = self._open
            if not outer:
                raise TypingError("yield_ is not inside an if, a switch or a loop", "a func ends in return_")
            holder = block.holder or outer[-1].holder  # An arm joins its switch only when that closes.
            assert holder is not None
            self._outlet(holder, carried=isinstance(holder, ops.Repetition)).give(writer, holder, values)
            self._yielded.add(block)

    def results(self) -> tuple[Value, ...]:
        """The results of the `if_`, `switch` or loop that has just closed."""
        with self._checked() as place:
            writer = self._writer(place)
            if (holder := writer.previous) is None or not holder.blocks:
                raise TypingError(
                    "no if, switch or loop has just closed", "call results() straight after one"
                )
            outlet = self._outlet(holder, carried=False)
            if (
                outlet.vars
                and not isinstance(holder, ops.Repetition)
                and any(map(self._runs_out, holder.blocks))
            ):
                arm = "else_" if isinstance(holder, ops.If) else "default"
                raise TypingError(
                    f"an arm of this {holder.opcode} gives no results",
                    f"end each arm in yield_, even the {arm}",
                )
            return handed_out(outlet.read(writer))

    def switch(self, selector: Operand) -> AbstractContextManager[None]:
        """Opens a switch, which holds only `case` and `default` blocks."""
        with self._checked() as place:
            return self._gather_cases(self._writer(place, [selector], opens=True).open_switch(selector, []))

    def case(self, *labels: int) -> AbstractContextManager[None]:
        """Opens the arm of a switch for these values."""
        return self._arm(labels)

    def default(self) -> AbstractContextManager[None]:
        """Opens the arm of a switch for the values that no case has."""
        return self._arm(None)

    def _arm(self, labels: tuple[Operand, ...] | None) -> AbstractContextManager[None]:
        with self._checked():
            frame = next(reversed(self._open), Block())
            if frame not in self._switches or frame.holder is None:
                raise TypingError(
                    "this arm is not directly inside a switch", "open it in a switch's with block"
                )
            arms = self._switches[frame]
            for label in labels or ():
                as_operand(ops.Switch, label)
            if labels == () or (labels is None and arms.default is not None):
                raise TypingError("a switch has cases with values, and one default at most")
            block = Block()
            if labels is None:
                arms.default = block
            else:
                alone = Writer(Block(), self._index_bits).open_switch(frame.holder.args[0], [labels])
                typed = alone.args[1:]
                alone.remove()
                arms.taken |= distinct_labels(typed, arms.taken)
                arms.cases.append((labels, block))
            return self._inside(block)

    @contextmanager
    def _gather_cases(self, outline: ops.Switch) -> Iterator[None]:
        arms = self._switches[outline.default] = _Arms()
        try:
            with self._inside(outline.default):
                yield
        finally:
            del self._switches[outline.default]
            writer = Writer(outline.block, self._index_bits, outline.loc, outline)
            switch = writer.open_switch(outline.args[0], [labels for labels, _ in arms.cases])
            built = [*(block for _, block in arms.cases), arms.default or Block()]
            for block, arm in zip(switch.blocks, built, strict=True):
                block.adopt(arm.statements())
                if arm in self._yielded:
                    self._yielded.add(block)
            if outline in self._results:
                self._results[switch] = self._results.pop(outline)
            outline.remove()

    def _start_loop(
        self, place: Location, bounds: Sequence[Operand], carry: Sequence[Operand]
    ) -> tuple[Writer, list[Value]]:
        if not isinstance(carry, Sequence):
            raise TypingError("carry is a sequence of first values", "write carry=[x]")
        return self._writer(place, [*bounds, *carry], opens=True), typed_values(carry)

    def _carry(self, writer: Writer, loop: ops.Repetition, first: Sequence[Value]) -> tuple[Value, ...]:
        outlet = self._outlet(loop, carried=True)
        outlet.start(writer, loop, first)
        with writer.inside(loop.body):
            return outlet.read(writer)

    @contextmanager
    def _iterating(self, loop: ops.Repetition, gives: Any) -> Iterator[Any]:
        with self._inside(loop.body, gives) as handles:
            yield handles
        if self._carried[loop].vars and self._runs_out(loop.body):
            raise CompileError.at(loop.loc, "this loop gives no values to carry on", "end its body in yield_")

    def _outlet(self, holder: Op, carried: bool) -> Outlet:
        if carried:
            return self._carried.setdefault(holder, Outlet("the loop carries"))
        return self._results.setdefault(holder, Outlet(f"the {holder.opcode} has the results"))

    def _runs_out(self, block: Block) -> bool:
        return block not in self._yielded and ops.falls_through(block)

    def _declare(
        self, function: Function, params: Mapping[str, TypeLike]
    ) -> AbstractContextManager[tuple[Value, ...]]:
        if self._function is not None:
            raise TypingError(f"{self._function} is still open", "kernels and funcs do not nest")
        declarations.check_name(function.symbol)
        if function.symbol in self._module.functions:
            raise TypingError(f"{function} is defined twice", "rename one")
        if not isinstance(params, Mapping):
            raise TypingError("the parameters are a mapping of names to types", 'write {"x": "buffer<f32>"}')
        for name, given in params.items():
            declarations.check_name(name)
            declarations.check_parameter(_as_type(given), function.is_kernel)
            function.body.add_param(_as_type(given), name, function.loc)
        return self._define(function)

    @contextmanager
    def _define(self, function: Function) -> Iterator[tuple[Value, ...]]:
        self._function = function
        try:
            # A frontend recurses over its own blocks too.
            with deep_recursion(), self._inside(function.body):
                yield handed_out(tuple(function.params))
        finally:
            self._function = None
        if errors := structural_errors(Module({function.symbol: function})):
            raise CompileError(errors)
        self._module.functions[function.symbol] = function

    @contextmanager
    def _inside(self, block: Block, gives: Any = None) -> Iterator[Any]:
        self._open[block] = None
        try:
            yield handed_out(gives)
        finally:
            del self._open[block]

    @property
    def _index_bits(self) -> int | None:
        return self._function.index_bits if isinstance(self._function, Kernel) else None

    def _writer(self, place: Location, operands: Sequence[object] = (), opens: bool = False) -> Writer:
        if not self._open:
            raise TypingError("no kernel or func is open", "build inside `with builder.kernel(…):`")
        if opens and len(self._open) - len(self._switches) > limits.MAX_NESTING:
            raise TypingError(f"blocks are nested more than {limits.MAX_NESTING} deep")
        block = next(reversed(self._open))
        if block in self._switches:
            raise TypingError("a switch holds only case and default blocks", "open one first")
        if block in self._yielded:
            raise TypingError("this block has ended in yield_", "build this before the yield_")
        for operand in operands:
            if isinstance(operand, Result):
                home = operand.op.block
            elif isinstance(operand, Parameter):
                home = operand.block
            elif isinstance(operand, Operand):
                continue
            else:
                _refuse_sameness(operand)
                raise TypingError(f"{operand!r} is not an operand", "pass a value, a bool, an int or a float")
            if home not in self._open:
                raise TypingError(
                    f"{operand} is not visible here",
                    "a value ends with its block: yield_ it, or store it in a var that is allocated outside",
                )
        return Writer(block, self._index_bits, place)

    def _innermost_loop(self, jump: type[Op]) -> Op:
        for block in reversed(self._open):
            if isinstance(block.holder, ops.Repetition):
                return block.holder
        raise TypingError(f"{jump.opcode} is not inside a loop", "use return")

    def _checked(self) -> _Checked:
        return _Checked(self._place or calling_place())


# Every op enters these two, and a context manager that is a generator costs several times as much.


class _Placed:
    def __init__(self, builder: Builder, place: Location) -> None:
        self.builder, self.place = builder, place

    def __enter__(self) -> None:
        self.outer, self.builder._place = self.builder._place, self.place

    def __exit__(self, *error: object) -> None:
        self.builder._place = self.outer


class _Checked:
    """Turns a TypingError into an error at a place."""

    def __init__(self, place: Location) -> None:
        self.place = place

    def __enter__(self) -> Location:
        return self.place

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, TypingError):
            raise CompileError.at(self.place, error.message, error.remedy) from None


def _as_argument(given: Any) -> Any:
    """Any sequence serves as the list of a constant."""
    if isinstance(given, Value):
        return given
    _refuse_sameness(given)
    is_list = isinstance(given, Sequence) and not isinstance(given, Operand | Subscripted | str)
    return list(given) if is_list else given


def _refuse_sameness(given: object) -> None:
    if isinstance(given, IdentityResult):
        raise TypingError(
            "Python's == and != compare the handles, not the kernel's values", "write b.eq or b.ne"
        )


def _viewed_as(parent: Operand, ty: t.Type) -> t.Type:
    """A view may name its item alone, and then has its parent's space and `mut`."""
    if isinstance(ty, t.Container) or not isinstance(parent, Value) or not isinstance(parent.ty, t.Container):
        return ty
    return declarations.make_type("slice", [ty, parent.ty.space], ["mut"] * parent.ty.mutable)


def _as_type(given: TypeLike) -> t.Type:
    return given if isinstance(given, t.Type) else type_from_text(str(given))
