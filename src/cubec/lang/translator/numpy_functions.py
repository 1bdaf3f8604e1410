"""NumPy's functions of numbers, for when an argument is known only at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cubec.lang.values.intrinsics import OPS

_FORMS = {id(getattr(np, name)): OPS[name] for name in ("sqrt", "exp", "log", "sin", "cos")}


def numpy_form(function: object) -> Callable[..., Any] | None:
    return _FORMS.get(id(function))
