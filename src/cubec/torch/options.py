"""An operation's options as text, which is how an operator takes them.

Numbers, names, dtypes and the functions of the gradients read the same in any process, so a compiled graph
can be cached. Anything else, such as a user's function, is kept here under a name that no other process has.
"""

import ast
import secrets
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch

import cubec
from cubec.kernels import gradients

# PyTorch finds a cached backward graph by its forward graph alone, so the former may hold no random name.
_kept: dict[str, object] = {"#float": float, **{f"#{each.__name__}": each for each in gradients.MAPPED}}
_names: dict[int, str] = {id(each): name for name, each in _kept.items()}
"""By id. Nothing tells when the last graph that holds a name has gone."""


def text_of(options: tuple[Any, ...]) -> str:
    """The version keeps PyTorch's cache from giving the backward graph of another release."""
    return f"{_literal(options)!r} # {cubec.__version__}"


@lru_cache(maxsize=1024)
def options_in(text: str) -> Any:
    return _value(ast.literal_eval(text))


def _literal(option: Any) -> Any:
    if type(option) in (tuple, list):
        return type(option)(map(_literal, option))
    if option is None or type(option) in (bool, int, str) or (type(option) is float and np.isfinite(option)):
        return option
    if isinstance(option, torch.dtype):
        return str(option).removeprefix("torch.")
    if isinstance(option, np.dtype) or (isinstance(option, type) and issubclass(option, np.generic)):
        with suppress(TypeError):
            if np.dtype(option).isnative:
                return np.dtype(option).name
    return name_of(option)


def name_of(option: object) -> str:
    """It stands for the option itself."""
    if id(option) not in _names:
        name = f"{getattr(option, '__name__', type(option).__name__)}#{secrets.token_hex(8)}"
        _kept[name], _names[id(option)] = option, name
    return _names[id(option)]


def _value(literal: Any) -> Any:
    return (
        type(literal)(map(_value, literal)) if type(literal) in (tuple, list) else _kept.get(literal, literal)
    )
