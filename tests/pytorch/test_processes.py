"""Graphs that one process traces and another runs."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.sampling import slow

pytestmark = slow

PRELUDE = """
import sys
import torch
import cubec.torch
from cubec import kernels
from torch import Tensor
from torch._dynamo.utils import counters
"""


@pytest.fixture
def run(tmp_path):
    def run(code, *args):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(code))
        done = subprocess.run(
            [sys.executable, tmp_path / "script.py", *map(str, args)],
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_a_backward_graph_from_pytorchs_cache(run):
    code = """
    x, dy = torch.randn(4, 8, requires_grad=True), torch.randn(4, 8)
    ours = torch.compile(lambda x: kernels.silu(kernels.softmax(x)), fullgraph=True)(x)
    theirs = torch.nn.functional.silu(x.softmax(-1))
    torch.testing.assert_close(*(torch.autograd.grad(y, x, dy) for y in (ours, theirs)))
    print(counters["aot_autograd"]["autograd_cache_hit"])
    """
    assert run(code) + run(code) == ["0", "1"]


def test_an_edited_backward_gets_what_it_names(run):
    code = """
    def from_x(dy: Tensor, x: Tensor) -> Tensor:
        return dy * 2**x

    def from_result(dy: Tensor, result: Tensor) -> Tensor:
        return dy * result

    @cubec.torch.op(backward=globals()[sys.argv[1]], name="mine::power")
    def power(x: Tensor) -> Tensor:
        return 2**x

    x = torch.tensor([3.0], requires_grad=True)
    torch.compile(lambda x: power(x), fullgraph=True)(x).backward()
    print(x.grad.item(), counters["aot_autograd"]["autograd_cache_hit"])
    """
    found = [run(code, backward) for backward in ("from_x", "from_result", "from_x")]
    assert found == [["8.0", "0"], ["8.0", "0"], ["8.0", "1"]]


def test_an_exported_program(run, tmp_path):
    save = """
    class Model(torch.nn.Module):
        def forward(self, x):
            return kernels.rms_norm(kernels.relu(x), eps=0.0)

    torch.export.save(torch.export.export(Model(), (torch.ones(4),)), sys.argv[1])
    """
    load = """
    cubec.torch.register_library()
    print(*torch.export.load(sys.argv[1]).module()(torch.tensor([-1.0, -1, -1, 2])).round().tolist())
    """
    run(save, tmp_path / "model.pt2")
    assert run(load, tmp_path / "model.pt2") == ["0.0", "0.0", "0.0", "2.0"]
