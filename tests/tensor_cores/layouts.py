"""Which lane holds which element, written apart from the compiler's tables."""

import numpy as np


def share_of_a(a, run):
    """16 rows to 32 lanes' elements. A register holds `run` neighbours of one row."""
    blocks = a.reshape(*a.shape[:-2], 2, 8, -1, 4, run)
    return np.einsum("...hgktr->...gtkhr", blocks).reshape(*a.shape[:-2], 32, -1)


def share_of_b(b, run):
    blocks = b.reshape(*b.shape[:-2], -1, 4, run, 8)
    return np.einsum("...ktrg->...gtkr", blocks).reshape(*b.shape[:-2], 32, -1)


def share_of_acc(acc):
    return share_of_a(acc, 2)


def exact_product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)
