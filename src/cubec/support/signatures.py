"""A user's signatures. From Python 3.14 on, a plain annotation may name what is not defined."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    def annotations_of(owner: Any) -> dict[str, Any]:
        """If a name in one is undefined, they are all text, as if they were postponed."""
        try:
            return inspect.get_annotations(owner)
        except NameError:
            return inspect.get_annotations(owner, format=Format.STRING)

    def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
        """With annotations as `annotations_of` gives them."""
        try:
            return inspect.signature(function, follow_wrapped=follow_wrapped)
        except NameError:
            return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.STRING)

else:
    annotations_of, signature_of = inspect.get_annotations, inspect.signature
