"""A kernel compiler: one typed IR with one meaning, for the CPU, CUDA, Metal and Vulkan."""

from cubec.support.lazy import lazy_exports

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_exports(__name__)
