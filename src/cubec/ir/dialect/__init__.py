"""The IR as the xDSL dialect `cube`, and the conversions to it and back. No compile needs it."""

from cubec.support.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__)
