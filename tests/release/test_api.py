"""The public names, flags and variables are promises: the snapshot may gain lines, but never lose one."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.helpers import check_snapshot
from tests.release.surface import listing


def test_the_interface_is_as_promised():
    pytest.importorskip("torch", reason="cubec.torch needs torch")
    pytest.importorskip("jax", reason="cubec.jax needs jax")
    check_snapshot("api.txt", listing())


def test_completion_offers_the_exports_before_they_are_loaded():
    script = "import cubec; print(*dir(cubec))"
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"compile", "kernels", "__version__"} <= set(names) and "lazy_exports" not in names


@pytest.mark.parametrize(
    "package", ["cubec", "cubec.clients", "cubec.ir", "cubec.ir.dialect", "cubec.kernels", "cubec.runtime"]
)
def test_a_package_exports_what_its_stub_tells_type_checkers(package):
    module = import_module(package)
    stub = ast.parse(Path(module.__file__).with_suffix(".pyi").read_text())
    homes = {name.asname: node.module for node in stub.body for name in getattr(node, "names", ())}
    assert module.__all__ == list(homes)
    for name, home in homes.items():
        assert getattr(module, name) is getattr(import_module(home), name)
    assert not hasattr(module, "absent")
