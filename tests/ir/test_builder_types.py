"""Type checkers see each op of the Builder, and what they see is true."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import cubec
from cubec.ir import Builder, Value
from cubec.ir.core import OPS
from tests.helpers import ROOT
from tests.ir.test_every_op import in_func, statements

GENERATOR = runpy.run_path(str(ROOT / "scripts" / "generate_stub.py"))
STUB = GENERATOR["STUB"].read_text(encoding="utf-8")

PROGRAM = """\
from typing import assert_type

from cubec.ir import Builder, Type, Value

b = Builder()
with b.kernel("k", {"x": "mut buffer<f32>"}, cube_dim=1) as (x,), b.for_(4) as i:
    v = assert_type(b.load(x[i], inbounds=True), Value)
    b.store(x[0], b.rsqrt(b.fma(v, 2, 1.5), approx=True, name="r"), padded=True)
    b.alloc([1, 2], type="constant<u8, 2>")
    assert_type(b.inline_ptx("mov.b32 $0, $1;", v, type=b.type_of(v)), Value)
    assert_type(b.type_of(x).item, Type)
    b.sqr(v)  # attr-defined
    b.add(v)  # call-arg
    b.add(v, "1")  # arg-type
    b.add(v, x[i])  # arg-type
    b.cast(v)  # call-arg
    b.neg(v, padded=True)  # call-arg
    b.extract(v, 0.5)  # arg-type
    b.neg(b.sync_cube())  # arg-type func-returns-value
    b.neg(b.inline_ptx("trap;"))  # arg-type
"""

# The Builder's types owe nothing to these packages, which take most of the time to read.
MYPY_CONFIG = f"""\
[mypy]
strict = true
follow_imports = silent
cache_dir = {os.devnull}

[mypy-jax.*,lark.*,llvmlite.*,numpy.*,torch.*,xdsl.*]
follow_imports = skip
follow_imports_for_stubs = true
"""


def test_the_stub_is_current():
    assert GENERATOR["stub"]() == STUB, "run scripts/generate_stub.py"


def test_the_stub_agrees_with_a_use_of_each_op():
    methods = {node.name: node for node in ast.walk(ast.parse(STUB)) if isinstance(node, ast.FunctionDef)}
    assert len(methods) > 150
    for name, method in methods.items():
        opcode = name.removesuffix("_")
        assert callable(getattr(Builder, name))
        body = cubec.parse(in_func(next(statements(opcode)))).functions["f"].body
        (op,) = [op for op in body.all_ops() if type(op) is OPS[opcode]]
        if not method.args.vararg:
            optional = len(method.args.posonlyargs[1:]) - len(op.to_arguments()[0])
            assert 0 <= optional <= len(method.args.defaults), name
        if not method.decorator_list:
            assert ast.unparse(method.returns) == (Value.__name__ if op.outputs else "None"), name


def test_mypy_accepts_right_calls_and_rejects_wrong_ones(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "example.py").write_text((ROOT / "examples" / "expression_compiler.py").read_text())
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    # mypy cannot follow an editable install, and refuses to be pointed at site-packages.
    home = Path(cubec.__file__).parent.parent
    paths = {} if home.name == "site-packages" else {"MYPYPATH": str(home)}
    command = [sys.executable, "-m", "mypy", "program.py", "example.py"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True)
    found = set(re.findall(r"^(\w+)\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE))
    assert found == {
        ("program", str(number), code)
        for number, line in enumerate(PROGRAM.splitlines(), 1)
        for code in line.partition("#")[2].split()
    }, done.stdout + done.stderr
