"""`os.register_at_fork`, for every system. Windows has no fork, and so never calls a hook."""

import os
from collections.abc import Callable


def register_at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
