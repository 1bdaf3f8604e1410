"""PyTorch's operators for cubec's kernels. docs/pytorch.md is the guide."""

from cubec.support.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__)
