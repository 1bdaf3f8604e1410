"""Steers round bugs in NVIDIA's assembler that LLVM's optimiser would undo if they were avoided in the IR."""

import re

from cubec.codegen.mlir.lowering import SHORT_LOOP

_LABEL = re.compile(r"^(\$L__BB\w+:)((?: *//.*\n)+)", re.MULTILINE)
_BLOCK = re.compile(r"^(?=\$L__BB|// %bb\.)", re.MULTILINE)
_IN_LOOP, _OWN_NAME = re.compile(r"in Loop: Header=(\w+)"), re.compile(r"\$L__(\w+)")
_WRAPPING_TEST = re.compile(r"^\tsetp\.[lg][te]\.(?:u\d+\s.*, -\d+|[us]\d+\s.*, -?\d{10,});", re.MULTILINE)
_OTHER_COMMENTS = re.compile(r"^(?:// %bb\.| {40}//).*\n| +// (?:-- Begin function |@)\w+$", re.MULTILINE)
_NARROW_NEGATION = re.compile(r"^\t(neg|abs)\.s16\s+(%\w+), ([^;]+);", re.MULTILINE)
_STORE = re.compile(r"^\t(st(?:\.[\w:]+)*\.[bus](8|16|32)\s+\[[^\]]*\]), ([^;]+);", re.MULTILINE)
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}


def shielded(text: str) -> str:
    """An author's own PTX, set off so that nothing here rewrites it: LLVM's lines have no space in front."""
    return " " + text.replace("\n", "\n ")


def avoid_assembler_bugs(ptx: str) -> str:
    return _STORE.sub(_truncated_first, _widen_negations(_OTHER_COMMENTS.sub("", _forbid_unrolling(ptx))))


def _forbid_unrolling(ptx: str) -> str:
    """ptxas counts a loop's iterations as if its counter never wrapped, even an unsigned one.

    LLVM writes a long loop so that it ends by wrapping, and that then runs too long or too short. So only an
    innermost loop that is known to be short is left to ptxas, and only if LLVM has given it no comparison
    with a number near the end of a type. LLVM's own unrolling is not affected.
    """
    suspects = filter(_WRAPPING_TEST.search, _BLOCK.split(ptx))
    headers = (_IN_LOOP.search(block) or _OWN_NAME.match(block) for block in suspects)
    may_wrap = {f"$L__{header[1]}:" for header in headers if header}

    def with_pragma(label: re.Match[str]) -> str:
        name, comments = label.groups()
        is_short = "Inner Loop Header" in comments and re.match(rf"\s*// %{SHORT_LOOP}[\w.]*\n", comments)
        is_safe = "Loop Header" not in comments or (is_short and name not in may_wrap)
        return f"{name}\n" + '\t.pragma "nounroll";\n' * (not is_safe)

    return _LABEL.sub(with_pragma, ptx)


def _widen_negations(ptx: str) -> str:
    """CUDA 13.0 leaves the 16-bit `neg` and `abs` of -32768 at +32768 for a later sign extension to see."""
    return _NARROW_NEGATION.sub(
        r"\t{ .reg .b32 wide; cvt.s32.s16 wide, \3; \1.s32 wide, wide; cvt.u16.u32 \2, wide; }", ptx
    )


def _truncated_first(store: re.Match[str]) -> str:
    """CUDA 13.0 converts a float's value to an integer, where a store should take its low bits."""
    head, bits, cuts = store[1], int(store[2]), list[str]()

    def cut(register: re.Match[str]) -> str:
        if (wide := _REGISTER_BITS[register[1]]) <= bits:
            return register[0]
        name = f"low{len(cuts)}"
        cuts.append(f".reg .b{max(bits, 16)} {name}; cvt.u{bits}.u{wide} {name}, {register[0]}; ")
        return name

    values = re.sub(r"%(rs|rd|r)\d+", cut, store[3])
    return f"\t{{ {''.join(cuts)}{head}, {values}; }}" if cuts else store[0]
