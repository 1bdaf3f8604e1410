"""The math functions, written once in the IR, so that every target takes the same steps."""

from importlib import import_module

from cubec.ir.core import Op
from cubec.ir.terms import Term

_FAMILIES = {
    "exponential": ("exp", "exp2", "expm1"),
    "logarithm": ("log", "log2", "log1p"),
    "power": ("pow", "powi", "rsqrt", "hypot"),
    "trigonometric": ("sin", "cos", "tan"),
    "angles": ("asin", "acos", "atan", "atan2"),
    "hyperbolic": ("sinh", "cosh", "tanh", "erf", "asinh", "acosh", "atanh"),
    "remainder": ("rem",),
}
_FAMILY_OF = {opcode: family for family, opcodes in _FAMILIES.items() for opcode in opcodes}


def compute(op: type[Op], *operands: Term) -> Term:
    """Writes the routine for a math op, or a float `rem`, on scalars or vectors of f32 or f64."""
    family = import_module(f"{__name__}.{_FAMILY_OF[op.opcode]}")
    result: Term = getattr(family, op.opcode)(*operands)
    return result
