"""A kernel with all that a launch of it needs, and what one launch leaves behind."""

import contextlib
import io
import math
import textwrap
from dataclasses import dataclass, replace
from pprint import pformat
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cubec import KernelFault
from cubec import types as t
from cubec.runtime.dtypes import dtype_of
from cubec.types.floats import FORMATS, Specials


class Block(NamedTuple):
    """An allocation of `count` elements, filled by repeating the bytes that `pattern` gives in hex."""

    element: str
    count: int
    pattern: str

    def contents(self):
        dtype = dtype_of(self.element)
        size, pattern = self.count * dtype.itemsize, bytearray.fromhex(self.pattern)
        return np.frombuffer(pattern * (size // len(pattern) + 1), np.uint8)[:size].view(dtype)


class Part(NamedTuple):
    """An array argument: part of a block, counted in elements. Several may lie in one block."""

    block: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] = (1,)


class Outcome(NamedTuple):
    blocks: dict
    """The bits of each whole block, with all NaNs made one."""
    lines: list
    """What was printed, sorted, since units print in any order."""
    fault: str | None


@dataclass(frozen=True)
class Case:
    source: str
    cube_count: tuple[int, ...]
    arguments: dict
    """A number or a Part for each parameter, in order."""
    blocks: dict
    mode: str = "checked"
    specialise: bool = False
    later: tuple | None = None
    """For a series: the cube count and the arguments of each further launch of the loaded kernel."""
    opt_level: int | None = None
    """A tiled kernel has one, and runs only at that."""

    @property
    def is_tiled(self):
        return self.opt_level is not None

    def launches(self):
        pairs = [(self.cube_count, self.arguments), *(self.later or ())]
        return [replace(self, cube_count=count, arguments=given, later=None) for count, given in pairs]

    def run(self, client, kernel):
        arrays = {name: client.array(block.contents()) for name, block in self.blocks.items()}
        arguments = [
            _window(arrays[each.block], each) if isinstance(each, Part) else each
            for each in self.arguments.values()
        ]
        printed, fault = io.StringIO(), None
        try:
            with contextlib.redirect_stdout(printed):
                kernel.launch(self.cube_count, *arguments)
                client.sync()
        except KernelFault as error:
            fault = str(error)
        bits = {
            name: _bits(arrays[name].numpy(), block.element, self.is_tiled)
            for name, block in self.blocks.items()
        }
        return Outcome(bits, sorted(printed.getvalue().splitlines()), fault)

    def as_cube(self, finding):
        """The kernel, under comments that give the finding and the launch."""
        options = f"mode {self.mode}, specialise={self.specialise}, opt_level={self.opt_level}"
        arguments = [f"  %{name} = {each}" for name, each in self.arguments.items()]
        notes = [
            textwrap.fill(str(finding), 100, max_lines=8),
            f"{self.cube_count} cubes, {options}",
            *arguments,
        ]
        return textwrap.indent("\n".join(notes), "// ") + f"\n{self.source}"

    def as_test(self, device, finding):
        """The text of a pytest file that fails for as long as the finding stands."""
        arguments = {
            name: f'float("{each}")' if isinstance(each, float) and not math.isfinite(each) else repr(each)
            for name, each in self.arguments.items()
        }
        blocks = {
            name: f"Block({block.element!r}, {block.count}, {_wrapped(block.pattern)})"
            for name, block in self.blocks.items()
        }
        return _TEST.format(
            finding=textwrap.indent(textwrap.fill(str(finding), 100, max_lines=8), "# "),
            source=self.source,
            cube_count=self.cube_count,
            arguments=_entries(arguments),
            blocks=_entries(blocks),
            mode=self.mode,
            later=pformat(self.later, width=110, sort_dicts=False),
            specialise=self.specialise,
            opt_level=self.opt_level,
            device=device,
        )


_TEST = '''{finding}

from tests.fuzz.case import Block, Case, Part
from tests.fuzz.compare import examine

SOURCE = """
{source}"""

CASE = Case(
    SOURCE,
    cube_count={cube_count},
    arguments={{{arguments}
    }},
    blocks={{{blocks}
    }},
    mode="{mode}",
    specialise={specialise},
    later={later},
    opt_level={opt_level},
)


def test_it_agrees_with_the_interpreter():
    assert examine(CASE, "{device}") is None
'''


def _entries(texts):
    return "".join(f'\n        "{name}": {text},' for name, text in texts.items()).replace("'", '"')


def _wrapped(pattern):
    return "\n            ".join(map(repr, textwrap.wrap(pattern, 64)))


def _window(array, part):
    """Subscripts and transposes cannot give every layout: not a broadcast one, nor rows with odd gaps."""
    strides = [stride * array.dtype.itemsize for stride in part.strides]
    # `as_strided` goes by the dtype's code, which does not bring every small float back.
    bits = f"u{array.dtype.itemsize}"
    return array._derive(
        lambda whole: as_strided(whole[part.start :].view(bits), part.shape, strides).view(array.dtype)
    )


def _bits(array, element, has_one_zero):
    """The sign of a zero that a tile's sum gives depends on the order."""
    bits = array.view(f"u{array.itemsize}")
    layout = FORMATS.get(t.parse_type(element))
    if layout is None:
        return bits
    if layout.specials is Specials.NONE:
        return bits & 2 * layout.sign - 1
    size = bits & layout.sign - 1
    is_nan = size > layout.infinity if layout.specials is Specials.IEEE else size == layout.nan
    return np.where(is_nan, layout.nan, bits * (size != 0) if has_one_zero else bits)
