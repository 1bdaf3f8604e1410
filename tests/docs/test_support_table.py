"""For every op, type and profile, either the check refuses it with a diagnostic or the code compiles.

A kernel holds every op that is well typed on one type, each on a line of its own. The lines that the check
names are taken out, and the target's own tools must then accept all that is left.
"""

import re
import struct
import subprocess
from functools import cache, lru_cache
from string import Template

import pytest

import cubec
from cubec import TypeUsage
from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.ir.ops.generic import Generic, Lanewise, Slot
from cubec.target.registry import by_format
from tests.codegen.spirv.profiles import validate
from tests.helpers import require
from tests.ir.formed import map_of, use_of
from tests.sampling import sampled
from tests.standin import type_check

PROFILES = {
    arch: target
    for target in ("ptx", "msl", "spirv", "obj")
    for arch in by_format()[target].arch_choices
    if arch != "native"
}
SCALARS = (*t.ELEMENTS.values(), t.E2M1X2)
TYPES = (*SCALARS, *(t.Vector(lane, (2, 4, 8, 2, 2)[n % 5]) for n, lane in enumerate(SCALARS)))

FORMED = [opcode for opcode, op in OPS.items() if issubclass(op, ops.IntrinsicOp)]
FORMED += ["tensor_map_of", "requested_cubes"]
TILED = [opcode for opcode, op in OPS.items() if issubclass(op, ops.TileOp)]
WRITTEN_BY_PASSES = {"fault_buffer", "fault_site"}
ROUNDING = ("fma", "floor", "ceil", "trunc", "rint", "nearbyint", "roundeven")
C_LIBRARY = {"memset", "memcpy", "memmove", *ROUNDING, *(f"{name}f" for name in ROUNDING)}

# The ops whose operands do not follow from their family. %r is the result, if there is one.
FORMS = {
    "const": ["%r: $T = const $one"],
    "vec": ["%r = vec %a, %b"],
    "alloc": [
        "%v = alloc %a; if %flag { store %v, %b }; %r = load %v",
        "%v: local<$T, 2> = alloc; store %v[%i], %a; %r = load %v[%at]",
        "%v: shared<$T, 2> = alloc; store %v[%i], %a; sync_cube; %r = load %v[%at]",
        "%v: constant<$T, 2> = alloc [$zero, $one]; %r = load %v[%i]",
    ],
    "load": ["%r = load %tensor[%i, %at]"],
    "store": ["store %tensor[%i, %at], %a"],
    "len": ["%r = len %memory"],
    "shape": ["%r = shape %tensor, 1"],
    "stride": ["%r = stride %tensor, 0"],
    "slice": ["%v = slice %memory, %i, %at; %r = load %v[1]"],
    "view": ["%v = slice %bytes, %i, 999; %w: slice<$T, global> = view %v; %r = load %w[%at]"],
    "print": ['print "{}", %a'],
    "inline_ptx": ['%r: $T = inline_ptx "// $$0 $$1", %a'],
    "assert": ["assert %a"],
    "fault_unless": ['fault_unless %flag, "assert", "{}", %a'],
    "check_bounds": ['%r = check_bounds %a, %b, "a row"'],
    "to_index": ["%r = to_index %a"],
    "if": ["if %a { store %memory[%at], %b }"],
    "switch": ["switch %a { case 1 { store %memory[%at], %b } }"],
    "for": ["for %v in range(%a, %b, %c) { store %memory[%at], %v }"],
    "loop": ["loop { %v = load %memory[%at]; if %v { break }; store %memory[%at], true }"],
    "break": ["for %v in range(%i) { if %a { break }; store %memory[%v], %b }"],
    "continue": ["for %v in range(%i) { if %a { continue }; store %memory[%v], %b }"],
    "return": ["if %a { return }"],
    "call": ["%r = call @same(%a)"],
    "tensor_map_of": ["%v: $map = tensor_map_of %tensor, 0, 1; $shared; tma_store %v[1, 0], %w[0]"],
    "requested_cubes": ["%r = requested_cubes 1"],
    "tile_load": ["%r: tile<4, 8, $T> = tile_load %tensor[%i, %at], $one"],
    "tile_store": ["tile_store %tensor[%i, %at], %a"],
    "tile_atomic_add": ["tile_atomic_add %tensor[%i, %at], %a"],
    "tile_gather": ["%r = tile_gather %tensor[%rows, %at], $one"],
    "tile_scatter": ["tile_scatter %tensor[%rows, %at], %a"],
    "tile_scatter_add": ["tile_scatter_add %tensor[%rows, %at], %a"],
    "tile_arange": ["%r: tile<8, i32> = tile_arange"],
    "tile_broadcast": ["%r: tile<2, 8, 8, $T> = tile_broadcast %a"],
    "tile_reshape": ["%r: tile<4, 16, $T> = tile_reshape %a"],
    "tile_transpose": ["%r = tile_transpose %a, 1, 0"],
    "tile_matmul": [f"%r = tile_matmul %a, %a, 1: tile<8, 8, {total}>" for total in ("f32", "f64", "i32")],
}
OTHER_OPERANDS = {Slot.LANE: "%lane", Slot.BOOLS: "%bools", Slot.I32S: "%powers", Slot.INDEX: "%at"}


def statements(opcode, ty):
    """Each way to write the op on the type. The parser decides which are well typed."""
    op, lanes = OPS[opcode], t.lanes_of(ty)
    if opcode in FORMS:
        zero, one = ("false", "true") if t.lane_of(ty) is t.BOOL else (0, 1)
        words = {"T": ty, "zero": zero, "one": one, "map": map_of(ty)}
        words["shared"] = f"%w: shared<{ty}, {256 // t.size_of(ty, 32)}> = alloc"
        return [Template(form).substitute(words) for form in FORMS[opcode]]
    if issubclass(op, ops.TileAlongAxis):
        return [f"%r = {opcode} %a, {axis}" for axis in (0, 1)]
    if opcode in FORMED:
        return [use_of(opcode, ty)]
    if issubclass(op, ops.Conversion):
        targets = [t.with_lanes(lane, lanes) for lane in SCALARS]
        targets += [t.with_lanes(t.E2M1X2, max(lanes // 2, 1)), t.Vector(t.F32, 2 * lanes)]
        return [f"%r: {target} = {opcode} %a" for target in dict.fromkeys(targets)]
    if issubclass(op, ops.AtomicAccess):
        access = "%r = " * op.reads + opcode + " {}" + ", %a" * (op.inputs > 0) + ", %b" * (op.inputs > 1)
        shared = f"%v: shared<atomic<{ty}>, 2> = alloc; "
        return [access.format("%atomics[%at]"), shared + access.format("%v[%i]")] * isinstance(ty, t.Element)
    if issubclass(op, Generic):
        fresh = iter(["%a", "%b", "%c"])
        operands = ", ".join(OTHER_OPERANDS.get(slot) or next(fresh) for slot in op.takes)
        statement = f"%r: {op.gives.given(ty)} = {opcode} {operands}"
        estimated = issubclass(op, Lanewise) and op.has_approximation
        return [statement, f"{statement} approx"] if estimated else [statement]
    # What is left takes no operand, so one type is enough.
    return [f"%r = {opcode}", opcode] * (ty is t.INDEX and opcode not in WRITTEN_BY_PASSES)


def frame(ty):
    """The lines before the ops. Each parameter has its own, so that one can be refused without the others."""
    lines = [f"func @same(%x: {ty}) -> {ty} {{ return %x }}", "kernel @table(%bytes: mut buffer<u8>,"]
    lines += [f"%memory: mut buffer<{ty}>,", f"%tensor: mut tensor<{ty}, 2>,"]
    lines += [f"%atomics: mut buffer<atomic<{ty}>>,", f"%scalar: {ty},"] * isinstance(ty, t.Element)
    lines += [") cube_dim(4) $attributes {", "%i = absolute_pos"]
    operands = {"a": ty, "b": ty, "c": ty, "lane": t.lane_of(ty), "flag": t.BOOL}
    operands |= {"bools": t.like(ty, t.BOOL), "powers": t.like(ty, t.I32)}
    for n, (name, its) in enumerate(operands.items()):
        view = f"%{name}.all: slice<{its}, global> = view %bytes; %{name}.at = add %i, {n}"
        lines.append(f"{view}; %{name} = load %{name}.all[%{name}.at] inbounds")
    return lines


def formed_frame(ty):
    """These ops take whole planes and warpgroups, so they have a kernel of their own."""
    lines = ["kernel @table(%bytes: mut buffer<u8>,", f"%memory: mut buffer<{ty}>,"]
    lines += [f"%map: {map_of(ty)},"] * (ty not in (t.BOOL, t.INDEX, t.E2M1X2))
    lines += [f"%tensor: mut tensor<{ty}, 2>,"]
    return [*lines, ") cube_dim(128) persistent(1) $attributes {", "%i = cube_pos"]


def tiled_frame(ty):
    lines = [
        "kernel @table(%floats: mut buffer<f32>,",
        "%order: tensor<i32, 2>,",
        f"%tensor: mut tensor<{ty}, 2>,",
    ]
    lines += [") tiled {", "%i = cube_pos", "%rows: tile<8, 8, i32> = tile_load %order[0, 0], 0"]
    fill = "false" if ty is t.BOOL else 0
    return [*lines, f"%a: tile<8, 8, {ty}> = tile_load %tensor[%i, 0], {fill}"]


def frame_for(opcode):
    return formed_frame if opcode in FORMED else tiled_frame if opcode in TILED else frame


@lru_cache(maxsize=8)
def parse(lines, attributes=""):
    return cubec.parse("\n".join([*lines, "}"]).replace("$attributes", attributes))


def without_refused(lines, attempt):
    """Blanks the lines that the diagnostics name until none is left. Gives the result and the diagnostics."""
    refusals = {}
    while True:
        try:
            return attempt(tuple("" if n in refusals else line for n, line in enumerate(lines))), refusals
        except cubec.CompileError as error:
            places = {fault.location.line - 1: fault for fault in error.diagnostics}
            assert not places.keys() & refusals.keys(), error
            refusals |= places


@cache
def table(ty, frame=frame):
    """The kernel's lines, each with the op that it tries, if any. Every result is stored."""
    head = frame(ty)
    opcodes = [opcode for opcode in OPS if frame_for(opcode) is frame]
    tried = [(opcode, text) for opcode in opcodes for text in statements(opcode, ty)]
    tried += [("store", "store %memory[%at], %scalar")] * (isinstance(ty, t.Element) and "store" in opcodes)
    lines = [
        re.sub(r"%(r|v|w|at)\b", rf"%\1.{n}", f"%at = add %i, {8 * n}; {text}")
        for n, (_, text) in enumerate(tried)
    ]
    module, ill_typed = without_refused([*head, *lines], parse)
    assert min(ill_typed) >= len(head), ill_typed[min(ill_typed)]
    results = {
        value.name: value.ty for op in module.functions["table"].body.all_ops() for value in op.outputs
    }
    rows = [(None, line) for line in head]
    for n, ((opcode, _), line) in enumerate(zip(tried, lines, strict=True)):
        if isinstance(result := results.get(f"r.{n}"), t.Tile):
            line += f"; %flat.{n}: tile<{result.items}, {result.element}> = tile_reshape %r.{n}"
            line += f"; %out.{n}: tile<{result.items}, f32> = cast %flat.{n}"
            line += f"; tile_store %floats[%at.{n}], %out.{n}"
        elif result:
            line += f"; %out.{n}: mut slice<{result}, global> = view %bytes"
            line += f"; store %out.{n}[%at.{n}], %r.{n} inbounds"
        if len(head) + n not in ill_typed:
            rows.append((opcode, line))
    return rows


def undefined_symbols(code):
    """Of a little-endian 64-bit ELF object."""
    (table_at,), (entry_size, count) = (
        struct.unpack_from("<Q", code, 0x28),
        struct.unpack_from("<HH", code, 0x3A),
    )
    sections = [struct.unpack_from("<4xI16xQQI", code, table_at + n * entry_size) for n in range(count)]
    ((_, start, size, names),) = [section for section in sections if section[0] == 2]
    symbols = struct.iter_unpack("<I2xH16x", code[start : start + size])
    starts = [sections[names][1] + name for name, section in symbols if name and not section]
    return {code[at : code.index(0, at)].decode() for at in starts}


def judge(artifact, arch, folder):
    if PROFILES[arch] == "msl":
        type_check(artifact.code)
    elif PROFILES[arch] == "spirv":
        validate(artifact.code)
    elif PROFILES[arch] == "ptx":
        (folder / "table.ptx").write_text(artifact.code)
        command = [
            require("ptxas"),
            "-O0",
            "-arch",
            re.search(r"\.target (\w+)", artifact.code)[1],
            "table.ptx",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    elif not artifact.code.startswith(b"\x7fELF"):
        pytest.skip("LLVM gave an object, but only the symbols of ELF are read here")
    else:
        assert undefined_symbols(artifact.code) <= C_LIBRARY


def one_in(ty, arch):
    """The whole table takes a quarter of an hour. Each kind of case has its own rate, and so its own draw."""
    if isinstance(ty, t.Vector):
        return 160
    # These lack instructions for the 16-bit floats that the others have.
    return 9 if ty in (t.F16, t.BF16, t.F64) and arch in ("sm_75", "x86-64", "aarch64") else 64


@sampled(one_in)
@pytest.mark.parametrize("arch", PROFILES)
@pytest.mark.parametrize("ty", TYPES, ids=lambda ty: str(ty).replace(" ", ""))
def test_what_the_check_accepts_compiles(ty, arch, tmp_path):
    opcodes, lines = zip(*table(ty), strict=True)
    # A CPU's compile time grows with the size of the plane.
    attributes = "plane_dim(4)" * (PROFILES[arch] == "obj")
    artifact, refusals = without_refused(
        lines, lambda kept: cubec.compile(parse(kept, attributes), target=PROFILES[arch], arch=arch)
    )
    usages = cubec.properties(arch).type_usage(ty)
    for place, fault in refusals.items():
        # A line such as `len %memory` goes with the parameter that was refused.
        if not usages and fault.message.endswith("is not defined"):
            continue
        assert fault.message.startswith(f"{arch} does not support"), fault
        if opcodes[place] and issubclass(OPS[opcodes[place]], Generic):
            assert not usages or (OPS[opcodes[place]].usage or TypeUsage.Buffer) not in usages, fault
    judge(artifact, arch, tmp_path)


@sampled(one_in=80)
@pytest.mark.parametrize("arch", PROFILES)
@pytest.mark.parametrize("ty", SCALARS, ids=str)
def test_the_formed_ops_that_the_check_accepts_compile(ty, arch, tmp_path):
    opcodes, lines = zip(*table(ty, formed_frame), strict=True)
    artifact, refusals = without_refused(
        lines, lambda kept: cubec.compile(parse(kept), target=PROFILES[arch], arch=arch)
    )
    for fault in refusals.values():
        assert fault.message.startswith(f"{arch} does not support") or "is not defined" in fault.message
    kept = {opcode for place, opcode in enumerate(opcodes) if place not in refusals}
    features = cubec.properties(arch).features
    for opcode in ("matrix_mma", "wgmma"):
        assert (opcode in kept) == any(each.a_type is ty for each in getattr(features, OPS[opcode].feature))
    judge(artifact, arch, tmp_path)


@sampled(one_in=150)
@pytest.mark.parametrize("arch", PROFILES)
@pytest.mark.parametrize("ty", t.ELEMENTS.values(), ids=str)
def test_the_tile_ops_that_the_check_accepts_compile(ty, arch, tmp_path):
    opcodes, lines = zip(*table(ty, tiled_frame), strict=True)
    artifact, refusals = without_refused(
        lines, lambda kept: cubec.compile(parse(kept), target=PROFILES[arch], arch=arch)
    )
    for fault in refusals.values():
        assert fault.message.startswith(f"{arch} does not support") or "is not defined" in fault.message
    if TypeUsage.Buffer | TypeUsage.Arithmetic in cubec.properties(arch).type_usage(ty):
        assert {opcodes[place] for place in refusals} <= {"tile_atomic_add", "tile_scatter_add"}
    judge(artifact, arch, tmp_path)


def test_no_op_is_missing_from_the_table():
    tables = [table(ty) for ty in (t.BOOL, t.INDEX, t.F16, t.Vector(t.F16, 4))]
    tables += [table(ty, formed_frame) for ty in (t.BF16, t.TF32)] + [table(t.F16, tiled_frame)]
    assert {opcode for rows in tables for opcode, _ in rows} - {None} == set(OPS) - WRITTEN_BY_PASSES


@pytest.mark.parametrize(
    "ty", [t.BOOL, t.U8, t.F16, t.Vector(t.F16, 4), t.Vector(t.I8, 2), t.E2M1X2], ids=str
)
def test_the_table_has_each_op_on_the_types_that_it_declares(ty):
    generic = {opcode for opcode, op in OPS.items() if issubclass(op, Generic)}
    declared = {opcode for opcode in generic if OPS[opcode].accepts.holds(ty)}
    assert {opcode for opcode, _ in table(ty)} & generic == declared


def test_undefined_symbols_are_found():
    text = "kernel @k(%x: mut buffer<f64>, %a: f64) cube_dim(1) { %b = fma %a, %a, %a; store %x[0], %b }"
    code = cubec.compile(cubec.parse(text), target="obj", arch="x86-64").code
    if not code.startswith(b"\x7fELF"):
        pytest.skip("only the symbols of ELF are read here")
    assert undefined_symbols(code) == {"fma"}
