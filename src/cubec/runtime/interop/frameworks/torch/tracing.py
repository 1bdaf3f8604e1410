"""Refuses the calls that PyTorch's tracers would leave out, and the tensors that they pass."""

from __future__ import annotations

from traceback import walk_stack
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import _symbolic_trace

from cubec.runtime.addresses import span

_CUSTOM_OP = "make the call in a cubec.torch.op, which is a torch.library.custom_op"

_is_jit_tracing = torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transforming = torch._C._are_functorch_transforms_active
_grad_enabled = torch.is_grad_enabled
TRACED = torch.Tensor, torch.fx.Proxy
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


def may_be_traced() -> bool:
    """A quick test. If it is false, no tracer is recording and no tensor has a tangent."""
    traced: bool = (
        _is_jit_tracing()
        or _symbolic_trace._is_fx_tracing_flag
        or forward_ad._current_level >= 0
        or _dispatch_modes() > 0
    )
    return traced


def needs_operator(tensor: Any) -> bool:
    """Whether only a call through the dispatcher would reach whatever stands behind it, or is watching."""
    return bool(
        _symbolic_trace._is_fx_tracing_flag
        or _dispatch_modes()
        or getattr(type(tensor), "__torch_dispatch__", None) is not _PLAIN_DISPATCH
        or tensor.is_meta
    )


def has_listeners(value: Any) -> bool:
    """Whether a tracer or autograd must hear of a call of the library. The transforms are refused."""
    return (
        isinstance(value, TRACED)
        and ((value.requires_grad is True and _grad_enabled()) or needs_operator(value))
        and not (_is_transforming() or _is_jit_tracing())
    )


def check_untraced() -> None:
    """Raises BufferError if this thread's ops are being recorded, since a kernel would be left out."""
    tracer = None
    # The forward of an autograd.Function, which turns forward AD off, is recorded as one call.
    if _is_jit_tracing() and (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        tracer = "torch.jit.trace"
    elif _symbolic_trace._is_fx_tracing_flag:
        from torch.fx.experimental.proxy_tensor import PythonKeyTracer, get_proxy_mode

        # The flag is the whole process's, and stays set while make_fx runs a custom op that it has recorded.
        here = [
            frame.f_locals["self"]
            for frame, _ in walk_stack(None)
            if frame.f_code.co_name == "trace" and frame.f_globals is vars(_symbolic_trace)
        ]
        if get_proxy_mode() is not None:
            tracer = "make_fx or torch.export"
        elif here and not isinstance(here[0], PythonKeyTracer):
            tracer = "torch.fx.symbolic_trace"
    if tracer:
        raise BufferError(f"{tracer} is recording, and would leave out what cubec does; {_CUSTOM_OP}")


def check_real(tensor: Any) -> None:
    """Raises BufferError unless this is a tensor whose values are in its memory."""
    check_untraced()
    if not isinstance(tensor, torch.Tensor):
        raise BufferError(f"it is a {type(tensor).__name__}, not a tensor; {_CUSTOM_OP}")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor.detach()):
        raise BufferError(
            f"it is inside a transform of torch.func; for a gradient use backward, and for vmap {_CUSTOM_OP}"
        )
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        raise BufferError(f"it is a meta or fake tensor, with no memory; {_CUSTOM_OP}")
    # Its capsule tells of none of these.
    if tensor.is_conj():
        raise BufferError("its memory holds the conjugates of its values; pass its resolve_conj()")
    if tensor.is_neg():
        raise BufferError("its memory holds the negatives of its values; pass its resolve_neg()")
    if lacks_storage(tensor):
        raise BufferError("it has no memory, or too little: its storage was freed or shrunk")


def lacks_storage(tensor: Any) -> bool:
    """A view keeps its shape when its storage is resized."""
    try:
        items = span(tensor.shape, tensor.stride())
        end = (tensor.storage_offset() + items) * tensor.element_size()
        return bool(items and end > tensor.untyped_storage().nbytes())
    except RuntimeError:  # A sparse one, which PyTorch refuses to export in its own words.
        return False
