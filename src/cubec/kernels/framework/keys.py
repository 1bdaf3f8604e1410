"""The key under which a call finds its plan. Every call reads it, so the code for that is generated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np

from cubec.runtime.addresses import SKEW_MASK, word_at
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import adapter_for, is_foreign_array
from cubec.runtime.launch_writer import placed

CallKey = tuple[Any, ...]
"""The client and the options, and then each array's signature, which starts with its shape and strides."""
KeyReader = Callable[[Sequence[Any], tuple[Any, ...], object], Any]
"""Takes the arrays, the options and the client, and gives the key and the addresses.

It gives None for other classes of arrays than its own, or another number of options.
"""

_EXPRESSIONS: dict[type, tuple[str, str]] = {
    Array: ("@.address", "@.shape, @.strides, @._device, @.dtype, @.writable, @._memory.tensor is None")
}
"""Those of each class for its address and its signature. Any other array is borrowed for each call."""


def learn_class(array: object) -> bool:
    """Whether a key can hold such an array now."""
    kind = type(array)
    if kind not in _EXPRESSIONS and is_foreign_array(array):
        adapter = adapter_for(kind)
        if adapter.signature and (expressions := adapter.on_host or adapter.on_cuda):
            _EXPRESSIONS[kind] = expressions.address, adapter.signature
    return array is None or kind in _EXPRESSIONS


learn_class(np.empty(0))


@lru_cache(maxsize=256)
def key_reader(option_count: int, *kinds: type) -> KeyReader:
    """Raises KeyError for a class that has not been learnt."""
    names: dict[str, Any] = {"word_at": word_at, **{f"kind{at}": kind for at, kind in enumerate(kinds)}}
    options = [f"option{at}" for at in range(option_count)]
    # 1, 1.0 and True are equal, but not all are an axis.
    types = [f"tuple(map(type, {each})) if (kind := type({each})) is tuple else kind" for each in options]
    tests, addresses, signatures = [], [], []
    for at, kind in enumerate(kinds):
        if kind is NoneType:
            test, address, signature = "@ is None", "0", "None"
        else:
            pointer, layout = _EXPRESSIONS[kind]
            test, address = "type(@) is kind#", "address#"
            signature = f"({layout}, (address# := {pointer}) & {SKEW_MASK})"
        tests.append(placed(test, at))
        addresses.append(placed(address, at))
        signatures.append(placed(signature, at))
    source = f"""def read_key(given, options, client):
    try:
        [{", ".join(f"a{at}" for at in range(len(kinds)))}] = given
        [{", ".join(options)}] = options
    except ValueError:
        return None
    if {" and ".join(tests)}:
        key = (client, options, {", ".join(types)}), {", ".join(signatures)}
        return key, [{", ".join(addresses)}]
"""
    exec(source, names)
    reader: KeyReader = names["read_key"]
    return reader
