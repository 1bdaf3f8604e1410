"""Softmax, the norms and cross-entropy, and their gradients."""

from __future__ import annotations

from typing import Any

from cubec.clients import Client
from cubec.kernels.operations.operation import Operation
from cubec.kernels.operations.rowwise.planner import (
    plan_cross_entropy,
    plan_cross_entropy_backward,
    plan_norm,
    plan_norm_backward,
    plan_softmax,
    plan_softmax_backward,
)

_SOFTMAX = Operation("softmax", plan_softmax, operands=("x",))
_SOFTMAX_BACKWARD = Operation("softmax_backward", plan_softmax_backward, ("dy", "y"))
_LAYER_NORM, _RMS_NORM = (
    Operation(name, plan_norm, ("x", "weight", "bias"), optional=("weight", "bias"), scalars=("eps",))
    for name in ("layer_norm", "rms_norm")
)
_LAYER_NORM_BACKWARD, _RMS_NORM_BACKWARD = (
    Operation(name, plan_norm_backward, ("dy", "x", "weight"), ("weight",), ("eps",), results)
    for name, results in (
        ("layer_norm_backward", ("dx", "dweight", "dbias")),
        ("rms_norm_backward", ("dx", "dweight")),
    )
)
_CROSS_ENTROPY = Operation("cross_entropy", plan_cross_entropy, ("logits", "targets", "weight"), ("weight",))
_CROSS_ENTROPY_BACKWARD = Operation(
    "cross_entropy_backward",
    plan_cross_entropy_backward,
    ("dloss", "logits", "targets", "weight"),
    ("weight",),
)


def softmax(
    x: Any, axis: int = -1, *, out: Any = None, stream: object = None, client: Client | None = None
) -> Any:
    """exp(x) over its sum along an axis. -inf gives 0, unless the whole row is -inf, which gives NaN."""
    return _SOFTMAX((x, out), (axis,), stream, client)


def softmax_backward(
    dy: Any, y: Any, axis: int = -1, *, out: Any = None, stream: object = None, client: Client | None = None
) -> Any:
    """The gradient of softmax's input, from its result `y` and the gradient of that."""
    return _SOFTMAX_BACKWARD((dy, y, out), (axis,), stream, client)


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, along the last axis."""
    return _LAYER_NORM((x, weight, bias, out), (), stream, client, (eps,))


def layer_norm_backward(
    dy: Any,
    x: Any,
    weight: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """The gradients (dx, dweight, dbias) of `layer_norm`, from the gradient of its result."""
    return _LAYER_NORM_BACKWARD((dy, x, weight, *_LAYER_NORM_BACKWARD.outs(out)), (), stream, client, (eps,))


def rms_norm(
    x: Any,
    weight: Any = None,
    eps: float = 1e-6,
    *,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """x / sqrt(mean(x²) + eps) * weight, along the last axis."""
    return _RMS_NORM((x, weight, None, out), (), stream, client, (eps,))


def rms_norm_backward(
    dy: Any,
    x: Any,
    weight: Any = None,
    eps: float = 1e-6,
    *,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """The gradients (dx, dweight) of `rms_norm`, from the gradient of its result."""
    return _RMS_NORM_BACKWARD((dy, x, weight, *_RMS_NORM_BACKWARD.outs(out)), (), stream, client, (eps,))


def cross_entropy(
    logits: Any,
    targets: Any,
    ignore_index: int = -100,
    *,
    weight: Any = None,
    reduction: str = "none",
    label_smoothing: float = 0.0,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """-log(softmax(logits)[target]) for each row. An ignored target gives 0, and one out of range NaN."""
    options = ignore_index, reduction, label_smoothing
    return _CROSS_ENTROPY((logits, targets, weight, out), options, stream, client)


def cross_entropy_backward(
    dloss: Any,
    logits: Any,
    targets: Any,
    ignore_index: int = -100,
    *,
    weight: Any = None,
    reduction: str = "none",
    label_smoothing: float = 0.0,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """The gradient of the logits of `cross_entropy`, from the gradient of its result."""
    options = ignore_index, reduction, label_smoothing
    return _CROSS_ENTROPY_BACKWARD((dloss, logits, targets, weight, out), options, stream, client)
