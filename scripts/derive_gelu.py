"""Derives the polynomial of the short GELU in lang/blocks/activations.py, and prints it for pasting."""

from derive_coefficients import Fit, Real, mp

REACH = 14
"""Beyond this, a Phi(-a) rounds to zero in bf16."""
TERMS = 9


def weight(a: Real) -> Real:
    """Turns an error in log2 Phi(-a) into ULP of f16 or bf16, whichever is more."""
    below_normal = min(a * mp.ncdf(-a) * 2**14, 1) if a > 1 else 1
    return mp.ln2 * max(2**11 * below_normal, 2**8)


def main() -> None:
    fit = Fit("Phi(-a) = 2^P(a)", lambda a: mp.log(mp.ncdf(-a), 2), weight, 0, REACH, TERMS)
    coefficients, error = fit.derive(32)
    print(f"_REACH = {REACH}.0\n_LOG2_TAIL = (")
    print(*(f"    {coefficient}," for coefficient in coefficients), sep="\n")
    print(f")\n# The error is at most {error / 2**24:.2g} ULP.")


if __name__ == "__main__":
    main()
