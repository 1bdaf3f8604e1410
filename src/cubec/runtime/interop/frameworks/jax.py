"""JAX's arrays, which are read by DLPack."""

import sys
from importlib import import_module
from typing import Any

from cubec.runtime.interop.adapter import Adapter


def _is_on_other_cpu(array: Any) -> bool:
    """DLPack would put the result on JAX's first CPU device."""
    return bool(array.device.platform == "cpu" and array.device.local_hardware_id)


class JaxAdapter(Adapter):
    packages = ("jax", "jaxlib")
    has_writable_arrays = False  # Its arrays never change, but its capsules do not say so.

    def adopt(self, array: Any) -> Any:
        return sys.modules["jax"].dlpack.from_dlpack(array)

    def check_concrete(self, array: Any) -> None:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise BufferError("it is a tracer of JAX's, with no memory; call launch in a cubec.jax.op")

    def takes_over(self, array: Any) -> str | None:
        jax = sys.modules["jax"]
        needs_xla = isinstance(array, jax.core.Tracer) or (
            isinstance(array, jax.Array) and (array.sharding.num_devices > 1 or _is_on_other_cpu(array))
        )
        return "cubec.jax.library" if needs_xla else None

    def defer(self, array: Any, function: Any, keywords: dict[str, Any], shape: Any, dtype: Any) -> Any:
        module = self.takes_over(array)
        return module and import_module(module).defer(function, keywords, shape, dtype)


ADAPTER = JaxAdapter()
