"""Turns a call of the library into one of its operator, in code that Dynamo can trace.

The library loads this module whether or not PyTorch is installed, so its functions import what they need.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any


def traced_call(
    operation: Any,
    given: tuple[Any, ...],
    options: tuple[Any, ...],
    stream: object,
    client: object,
    scalars: Sequence[Any] = (),
) -> Any:
    """Dynamo traces this in place of `Operation.__call__`."""
    import torch

    are_tensors = all(each is None or isinstance(each, torch.Tensor) for each in given)
    has_tensors = any(each is not None for each in given)
    are_numbers = all(isinstance(each, (int, float)) for each in scalars)
    if stream is None and client is None and are_tensors and has_tensors and are_numbers:
        return call_operator(operation.name, len(operation._outs), given, options, scalars)
    return operation.run(given, options, stream, client, scalars)  # A graph break.


def call_operator(
    name: str, count: int, given: Sequence[Any], options: tuple[Any, ...], scalars: Sequence[Any]
) -> Any:
    """The last `count` of `given` are for the results."""
    import torch

    operands, outs = given[:-count], given[-count:]
    text = _prepare(*[_constant(option) for option in options])
    device = None if operands else outs[0].device
    made = getattr(torch.ops.cubec, name)(list(operands), text, list(scalars) or None, device)
    results = []
    for place, out in enumerate(outs):
        # A list cannot hold None, so an empty tensor of bools stands for a result that is left out.
        result = None if count > 1 and made[place].dtype is torch.bool else made[place]
        is_known = isinstance(out, torch.Tensor)  # A proxy of torch.fx has no shape to compare.
        if is_known and (result is None or (out.shape, out.dtype) != (result.shape, result.dtype)):
            raise _wrong_out(name, place if count > 1 else None)
        results.append(result if out is None else out.copy_(result))
    return results[0] if count == 1 else tuple(results)


def _wrong_out(name: str, place: int | None) -> Exception:
    from cubec.diagnostics import LaunchError

    out = "out" if place is None else f"out[{place}]"
    return LaunchError(f"kernels.{name}: '{out}' must have the shape and the dtype of its result")


def _constant(option: Any) -> Any:
    """It makes the trace depend on the option's very value."""
    import torch
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if type(option) in (tuple, list):
        return type(option)([_constant(each) for each in option])
    if isinstance(option, (int, float, torch.SymInt, torch.SymFloat)):
        return guard_scalar(option)
    if callable(option) and not isinstance(option, type) and torch.compiler.is_dynamo_compiling():
        from torch._dynamo.comptime import comptime

        comptime(_hold_function)
        return _held_name()
    return option


# Dynamo runs these, and does not trace them. It lets one thread compile at a time.

_held: list[object] = []


def _hold_function(context: Any) -> None:
    """Dynamo's own guard tests only a function's code, which all the closures of one function share."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.variables import UserDefinedObjectVariable

    variable = context.get_local("option")._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    if variable.source:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    if isinstance(variable, UserDefinedObjectVariable):
        _held.append(variable.value)
    elif variable.is_python_constant():
        _held.append(variable.as_python_constant())
    else:
        context.graph_break("cubec cannot record a closure that compiled code makes; define it outside")


def _held_name() -> str:
    return import_module("cubec.torch.options").name_of(_held.pop())  # type: ignore[no-any-return]


def _prepare(*options: Any) -> str:
    return import_module("cubec.torch.library").prepare(options)  # type: ignore[no-any-return]


for _function in (_held_name, _prepare):
    vars(_function)["_dynamo_marked_constant"] = True  # As torch.compiler.assume_constant_result does.
