"""What kernels print, and the faults that they report."""

import numpy as np
import pytest

from cubec import KernelFault
from cubec.artifact import FaultWord
from cubec.runtime.messages import SiteFormat
from tests.runtime.handmade import buffer, build, run_python, scalar

ROOM = FaultWord.END - FaultWord.RECORDS

# Each cube appends the record (1, tag, cube, 1, 1), if there is room for all of it.
PRINT = f"""
    %printed = getelementptr i32, ptr %faults, i32 {FaultWord.PRINTED}
    %claimed = atomicrmw add ptr %printed, i32 5 monotonic
    %fits = icmp ule i32 %claimed, {ROOM - 5}
    br i1 %fits, label %write, label %drop
  write:
    %record = getelementptr [{FaultWord.RECORDS} x i32], ptr %faults, i32 1, i32 %claimed
    %id = trunc i64 %cube to i32
    %v0 = insertelement <5 x i32> splat (i32 1), i32 %tag.scalar, i32 1
    %v1 = insertelement <5 x i32> %v0, i32 %id, i32 2
    store <5 x i32> %v1, ptr %record, align 4
    br label %done
  drop:
    %dropped = getelementptr i32, ptr %faults, i32 {FaultWord.DROPPED}
    store i32 1, ptr %dropped
    br label %done
  done:"""

# The cube numbered `bad` fails. It says that it is unit 9 of cube (4, 5, 6), with the values `bad` and 3.
FAIL = f"""
    %id = trunc i64 %cube to i32
    %out = getelementptr i32, ptr %out.pointer, i32 %id
    store i32 %id, ptr %out
    %fails = icmp eq i32 %id, %bad.scalar
    br i1 %fails, label %fail, label %done
  fail:
    %header = insertelement <8 x i32> <i32 1, i32 1, i32 4, i32 5, i32 6, i32 9, i32 0, i32 3>,
                            i32 %id, i32 {FaultWord.VALUES}
    store <8 x i32> %header, ptr %faults, align 4
    br label %done
  done:"""


@pytest.fixture(params=["cpu", "cuda"])
def client(request):
    """The devices that run kernels made from LLVM IR."""
    return request.getfixturevalue(request.param)


def site(kind, text, *types):
    return {"kind": kind, "location": "a.cube:3:5", "text": text, "types": list(types)}


def printer(client, word):
    sites = [site("print", "never"), site("print", f"{word} {{}} from {{}}", "u32", "u32", "u64")]
    return client.kernel(build(client.name, [scalar("tag", "u32")], PRINT, sites=sites))


@pytest.fixture
def failing(client):
    sites = [site("assert", "never"), site("bounds", "index {} is not below {}", "u32", "u32")]
    arguments = [buffer("out", "u32", mutable=True), scalar("bad", "u32")]
    return client.kernel(build(client.name, arguments, FAIL, sites=sites))


def test_output_comes_at_the_sync_in_launch_order(client, capsys):
    kernels = [printer(client, "even"), printer(client, "odd")]
    for tag in range(11):
        kernels[tag % 2].launch(2, tag)
    assert capsys.readouterr().out == ""
    client.sync()
    client.sync()
    out, err = capsys.readouterr()
    lines = out.splitlines()
    assert [set(pair) for pair in zip(lines[::2], lines[1::2], strict=True)] == [
        {f"{'odd' if tag % 2 else 'even'} {tag} from {cube}" for cube in (0, 1)} for tag in range(11)
    ]
    assert err == ""


def test_output_without_room_is_dropped_and_said_to_be_once(client, capsys):
    kernel = printer(client, "line")
    kernel.launch(ROOM, 1)
    kernel.launch(ROOM, 2)
    client.sync()
    out, err = capsys.readouterr()
    assert len(set(out.splitlines())) == out.count("\n") == 2 * (ROOM // 5)
    assert err.count("dropped") == 1
    kernel.launch(2, 3)
    client.sync()
    out, err = capsys.readouterr()
    assert (out.count("\n"), err) == (2, "")


def test_a_kernel_with_no_tag_raises_at_its_launch_after_the_output(client, failing, capsys):
    out = client.array(np.full(8, 77, np.uint32))
    printer(client, "earlier").launch(2, 0)
    failing.launch(4, out, 100)
    assert capsys.readouterr().out == ""
    with pytest.raises(KernelFault) as fault:
        failing.launch(8, out, 5)
    assert str(fault.value) == "a.cube:3:5: index 5 is not below 3 (kernel 'k', cube (4, 5, 6), unit 9)"
    assert capsys.readouterr().out.count("earlier") == 2
    assert out.numpy().tolist() == list(range(8))
    failing.launch(8, out, 100)
    with pytest.raises(KernelFault, match="index 7"):
        failing.launch(8, out, 7)
    client.sync()


@pytest.mark.parametrize("device", ["cpu", "interp"])
def test_a_program_that_never_syncs_prints_once_as_it_ends(device):
    output = run_python(f"""
        import io, os, sys
        import numpy as np
        import cubec
        from tests.runtime.kernels import load

        sys.stdout, sys.stderr = io.StringIO(), sys.stdout
        sys.stdout.close()
        load(cubec.client("{device}"), "checked").launch(2, np.array([2], np.float32))
        if hasattr(os, "fork"):
            if not os.fork():
                sys.exit()
            os.wait()
        print("the end", file=sys.stderr)
    """)
    assert output[output.index("the end") :].splitlines() == ["the end", "x[0] = 2.0", "x[0] = 2.0"]
    assert output.count("x[0]") == 2


@pytest.mark.parametrize(
    ("ty", "words", "text"),
    [
        ("bool", [1], "true"),
        ("bool", [0], "false"),
        ("i8", [0xFF], "-1"),
        ("i8", [0xFFFFFF80], "-128"),
        ("u32", [0xFFFFFFFF], "4294967295"),
        ("i64", [0xFFFFFFFE, 0xFFFFFFFF], "-2"),
        ("index", [1, 1], "4294967297"),
        ("f64", [0x9999999A, 0x3FB99999], "0.1"),
        ("f32", [0x3DCCCCCD], "0.1"),
        ("f32", [0x7F7FFFFF], "3.4028235e+38"),
        ("f32", [0x80000000], "-0.0"),
        ("f32", [0xFF800000], "-inf"),
        ("f32", [0xFFC00001], "nan"),
        ("f16", [0x2E66], "0.1"),
        ("bf16", [0x4049], "3.14"),
        ("e4m3", [0x39], "1.1"),
        ("vec<i64, 2>", [1, 0, 0, 1], "[1, 4294967296]"),
        ("packed<e2m1, 2>", [0xB2], "[1.0, -1.5]"),
    ],
)
def test_a_value_is_shown_in_its_shortest_form(ty, words, text):
    shown = SiteFormat(site("print", "{} {}", ty, "u8"), index_bits=64)
    assert shown.words == len(words) + 1
    assert shown.render([*words, 42]) == f"{text} 42"


def test_only_three_marks_of_the_text_mean_anything():
    text = r"{{{}}} {{}} {0.real} {:9} %s \1 { {}"
    assert SiteFormat(site("print", text, "u8"), 32).render([7]) == r"{7} {} {0.real} {:9} %s \1 { {}"
