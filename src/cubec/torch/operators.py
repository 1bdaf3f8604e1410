"""`cubec.torch.op`: a function that launches kernels, as an operator of PyTorch's."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch.autograd import forward_ad

import cubec
from cubec.diagnostics import LaunchError
from cubec.runtime.dry_runs import dry_run
from cubec.support.signatures import signature_of
from cubec.torch.autograd import Overwritten, missing_gradient, refuse_tangents

_Function = Callable[..., Any]
_RESULT = "result"
_TAG = "-cubec-"
_ONLY_TENSORS = "return only tensors, with torch.zeros_like for an argument that needs no gradient"


class _TensorPlace:
    """Stands where a tensor will go."""


_TENSOR = _TensorPlace()


def op(
    function: _Function | None = None,
    /,
    *,
    backward: _Function | None = None,
    mutates: Sequence[str] = (),
    name: str | None = None,
) -> Any:
    """Makes an operator of a function of tensors that launches kernels. Its annotations give the schema.

    `backward` takes the gradient of each result, and then by name those of the function's parameters that it
    needs, or `result`. It returns a gradient for each tensor of floats among the arguments. `mutates` names
    the tensors that the function writes. The operator's `__wrapped__` is the function itself.
    """
    if function is None:
        return partial(op, backward=backward, mutates=mutates, name=name)
    if name is None:
        path = f"{function.__module__}.{function.__qualname__}"
        name = "cubec::" + re.sub(r"\W+|_{2,}", "_", path).strip("_")
    if backward and mutates:
        raise LaunchError(f"{name}: PyTorch takes no backward for a function that writes its arguments")
    mutates = (mutates,) if isinstance(mutates, str) else mutates
    operator = _operator(name, function, mutates)
    if not mutates:
        rule = _Backward(name, function, backward)
        operator.register_autograd(rule.backward, setup_context=rule.save)
    of_backward = backward and torch.library.infer_schema(backward, mutates_args=())
    _extend_cache_key(operator._opoverload._schema, of_backward)
    operator.__wrapped__ = function
    return operator


def _extend_cache_key(*schemas: object) -> None:
    """PyTorch's compile cache knows only an operator's name, and would keep what an old backward saved."""
    config = torch.compiler.config
    text = " ".join(map(str, (config.cache_key_tag, cubec.__version__, *schemas)))
    own = config.cache_key_tag.partition(_TAG)[0]
    config.cache_key_tag = own + _TAG + hashlib.sha256(text.encode()).hexdigest()[:16]


def _operator(name: str, function: _Function, mutates: Sequence[str], schema: str | None = None) -> Any:
    @wraps(function)
    def without_launches(*args: Any, **keywords: Any) -> Any:
        with dry_run():
            return function(*args, **keywords)

    operator = torch.library.custom_op(name, function, mutates_args=mutates, schema=schema)
    operator.register_fake(without_launches)
    # The key of a device comes before `Autograd`, which is the one that `custom_op` fills.
    for key in "AutogradCPU", "AutogradCUDA":
        overload = operator._opoverload
        kernel = partial(_differentiate, overload, torch.library.get_kernel(overload, key))
        operator._lib.impl(overload, kernel, key, with_keyset=True)
    return operator


def _differentiate(overload: Any, original: Any, keys: Any, /, *args: Any, **keywords: Any) -> Any:
    """Adds what `custom_op` leaves out, which would make a derivative wrong: tangents and writes."""
    if forward_ad._current_level >= 0:
        refuse_tangents(overload.name(), _tensors(args))
    if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)):
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & torch._C._after_autograd_keyset, *args, **keywords)
    results = original.call_boxed(keys, *args, **keywords)
    if overload._schema.is_mutable:
        given = zip(overload._schema.arguments, args, strict=False)
        written = _tensors([value for argument, value in given if argument.is_write])
        sources = [each for each in _tensors(args) if each.requires_grad]
        for tensor in written:
            base = tensor if tensor._base is None else tensor._base
            # A write to a parameter is an optimizer's step, which leaves it a leaf.
            if _place_for_gradient(tensor) and not (base.requires_grad and base.is_leaf):
                Overwritten.apply(tensor, overload.name(), *(each for each in sources if each is not tensor))
    return results


def _backward_operator(name: str, function: _Function) -> Any:
    """The dispatcher has no place for a gradient of None, and its own errors do not say so."""

    @wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        gradients = function(*args, **keywords)
        for each in gradients if isinstance(gradients, (list, tuple)) else (gradients,):
            if not isinstance(each, torch.Tensor):
                given = "None" if each is None else f"a {type(each).__name__}"
                raise LaunchError(f"{name}: its backward returns {given} for a gradient; {_ONLY_TENSORS}")
        return gradients

    try:  # Annotations that are strings need the globals of the function itself.
        schema = torch.library.infer_schema(function, mutates_args=())
    except ValueError as error:
        raise LaunchError(
            f"{name}: PyTorch refuses its backward's annotations; annotate each parameter and the result, "
            f"and {_ONLY_TENSORS}"
        ) from error
    return _operator(f"{name}_backward", checked, (), schema)


class _Backward:
    def __init__(self, name: str, forward: _Function, function: _Function | None) -> None:
        self._name, parameters = name, signature_of(forward).parameters
        self._positional = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
        self._operator, self._saved = None, list[str]()
        if function is None:
            return
        self._operator = _backward_operator(name, function)
        own = list(signature_of(function).parameters)
        self._saved = [each for each in own if each in parameters or each == _RESULT]
        self._gradients = len(own) - len(self._saved)
        if not self._gradients or own[self._gradients :] != self._saved:
            raise LaunchError(
                f"{name}: its backward must take the gradients first, and then any of "
                f"({', '.join([*parameters, _RESULT])}), but takes ({', '.join(own)})"
            )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None) -> None:
        named = {
            _RESULT: output,
            **dict(zip(self._positional, inputs, strict=True)),
            **(keyword_only_inputs or {}),
        }
        saved = [named[name] for name in self._saved]
        ctx.save_for_backward(*_tensors(saved))
        ctx.saved = _replaced(saved, lambda tensor: _TENSOR)
        ctx.inputs = [_replaced(each, _place_for_gradient) if _tensors([each]) else None for each in inputs]
        ctx.types = [(each.shape, each.dtype) for each in _tensors(inputs) if _place_for_gradient(each)]

    def backward(self, ctx: Any, *given: Any) -> tuple[Any, ...]:
        types = ctx.types
        if self._operator is None:
            present = _tensors(given)
            found = [missing_gradient(present, *each, f"{self._name} has no gradient") for each in types]
        else:
            if len(given) != self._gradients:
                raise LaunchError(
                    f"{self._name}: its backward must take a gradient for each of {len(given)} results, "
                    f"and then the function's parameters, but takes {self._gradients} that are none of those"
                )
            saved = dict(zip(self._saved, _filled(ctx.saved, ctx.saved_tensors), strict=True))
            # A kernel may take only buffers, and autograd gives a sum's gradient as a broadcast.
            found = _tensors([self._operator(*_replaced(given, torch.Tensor.contiguous), **saved)])
        if len(found) != len(types):
            raise LaunchError(
                f"{self._name}: its backward must return a gradient for each of the {len(types)} tensors of "
                f"floats among the arguments, but returns {len(found)}"
            )
        return tuple(_filled(ctx.inputs, found))


# A schema nests tensors only in lists and tuples. PyTorch's pytrees would take the host longer than a launch.


def _tensors(values: Sequence[Any]) -> list[Any]:
    found = []
    for each in values:
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, (list, tuple)):
            found += _tensors(each)
    return found


def _replaced(value: Any, function: _Function, kind: type = torch.Tensor) -> Any:
    """With what the function gives for each value of that kind."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, (list, tuple)):
        items = [_replaced(each, function, kind) for each in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _filled(places: list[Any], tensors: Sequence[Any]) -> Any:
    rest = iter(tensors)
    return _replaced(places, lambda place: next(rest), _TensorPlace)


def _place_for_gradient(tensor: Any) -> _TensorPlace | None:
    return _TENSOR if tensor.is_floating_point() or tensor.is_complex() else None
