"""Kernels under `jax.jit` and `jax.grad`. docs/jax.md is the guide."""

from cubec.support.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__)
