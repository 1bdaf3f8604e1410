"""JAX's arrays, which are read by DLPack."""

import sys
from typing import Any

from cubec.runtime.interop.adapter import Adapter


class JaxAdapter(Adapter):
    packages = ("jax", "jaxlib")
    has_writable_arrays = False  # Its arrays never change, but its capsules do not say so.

    def adopt(self, array: Any) -> Any:
        return sys.modules["jax"].dlpack.from_dlpack(array)

    def check_concrete(self, array: Any) -> None:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise BufferError("it is a tracer of JAX's, with no memory; make the call in a jax.pure_callback")


ADAPTER = JaxAdapter()
