"""Operations on arrays, written as kernels in Python, for every device. docs/kernels.md is the guide.

`operation.py` shows how to write one.
"""

from typing import TYPE_CHECKING

from cubec._lazy import lazy_exports

_HOMES: dict[str, str] = {}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    pass
else:
    __getattr__ = lazy_exports(__name__, _HOMES)
