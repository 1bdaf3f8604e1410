"""At SPIR-V's own limits the code is valid, and past them the kernel is refused."""

import numpy as np
import pytest

import cubec
from cubec.codegen.spirv import limits
from tests.codegen.spirv.profiles import validate
from tests.sampling import sampled

NESTED = """kernel @k(%y: mut buffer<u32>, %a: u32, %c: bool) cube_dim(32) {
  %s: shared<u32, 4> = alloc
  %v = alloc %a
  %w = alloc %a
  if %c { loop { switch %a { case 1 { store %s[0], 1 } default { } }; break } }
  if %c { store %y[0], %a }
}"""


def copying(table):
    return cubec.parse(f"""kernel @k(%y: mut buffer<u8>) cube_dim(64) {{
      %table: constant<u8, {len(table)}> = alloc {table}
      %i = absolute_pos
      %item = load %table[%i]
      store %y[%i], %item
    }}""")


@sampled(one_in=3)
@pytest.mark.parametrize("length", [65_532, 65_533, 65_536])
def test_a_constant_of_as_many_bytes_as_an_instruction_has_words(length):
    validate(cubec.compile(copying([7] * length), target="spirv", opt_level=0).code)


def test_bytes_that_are_packed_into_words_keep_their_values(vulkan, monkeypatch):
    """With a lower limit, since lavapipe takes minutes to compile a table of 64 KiB."""
    monkeypatch.setenv("CUBEC_CACHE", "off")
    monkeypatch.setattr(limits, "MAX_WORDS", 100)
    table, y = list(range(130, 255)), vulkan.array(np.full(128, 77, np.uint8))
    vulkan.kernel(copying(table)).launch(2, y)
    assert y.numpy().tolist() == [*table, 0, 0, 0]


def test_a_file_name_longer_than_an_instruction():
    text = f'kernel @k(%y: mut buffer<u32>) cube_dim(1) {{ store %y[0], 1 loc("{"f" * 300_000}", 1, 1) }}'
    validate(cubec.compile(cubec.parse(text), target="spirv", line_info=True).code)


@pytest.mark.parametrize(
    ("name", "most", "what"),
    [
        ("MAX_ID", 20, "ids"),
        ("MAX_NESTING", 2, "levels"),
        ("MAX_LOCAL_VARIABLES", 1, "local variables"),
        ("MAX_GLOBAL_VARIABLES", 1, "global variables"),
        ("MAX_WORDS", 6, "words"),
    ],
)
def test_past_a_limit(name, most, what, monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "off")
    monkeypatch.setattr(limits, name, most)
    with pytest.raises(cubec.CompileError, match=f"k.cube:1:1: error: SPIR-V allows {most} {what}"):
        cubec.compile(cubec.parse(NESTED, "k.cube"), target="spirv", opt_level=0)


def test_constructs_in_a_row_do_not_count_as_nested(monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "off")
    monkeypatch.setattr(limits, "MAX_NESTING", 3)
    validate(cubec.compile(cubec.parse(NESTED), target="spirv", opt_level=0).code)
