"""`cubec.define_target` makes a target from public names alone."""

import numpy as np
import pytest

import cubec
from cubec.target.registry import registered
from tests.helpers import ROOT

MODULE = cubec.parse("""
kernel @k(%x: mut buffer<f32>) cube_dim(8) {
  %i = absolute_pos
  %a = load %x[%i]
  %b = exp %a
  store %x[%i], %b
}""")


def opcodes(kernels, manifest, properties):
    return " ".join(each.opcode for kernel in kernels for each in kernel.statements())


def toy(**changes):
    small = cubec.properties("apple7")
    small.hardware.max_units_per_cube = 4
    given = {"format": "toytext", "profiles": {"big": cubec.properties("apple7"), "small": small}}
    return registered(cubec.define_target("toy", **given | {"emit": opcodes} | changes))


def code(**options):
    return cubec.compile(MODULE, target="toytext", **options).code


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "off")


def test_ops_are_expanded_unless_they_are_legal():
    with toy():
        assert {"exp", "absolute_pos"}.isdisjoint(code().split()) and "cube_pos_x" in code()
    with toy(is_legal=lambda each: each.opcode == "exp" and each.attributes["type"] == "f32"):
        assert code().endswith("load exp store") and "absolute_pos" not in code()


@pytest.mark.parametrize("name", ["softmax", "matmul", "histogram"])
def test_every_lowered_statement_can_be_read(name):
    def describe(each):
        return f"{each.opcode} {each.operands} {each.attributes} {each.effect} {len(each.regions)}"

    def emit(kernels, manifest, properties):
        return "\n".join(describe(each) for kernel in kernels for each in kernel.statements())

    with toy(emit=emit, is_legal=lambda each: not describe(each)):
        module = cubec.load(ROOT / "examples" / f"{name}.cube")
        assert "load (" in cubec.compile(module, target="toytext", mode="validate").code


def test_its_profiles_refuse_kernels_and_serve_the_interpreter():
    with toy():
        with pytest.raises(cubec.CompileError, match="small allows 4"):
            code(arch="small")
        x = np.zeros(16, np.float32)
        cubec.client("interp:big").kernel(MODULE).launch(2, x)
        assert x.tolist() == [1] * 16


def test_its_code_is_dumped_or_is_bytes(tmp_path):
    with toy():
        text = code(dump_ir=tmp_path)
        assert [path.read_text().strip() for path in tmp_path.rglob("*-code.toytext")] == [text]
    with toy(emit=lambda kernels, manifest, properties: properties.arch.encode(), binary=True):
        assert code() == b"big"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"emit": lambda *_: 1 / 0}, r"(?s)'toy' failed with ZeroDivisionError.*test_own_targets.py:\d+"),
        ({"is_legal": lambda each: each.name}, "'toy' failed with AttributeError"),
        ({"emit": lambda *_: None}, "gave NoneType as its code"),
        ({"binary": True}, "gave str as its code"),
        ({"profiles": {}}, "needs the DeviceProperties"),
        ({"profiles": {"big": "apple7"}}, "needs the DeviceProperties"),
        ({"format": "a/b"}, "cannot name"),
    ],
)
def test_mistakes(changes, words):
    with pytest.raises(cubec.CompileError, match=words), toy(**changes):
        code()
