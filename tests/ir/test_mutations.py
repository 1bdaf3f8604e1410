"""Whatever is done to an example, it is either refused with a diagnostic or read back as it is printed."""

import random
import re

import pytest

import cubec
from tests.helpers import EXAMPLES
from tests.ir.texts import round_trip
from tests.sampling import sampled

_TOKEN = re.compile(r"[%@]?[\w.]+|\s+|.")
_ODD = ["\0", "\x0c", "\r", '"', "-", "0x", "1e999", "9" * 30, "nan(0x0)", "loc", "else", "mut", "barrier"]


@sampled(one_in=3)
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_a_mutated_example(path):
    choices = random.Random(path.name)
    tokens = _TOKEN.findall(path.read_text())
    refused = 0
    for _ in range(40):
        mutated = list(tokens)
        place = choices.randrange(len(tokens))
        mutated[place : place + choices.randrange(3)] = choices.choices(
            tokens + _ODD * 3, k=choices.randrange(2)
        )
        try:
            module = cubec.parse("".join(mutated))
        except cubec.CompileError as error:
            assert re.match(r"<text>:\d+:\d+: error: ", str(error))
            refused += 1
        else:
            round_trip(module)
    assert 0 < refused < 40
