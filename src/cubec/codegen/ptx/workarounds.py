"""Steers round bugs in NVIDIA's assembler that LLVM's optimiser would undo if they were avoided in the IR."""

import re

from cubec.codegen.mlir.lowering import SHORT_LOOP

_LABEL = re.compile(r"^(\$L__BB\w+:)((?: *//.*\n)+)", re.MULTILINE)
_OTHER_COMMENTS = re.compile(r"^(?:// %bb\.| {40}//).*\n| +// (?:-- Begin function |@)\w+$", re.MULTILINE)
_NARROW_NEGATION = re.compile(r"^\t(neg|abs)\.s16\s+(%\w+), ([^;]+);", re.MULTILINE)


def shielded(text: str) -> str:
    """An author's own PTX, set off so that nothing here rewrites it: LLVM's lines have no space in front."""
    return " " + text.replace("\n", "\n ")


def avoid_assembler_bugs(ptx: str) -> str:
    return _widen_negations(_OTHER_COMMENTS.sub("", _LABEL.sub(_forbid_unrolling, ptx)))


def _forbid_unrolling(label: re.Match[str]) -> str:
    """ptxas counts a loop's iterations as if its counter never wrapped, even an unsigned one.

    LLVM writes a long loop so that it ends by wrapping, and that then runs too long or too short. So only an
    innermost loop that is known to be short is left to ptxas. LLVM's own unrolling is not affected.
    """
    name, comments = label.groups()
    is_short = "Inner Loop Header" in comments and re.match(rf"\s*// %{SHORT_LOOP}[\w.]*\n", comments)
    return f"{name}\n" + '\t.pragma "nounroll";\n' * ("Loop Header" in comments and not is_short)


def _widen_negations(ptx: str) -> str:
    """CUDA 13.0 leaves the 16-bit `neg` and `abs` of -32768 at +32768 for a later sign extension to see."""
    return _NARROW_NEGATION.sub(
        r"\t{ .reg .b32 wide; cvt.s32.s16 wide, \3; \1.s32 wide, wide; cvt.u16.u32 \2, wide; }", ptx
    )
