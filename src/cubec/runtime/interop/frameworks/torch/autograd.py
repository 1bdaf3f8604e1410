"""Tells PyTorch's autograd of a kernel's work. This module implements `adapter.Autograd`.

A kernel has no gradient. So what it computes from a tensor that requires grad gets a node whose backward
raises. An Array has its place in autograd through `DeviceMemory.tensor`: the tensor that it was borrowed
from, or an empty one that stands for it. Tensors made from the Array share that one's version counter.
"""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch.autograd import forward_ad

from cubec.runtime.array_base import ArrayBase
from cubec.runtime.interop.frameworks.torch.dynamo import skip_in_dynamo
from cubec.runtime.interop.frameworks.torch.tracing import check_untraced, may_be_traced
from cubec.runtime.memory import ArrayAccess, DeviceMemory

grad_enabled, no_grad = torch.is_grad_enabled, torch.no_grad
bump = torch._C._increment_version
"""Takes a tuple of tensors, and passes over inference tensors."""


class NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Marks a tensor as written by a kernel that read `sources`."""

    @staticmethod
    def forward(tensor: Any, *sources: Any) -> Any:
        return tensor

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Any) -> None:
        context.mark_dirty(inputs[0])

    @staticmethod
    def backward(context: Any, gradient: Any) -> None:
        raise RuntimeError(
            "backward reached a tensor that cubec computed, and cubec's kernels have no gradient. Give the "
            "call one with cubec.torch.op, or leave out the library's 'out'; or if its result is a constant, "
            "pass it detached tensors, or make it under torch.no_grad()"
        )


def quick_record(tensors: Iterable[Any], written: Sequence[Any]) -> bool:
    """In the common case, all that `record` does is to bump the versions of the written tensors."""
    if may_be_traced():
        return False
    if grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return False
    if written:
        bump(written)
    return True


def inline_record(lines: list[str], tensors: dict[str, bool], names: dict[str, Any]) -> list[str]:
    names |= {"traced": may_be_traced, "grad_enabled": grad_enabled, "bump": bump}
    in_graph = (
        f"not {name}.is_leaf" if writes else f"{name}.requires_grad" for name, writes in tensors.items()
    )
    test = f"if grad_enabled() and ({' or '.join(in_graph)}): return False"
    # The lines may allocate a result, or find the tensor that stands for an Array.
    last = max((at for at, line in enumerate(lines, 1) if "memory.tensor" in line), default=0)
    lines = ["if traced(): return False", *lines[:last], test, *lines[last:]]
    written = [name for name, writes in tensors.items() if writes]
    return [*lines, f"bump(({', '.join(written)},))"] if written else lines


def record(operands: Iterable[tuple[Any, ArrayAccess]]) -> None:
    used = [
        (operand, operand._memory.tensor if isinstance(operand, ArrayBase) else operand, access)
        for operand, access in operands
    ]
    if may_be_traced():
        check_untraced()
        for _, tensor, _ in used:
            if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
                raise BufferError(
                    "a tensor has a tangent, and a kernel has no derivative; pass its detach(), "
                    "or make the call in a torch.autograd.Function"
                )
    written = [use for use in used if use[2] is not ArrayAccess.READ]
    if written and grad_enabled():
        try:
            _extend_graph([tensor for _, tensor, access in used if access is ArrayAccess.READ], written)
        except RuntimeError as error:
            raise BufferError(f"autograd refuses this write ({error}); use torch.no_grad()") from None
    bump([tensor for _, tensor, _ in written if tensor is not None])


def _extend_graph(read: Sequence[Any], written: Sequence[tuple[Any, Any, ArrayAccess]]) -> None:
    sources = [tensor for tensor in read if tensor is not None and tensor.requires_grad]
    # A write to a parameter is an optimizer's step, which leaves it a leaf, as under no_grad.
    parameters = {id(_base(tensor)) for _, tensor, _ in written if _is_parameter(tensor)}
    sources = [tensor for tensor in sources if id(_base(tensor)) not in parameters]
    if parameters and not all(map(_is_ours, sources)):
        raise BufferError(
            "it writes a leaf tensor that requires grad from another tensor that does, whose gradient "
            "would be lost; use torch.no_grad(), or pass detached tensors"
        )
    results = [use for use in written if not _is_parameter(use[1])]
    for _, tensor, access in results:
        if access is ArrayAccess.UPDATE and tensor is not None and tensor.requires_grad:
            sources.append(tensor)
    bases = {id(_base(tensor)) for tensor in sources}
    for operand, tensor, access in results:
        # A buffer that is filled again and again must not keep the graph of every call.
        is_refilled = access is ArrayAccess.OVERWRITE and id(tensor) not in bases
        if isinstance(operand, ArrayBase) and (tensor is None or hasattr(tensor, "cubec_extent")):
            _mark_array(operand, sources, is_refilled)
        elif _is_differentiable(tensor) and (sources or tensor.requires_grad):
            if is_refilled and sources and operand is _base(tensor) and _is_ours(tensor):
                tensor.detach_()
            # Autograd refuses a write to some views, such as those of `unbind`, but none to their base.
            NoGradient.apply(_base(tensor), *sources)


def _mark_array(array: ArrayBase, sources: list[Any], is_refilled: bool) -> None:
    """For memory that is not a tensor's. `cubec_extent` is the one layout that holds marked values."""
    memory, extent = array._memory, (array.address, array.shape, array.strides, array.dtype)
    earlier = [memory.tensor] if memory.tensor is not None and memory.tensor.requires_grad else []
    same = not earlier or memory.tensor.cubec_extent == extent
    if earlier and is_refilled and same:
        memory.tensor, earlier = _stand_in(memory), []
    if sources and array.dtype.kind not in "biu":
        memory.tensor = NoGradient.apply(_stand_in(memory), *sources, *earlier)
        memory.tensor.cubec_extent = extent if same else None
        for tensor in list(_adopted.get(memory, {}).values()):
            if _is_differentiable(tensor) and not _is_parameter(tensor):
                NoGradient.apply(tensor.detach_() if _is_ours(tensor) else tensor, memory.tensor)


def _stand_in(memory: DeviceMemory) -> Any:
    """An empty tensor that is in no graph. It keeps the memory's version counter."""
    old = memory.tensor
    new = torch.empty(0, dtype=torch.float32, device="cpu") if old is None else old.detach()
    new.cubec_extent = None
    return new


def _is_differentiable(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _base(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _is_parameter(tensor: Any) -> bool:
    """Whether it is a leaf that requires grad, or a view of one."""
    return tensor is not None and tensor.requires_grad and _base(tensor).is_leaf


def _is_ours(tensor: Any) -> bool:
    return isinstance(_base(tensor).grad_fn, NoGradient._backward_cls)


# Arrays that go back to PyTorch

_exported: WeakValueDictionary[int, DeviceMemory] = WeakValueDictionary()
"""By the address in a capsule."""
_adopted: WeakKeyDictionary[DeviceMemory, MutableMapping[int, Any]] = WeakKeyDictionary()
"""The live tensors that `torch.from_dlpack` has made of each, by id."""


def is_in_graph(array: ArrayBase) -> bool:
    """Whether a tensor that is made from the array now must get the node that raises."""
    return array.dtype.kind not in "biu" and _is_marked(array._memory)


def _is_marked(memory: DeviceMemory) -> bool:
    return bool(memory.tensor is not None and memory.tensor.requires_grad and grad_enabled())


def note_export(memory: DeviceMemory, address: int) -> None:
    """A capsule with this address is on its way to a consumer, which may be PyTorch."""
    _wrap_import()
    _exported[address] = memory


@cache
def _wrap_import() -> None:
    """A capsule has no room for autograd and `torch.from_dlpack` has no hook, so its last step is wrapped."""
    original = torch._C._from_dlpack

    @skip_in_dynamo
    def from_capsule(capsule: object) -> Any:
        tensor = original(capsule)
        memory = _exported.pop(tensor.data_ptr(), None) if tensor.numel() else None
        return tensor if memory is None or tensor.is_inference() else _adopt(tensor, memory)

    torch._C._from_dlpack = from_capsule


def _adopt(tensor: Any, memory: DeviceMemory) -> Any:
    """The tensor, with the memory's version counter and its place in the graph."""
    # Under a tracer or a transform, a new tensor may be a wrapper, whose data cannot be set.
    if not (may_be_traced() or torch._C._are_functorch_transforms_active()):
        if memory.tensor is None:
            memory.tensor = _stand_in(memory)
        alias = memory.tensor.detach()
        if type(alias) is torch.Tensor and not alias.is_inference():
            alias.data = tensor
            tensor = alias
            _adopted.setdefault(memory, WeakValueDictionary())[id(tensor)] = tensor
    if _is_differentiable(tensor) and _is_marked(memory):
        with torch.autograd._unsafe_preserve_version_counter(tensor):  # Nothing is written.
            return NoGradient.apply(tensor, memory.tensor)
    return tensor
