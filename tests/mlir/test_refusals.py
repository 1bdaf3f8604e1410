"""What is not read is refused at its place, and the way out works."""

import io
import random
import re
import shlex
import subprocess

import pytest
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.parser import Parser
from xdsl.printer import Printer

import cubec
from cubec.ir.dialect import from_xdsl
from tests.helpers import ROOT, require
from tests.mlir.running import blank, generic, kernel_text, launch, whole_numbers
from tests.sampling import sampled

EXAMPLE = (ROOT / "examples" / "transpose.mlir").read_text()
X = "memref<8xf32>"
ONE = "%one = arith.constant 1.0 : f32\n"
STORE = f"memref.store %one, %x[%k] : {X}"


def refusal(text, name="k.mlir"):
    with pytest.raises(cubec.CompileError) as raised:
        cubec.parse(text, name)
    (error,) = raised.value.diagnostics
    place = error.location
    assert place.file == name
    underlined = text.split("\n")[place.line - 1][place.column - 1 :][: place.length] if place.line else ""
    return error.message, underlined, error.notes[0].message


def on_host(body):
    return f"func.func @fill(%x: {X}) {{ {ONE} {body}\n return }}"


BOUNDS = "".join(f"%c{k} = arith.constant {k} : index\n" for k in (0, 1, 8))


@pytest.mark.parametrize(
    ("text", "cause", "cube_count"),
    [
        (kernel_text(f"%x: {X}", f"{ONE} affine.for %k = 0 to 8 {{ {STORE} }}"), "affine.for", 1),
        (kernel_text(f"%x: {X}", f"{ONE} linalg.fill ins(%one : f32) outs(%x : {X})"), "linalg.fill", 1),
        (kernel_text(f"%x: {X}", f"{ONE} scf.forall (%k) in (8) {{ {STORE} }}"), "scf.forall", 1),
        (on_host(f"linalg.fill ins(%one : f32) outs(%x : {X})"), "linalg.fill", 8),
        (
            f"""func.func @fill(%x: tensor<8xf32>) -> tensor<8xf32> {{ {ONE}
            %y = linalg.fill ins(%one : f32) outs(%x : tensor<8xf32>) -> tensor<8xf32>
            return %y : tensor<8xf32> }}""",
            "linalg.fill",
            8,
        ),
        (on_host(f"{BOUNDS} scf.parallel (%k) = (%c0) to (%c8) step (%c1) {{ {STORE} }}"), "scf.parallel", 8),
        (on_host(f"scf.forall (%k) in (8) {{ {STORE} }}"), "scf.forall", 8),
        (on_host(f"affine.for %k = 0 to 8 {{ {STORE.replace('memref.', 'affine.')} }}"), "affine.for", 8),
        (on_host(f"affine.parallel (%k) = (0) to (8) {{ {STORE} }}"), "affine.parallel", 8),
        (
            on_host(f"""{BOUNDS}
            gpu.launch blocks(%k, %by, %bz) in (%gx = %c8, %gy = %c1, %gz = %c1)
                threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {{ {STORE} gpu.terminator }}"""),
            "gpu.launch",
            8,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_following_the_hints_leads_from_the_custom_form_to_a_kernel(text, cause, cube_count, tmp_path):
    path, places = tmp_path / "my kernel.mlir", []
    for _ in range(2):
        path.write_text(text)
        _, underlined, remedy = refusal(text, str(path))
        places.append(underlined)
        tool, *arguments = shlex.split(re.search("`(.*)`", remedy)[1])
        text = subprocess.check_output([require(tool), *arguments], text=True)
    assert places[0] in ("gpu.module", "func.func") and f'"{cause}"(' in places[1]
    (x,) = launch("interp", cubec.parse(text.replace("i32: 4, 1, 1", "i32: 1, 1, 1")), cube_count, blank(8))
    assert x.tolist() == [1] * 8


@sampled(one_in=2)
@pytest.mark.parametrize(
    ("params", "body", "message", "op"),
    [
        ("%x: f32", "%y = math.erfc %x : f32", "cubec does not read math.erfc", "math.erfc"),
        ("%x: i32", "%y = arith.trunci %x : i32 to i4", "cubec has no type for i4", "arith.trunci"),
        ("%x: f32", "%y = arith.truncf %x upward : f32 to f16", "rounds only to the nearest", "arith.truncf"),
        ("%x: f32", "%y = vector.broadcast %x : f32 to vector<[4]xf32>", "has no type", "vector.broadcast"),
        ("", "%y = memref.alloca(%i) : memref<?xf32>", "is not static", "memref.alloca"),
        ("", 'gpu.printf "%5d", %i : index', "no widths", "gpu.printf"),
        ("", "cf.br ^next\n^next:", "several blocks", "gpu.func"),
        ("%x: memref<*xf32>", "", "cubec has no type for memref<*xf32>", "gpu.func"),
        ("%x: memref<4xf32, 3>", "", "a launch cannot pass", "gpu.func"),
        ("%x: memref<4xf32, affine_map<(i) -> (i mod 2)>>", "", "affine map", "gpu.func"),
        ("%x: memref<4xf32, affine_map<(i)[s] -> (i * s)>>", "", "affine map", "gpu.func"),
        (f"%x: {X}, %c: i1", f"%y = arith.select %c, %x, %x : {X}", "cannot be chosen", "arith.select"),
        (
            "%x: memref<8xf32, strided<[2]>>",
            "%y = memref.reinterpret_cast %x to offset: [0], sizes: [8], strides: [1]"
            f" : memref<8xf32, strided<[2]>> to {X}",
            "the address of a strided argument",
            "memref.reinterpret_cast",
        ),
        ("", "func.call @again() : () -> ()", "this call is recursive", "func.call"),
        ("", "func.call @outside() : () -> ()", "@outside has no body", "func.call"),
        ("", f"%y = memref.get_global @state : {X}", "neither a constant nor", "memref.global"),
    ],
)
def test_what_cubec_lacks(params, body, message, op):
    beside = f"""
        func.func private @outside()
        func.func @again() {{ func.call @again() : () -> ()\n return }}
        memref.global @state : {X} = dense<0.0>"""
    found, underlined, remedy = refusal(generic(kernel_text(params, body, beside=beside)))
    assert message in found and f'"{op}"(' in underlined and remedy


@pytest.mark.parametrize(
    ("old", "new", "message", "underlined"),
    [
        (", known_block_size = array<i32: 16, 16, 1>", "", "has no known_block_size", '"gpu.func"()'),
        ("gpu.kernel, ", "", "no gpu.func that is a kernel", ""),
        ('"gpu.barrier"() : () -> ()', "gpu.barrier", "gpu.barrier is in MLIR's custom form", "gpu.barrier"),
        ('"gpu.barrier"()', '"gpu.barier"()', "cubec does not read gpu.barier", '"gpu.barier"()'),
        ('"arith.muli"(%bx', '"arith.mulf"(%bx', "2 float operands", '%left = "arith.mulf"(%bx, %c16)'),
        ("(%bx, %c16)", "(%bx, %c61)", "%c61 is not defined", "%c61"),
        ("(%bx, %c16)", "(%bx, %top)", "not defined before it", '%left = "arith.muli"(%bx, %top)'),
        ("%tx = ", "%c0 = ", "%c0 is already defined", "%c0"),
        ("16 : index", "300 : i8", "not valid MLIR", '%c16 = "arith.constant"()'),
        (
            "<{callee = @inside}>",
            "<{callee = @in}>",
            "@in is not defined",
            '%reads = "func.call"(%row, %column, %rows, %columns)',
        ),
    ],
)
def test_mistakes(old, new, message, underlined):
    found = refusal(EXAMPLE.replace(old, new, 1))
    assert message in found[0] and found[1] == underlined


def test_tiles_of_varying_size_are_refused_with_the_option_that_mends_them():
    text = """func.func @fill(%x: memref<?xf32>, %a: f32) {
        linalg.fill ins(%a : f32) outs(%x : memref<?xf32>)
        return }"""
    loops, tile = (
        "--convert-linalg-to-parallel-loops",
        "--scf-parallel-loop-tiling=parallel-loop-tile-sizes=8",
    )
    assert "no-min-max-bounds" in refusal(generic(text, loops, tile))[2]
    remedy = refusal(generic(text, loops, f"{tile} no-min-max-bounds"))[2]
    passes = shlex.split(re.search("`(.*) --mlir-print", remedy)[1])[2:]
    assert "cube_dim(8, 1, 1)" in str(cubec.parse(generic(text, loops, f"{tile} no-min-max-bounds", *passes)))


def test_bytecode_is_refused_with_the_command_that_converts_it(tmp_path):
    path = tmp_path / "k.mlirbc"
    subprocess.run([require("mlir-opt"), "--emit-bytecode", "-o", path], input=EXAMPLE.encode(), check=True)
    with pytest.raises(cubec.CompileError, match="MLIR's bytecode") as raised:
        cubec.load(path)
    tool, *arguments = shlex.split(re.search("`(.*)`", str(raised.value))[1])
    assert "@transpose" in str(cubec.parse(subprocess.check_output([require(tool), *arguments], text=True)))


def test_a_gpu_module_in_xdsl_is_read_by_way_of_its_text():
    context, stream = Context(allow_unregistered=True), io.StringIO()
    for name in ("builtin", "arith", "scf", "memref", "gpu"):
        context.load_dialect(get_all_dialects()[name]())
    module = Parser(context, EXAMPLE).parse_module()
    with pytest.raises(cubec.CompileError, match="print_generic_format=True"):
        from_xdsl(module)
    Printer(stream, print_generic_format=True).print_op(module)
    x = whole_numbers(20, 40)
    assert (launch("interp", cubec.parse(stream.getvalue()), (3, 2), x, blank(40, 20))[1] == x.T).all()


def test_an_error_in_a_func_shows_the_call():
    with pytest.raises(cubec.CompileError, match=r"(?s)k.mlir:48:5: .*k.mlir:23:5: note: in this call"):
        cubec.parse(EXAMPLE.replace("arith.andi", "arith.nand"), "k.mlir")


def test_no_damage_to_a_text_crashes_the_reader():
    texts = [EXAMPLE, (ROOT / "tests/mlir/linalg/vectorized.gpu.mlir").read_text()]
    chance, refused = random.Random(0), 0
    for _ in range(30):
        words = re.findall(r'"[^"]*"|[%#!@]?\w+|\s+|.', chance.choice(texts))
        at = chance.choice([k for k, word in enumerate(words) if word[-1].isalnum() or word[0] == '"'])
        words[at] = chance.choice(["", *(word for word in words if word[-1].isalnum())])
        try:
            cubec.parse("".join(words), "k.mlir")
        except cubec.CompileError as error:
            refused += all(each.location.file == "k.mlir" for each in error.diagnostics)
    assert refused > 15
