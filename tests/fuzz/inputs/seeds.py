"""Valid modules to start from. Between them they use every op."""

import re
from contextlib import suppress
from functools import cache

import numpy as np

import cubec
from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.ir.ops.generic import Generic
from cubec.tools.conformance.suite import all_cases
from cubec.tools.conformance.trial import Skip, Subject, Trial
from tests.fuzz.tiles.generator import generate
from tests.helpers import EXAMPLES, FORMATS, ROOT
from tests.ir.formed import map_of, use_of
from tests.ir.texts import kernel

_MOST_BYTES = 3000
_BY_HAND = """cube 1
comptime %N: u32 = 4
func @pair(%a: f32) -> (f32, u32) { return %a, %N }
kernel @k(%y: mut noalias tensor<vec<f32, 2>, 2>, %a: f32 loc("k.py", 1, 2)) cube_dim(%N, 2) {
  %b, %n = call @pair(%a) loc("k.py", 3, 5, 7)
  %c: f32 = inline_ptx "add.f32 $0, $1, $2;", %b, 1: f32
  print "{} and {}", %c, %n
}
"""
_RARE = """%site = fault_site "print", "{}", "f32"
%words = fault_buffer
atomic_store %words[16], %site
%v: vec<f32, 4> = splat %f
%w = insert %v, 1, 2.0
print "{}", %w
sync_cluster
sync_warpgroups 1
"""


@cache
def modules():
    files = [*EXAMPLES, FORMATS / "tiles-v1.cube", *sorted((ROOT / "tests/passes/filecheck").glob("*.cube"))]
    texts = [
        *(path.read_text() for path in files),
        _BY_HAND,
        kernel(_RARE),
        *_formed_ops(),
        *_conformance_kernels(),
        *(generate(seed, cubec.properties("sm_90"), size=4).source for seed in range(60)),
    ]
    texts = [text for text in dict.fromkeys(texts) if len(text) < _MOST_BYTES]
    return [text.encode() for text in (*texts, *_generic_ops(texts))]


def _formed_ops():
    for opcode, op in OPS.items():
        if issubclass(op, ops.IntrinsicOp):
            ty = {"copy_async": t.F32, "mma_scaled": t.E4M3}.get(opcode, t.F16)
            memory = f"{'' if op is ops.CopyAsync else 'mut '}buffer<{ty}>"
            body = use_of(opcode, ty).replace("; ", "\n")
            # Only CUDA takes a tensor map, and the others should see the matrices.
            params = f"%memory: {memory}, %at: index" + f", %map: {map_of(ty)}" * ("%map" in body)
            yield kernel(body, "cube_dim(128)", params)


def _generic_ops(texts):
    """Those that the texts lack."""
    used = set(re.findall(r"\w+", "".join(texts)))
    for opcode, op in OPS.items():
        if issubclass(op, Generic) and opcode not in used:
            ty = next(filter(op.accepts.holds, (t.F32, t.I32, t.BOOL)))
            params = {f"%p{place}": slot.given(ty) for place, slot in enumerate(op.takes)}
            heading = ", ".join(f"{name}: {each}" for name, each in params.items())
            yield kernel(f'%r = {opcode} {", ".join(params)}\nprint "{{}}", %r', params=heading)


class _Noting(Trial):
    """Stops a case at its first kernel."""

    text = ""

    def load(self, text, **options):
        self.text = text
        raise Skip


def _conformance_kernels():
    subject = Subject(cubec.client("interp"))
    for case in {case.body: case for case in reversed(all_cases())}.values():
        trial = _Noting(subject)
        with suppress(Skip), np.errstate(all="ignore"):
            case.body(trial, *case.arguments)
        if trial.text:
            yield trial.text
