"""Each upstream op that the lowering uses: how MLIR writes it, and the LLVM instruction that it stands for.

In a form, `{0}` is an operand's name, `{0.ty}` its type and `{0.typed}` both; `{ty}` is the result's type,
and any other field is an attribute. LLVM declares and mangles the intrinsics itself.
"""

from typing import NamedTuple


class OpForm(NamedTuple):
    mlir: str
    llvm: str


_BINARY = {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "divui": "udiv",
    "divsi": "sdiv",
    "remui": "urem",
    "remsi": "srem",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
    "shli": "shl",
    "shrui": "lshr",
    "shrsi": "ashr",
    "addf": "fadd",
    "subf": "fsub",
    "mulf": "fmul",
    "divf": "fdiv",
}
_CONVERSIONS = {
    "arith.extui": "zext",
    "arith.extsi": "sext",
    "arith.trunci": "trunc",
    "arith.extf": "fpext",
    "arith.truncf": "fptrunc",
    "arith.sitofp": "sitofp",
    "arith.uitofp": "uitofp",
    "arith.fptosi": "fptosi",
    "arith.fptoui": "fptoui",
    "llvm.bitcast": "bitcast",
    "llvm.ptrtoint": "ptrtoint",
}
_INTRINSICS = {
    "arith.minsi": "smin({typed})",
    "arith.minui": "umin({typed})",
    "arith.maxsi": "smax({typed})",
    "arith.maxui": "umax({typed})",
    "math.absi": "abs({typed}, i1 false)",
    "math.ctlz": "ctlz({typed}, i1 false)",
    "math.cttz": "cttz({typed}, i1 false)",
    "math.ctpop": "ctpop({typed})",
    "math.absf": "fabs({typed})",
    "math.copysign": "copysign({typed})",
    "math.fma": "fma({typed})",
    "math.sqrt": "sqrt({typed})",
    "math.floor": "floor({typed})",
    "math.ceil": "ceil({typed})",
    "math.trunc": "trunc({typed})",
}
_ALIGNED = "{{alignment = {align} : i64}}"
_MASKED = "{{alignment = {align} : i32}}"
_RELAXED = "{scope}monotonic"

FORMS: dict[str, OpForm] = {
    **{
        f"arith.{name}": OpForm("{names} : {ty}", f"{llvm} {{ty}} {{names}}")
        for name, llvm in _BINARY.items()
    },
    **{
        name: OpForm("{0} : {0.ty} to {ty}", f"{llvm} {{0.typed}} to {{ty}}")
        for name, llvm in _CONVERSIONS.items()
    },
    **{name: OpForm("{names} : {ty}", f"call {{ty}} @llvm.{call}") for name, call in _INTRINSICS.items()},
    **{
        f"arith.{name} {flags}": OpForm(
            f"{{names}} overflow<{flags.replace(' ', ', ')}> : {{ty}}",
            f"{_BINARY[name]} {flags} {{ty}} {{names}}",
        )
        for name in ("addi", "muli")
        for flags in ("nsw", "nuw", "nsw nuw")
    },
    "arith.negf": OpForm("{0} : {ty}", "fneg {0.typed}"),
    "arith.cmpi": OpForm("{predicate}, {names} : {0.ty}", "icmp {predicate} {0.typed}, {1}"),
    "arith.cmpf": OpForm("{predicate}, {names} : {0.ty}", "fcmp {predicate} {0.typed}, {1}"),
    "arith.select": OpForm("{names} : {0.ty}, {ty}", "select {typed}"),
    "vector.broadcast": OpForm(
        "{0} : {0.ty} to {ty}",
        "shufflevector {ty} {first_lane}, {ty} poison, {lane_numbers} zeroinitializer",
    ),
    "vector.shuffle": OpForm("{names} {lanes} : {types}", "shufflevector {typed}, {lane_numbers} {lanes}"),
    "llvm.extractelement": OpForm("{0}[{1} : {1.ty}] : {0.ty}", "extractelement {typed}"),
    "llvm.insertelement": OpForm("{1}, {0}[{2} : {2.ty}] : {ty}", "insertelement {typed}"),
    "llvm.extractvalue": OpForm("{0}[{field}] : {0.ty}", "extractvalue {typed}, {field}"),
    "llvm.freeze": OpForm("{0} : {ty}", "freeze {typed}"),
    "llvm.call_intrinsic": OpForm('"{callee}"({names}) : ({types}) -> {ty}', "call {ty} @{callee}({typed})"),
    "llvm.inline_asm": OpForm(
        'has_side_effects "{text}", "{constraints}" {names} : ({types}) -> {ty}',
        'call {ty} asm sideeffect "{text}", "{constraints}"({typed})',
    ),
    "llvm.inline_asm pure": OpForm(
        '"{text}", "{constraints}" {names} : ({types}) -> {ty}',
        'call {ty} asm "{text}", "{constraints}"({typed}) memory(none) nounwind willreturn',
    ),
    # Upstream's op has no way to say convergent.
    "llvm.inline_asm convergent": OpForm(
        'has_side_effects "{text}", "{constraints}" {names} : ({types}) -> {ty}',
        'call {ty} asm sideeffect "{text}", "{constraints}"({typed}) convergent',
    ),
    "llvm.mlir.addressof": OpForm("@{symbol} : {ty}", "getelementptr i8, {ty} @{symbol}, i64 0"),
    "llvm.alloca": OpForm(
        "{0} x {item} " + _ALIGNED + " : (i32) -> {ty}", "alloca {item}, {typed}, align {align}"
    ),
    "llvm.getelementptr": OpForm("{0}[{1}] : ({types}) -> {ty}, {item}", "getelementptr {item}, {typed}"),
    "llvm.load": OpForm("{0} " + _ALIGNED + " : {0.ty} -> {ty}", "load {ty}, {typed}, align {align}"),
    "llvm.load volatile": OpForm(
        "volatile {0} " + _ALIGNED + " : {0.ty} -> {ty}", "load volatile {ty}, {typed}, align {align}"
    ),
    "llvm.store": OpForm("{names} " + _ALIGNED + " : {types}", "store {typed}, align {align}"),
    "llvm.load atomic": OpForm(
        "{0} atomic " + _RELAXED + " " + _ALIGNED + " : {0.ty} -> {ty}",
        "load atomic {ty}, {typed} " + _RELAXED + ", align {align}",
    ),
    "llvm.store atomic": OpForm(
        "{names} atomic " + _RELAXED + " " + _ALIGNED + " : {types}",
        "store atomic {typed} " + _RELAXED + ", align {align}",
    ),
    "llvm.atomicrmw": OpForm(
        "{update} {names} " + _RELAXED + " : {types}", "atomicrmw {update} {typed} " + _RELAXED
    ),
    "llvm.cmpxchg": OpForm(
        "{names} " + _RELAXED + " monotonic : {0.ty}, {1.ty}", "cmpxchg {typed} " + _RELAXED + " monotonic"
    ),
    "llvm.fence": OpForm("{scope}seq_cst", "fence {scope}seq_cst"),
    "llvm.intr.masked.load": OpForm(
        "{names} " + _MASKED + " : ({types}) -> {ty}",
        "call {ty} @llvm.masked.load({0.ty} align {align} {0}, {1.typed}, {2.typed})",
    ),
    "llvm.intr.masked.store": OpForm(
        "{names} " + _MASKED + " : {0.ty}, {2.ty} into {1.ty}",
        "call void @llvm.masked.store({0.typed}, {1.ty} align {align} {1}, {2.typed})",
    ),
    "llvm.intr.masked.gather": OpForm(
        "{names} " + _MASKED + " : ({types}) -> {ty}",
        "call {ty} @llvm.masked.gather({0.ty} align {align} {0}, {1.typed}, {2.typed})",
    ),
    "cf.br": OpForm("{to[0]}", "br label {to[0]}"),
    "cf.cond_br": OpForm(
        "{0}{likely}, {to[0]}, {to[1]}", "br {0.typed}, label {to[0]}, label {to[1]}{likely}{whole}"
    ),
    "cf.switch": OpForm(
        "{0} : {0.ty}, [default: {to[0]}{labels}]", "switch {0.typed}, label {to[0]} [{labels}]"
    ),
    "func.call": OpForm("@{callee}({names}) : ({types}) -> ()", "call void @{callee}({typed})"),
    # The callee leaves the kernel's memory alone. Upstream's way to say so changes between its releases.
    "llvm.call indirect": OpForm(
        "{0}() : {0.ty}, () -> {ty}", "call {ty} {0}() cold nounwind memory(inaccessiblemem: readwrite)"
    ),
    "func.return": OpForm("", "ret void"),
}
"""A key is the op's name, and after a space the variant, if it has several forms."""
