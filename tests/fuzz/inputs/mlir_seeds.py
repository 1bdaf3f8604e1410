"""Valid MLIR to start from, in upstream's dialects and in `cube`."""

from functools import cache

import pytest

import cubec
from cubec.ir.dialect.exporting import print_mlir
from cubec.ir.mlir import reading
from tests.fuzz.inputs import seeds
from tests.helpers import ROOT
from tests.mlir import running

_MOST_BYTES = 12_000


@cache
def modules():
    files = [*(ROOT / "examples").glob("*.mlir"), *sorted((ROOT / "tests/mlir/linalg").glob("*.gpu.mlir"))]
    texts = [path.read_text() for path in files]
    for number, seed in enumerate(seeds.modules()[::8]):
        texts.append(print_mlir(cubec.parse(seed.decode()), locations=number % 3 == 0))
    return [text.encode() for text in texts if len(text) < _MOST_BYTES]


def read_by_tests():
    """Runs the tests of upstream's dialects as far as their first launch. Most of them need `mlir-opt`."""
    texts, parse_text = set(), reading.parse_text

    def noting(source, context):
        texts.add(source.text.encode())
        return parse_text(source, context)

    folder = ROOT / "tests/mlir"
    left_out = [f"--ignore={folder}/test_{name}.py" for name in ("dialect", "entry_points", "linalg")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "parse_text", noting)
        patch.setattr(running, "client_of", pytest.skip)
        pytest.main([str(folder), *left_out, "-qq", "--no-summary", "-k", "not standin and not cuda"])
    return sorted(texts)
