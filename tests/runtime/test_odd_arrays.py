"""NumPy arrays as people really have them, and wrong calls: the clean result, or an error with the cause."""

import ml_dtypes
import numpy as np
import pytest

import cubec
from tests.runtime.handmade import run_python
from tests.runtime.kernels import load

CLEAN = np.arange(12, dtype=np.float32).reshape(3, 4)


class Meddling(np.ndarray):
    """As an array with units may, it refuses NumPy's functions."""

    def __array_function__(self, *args):
        return NotImplemented


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    array.flags.writeable = False
    return array


# How each is made, and why a buffer that is read, and a tensor that is written, refuse it.
KINDS = {
    "swapped": (lambda a: a.astype(a.dtype.newbyteorder()), "byte order is not", "byte order is not"),
    "fortran": (np.asfortranarray, "is in Fortran order", None),
    "strided": (lambda a: a.repeat(2, 1)[:, ::2], r"has the strides \(32, 8\)", None),
    "unaligned": (unaligned, "aligned to 4 bytes", "aligned to 4 bytes"),
    "read-only": (read_only, None, "read-only"),
    "matrix": (lambda a: a.view(np.matrix), None, None),
    "subclass": (lambda a: a.view(Meddling), None, None),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_gives_the_clean_result(client, kind):
    make = KINDS[kind][0]
    for clean in (CLEAN, CLEAN.astype(np.int16), CLEAN.astype(ml_dtypes.bfloat16)):
        x = client.array(make(clean.copy()))
        assert (x.dtype, x.contiguous, x.writable) == (clean.dtype, True, True)
        assert x.numpy().tolist() == clean.tolist()
        back = make(np.full_like(clean, 77))
        if kind != "read-only":
            x.copy_to(back)
            assert np.asarray(back).astype(np.float32).tolist() == clean.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_an_argument_gives_the_clean_result_or_the_cause(cpu, kind):
    make, *causes = KINDS[kind]

    def read(make):
        out = np.full_like(CLEAN, 77)
        load(cpu, "copy").launch(2, make(CLEAN.copy()), out)
        return out

    def write(make):
        out = make(np.full_like(CLEAN, 77))
        load(cpu, "copy2d").launch((2, 2), CLEAN, out)
        return out

    for launch, cause in zip((read, write), causes, strict=True):
        for _ in range(3):  # The later rounds meet the fast launch.
            launch(np.asarray)
            if cause is None:
                assert launch(make).tolist() == CLEAN.tolist()
            else:
                with pytest.raises(cubec.LaunchError, match=cause):
                    launch(make)


def test_no_copy_drops_a_mask(client):
    masked, x = np.ma.masked_greater(CLEAN, 5), client.array(CLEAN)
    for copy in (client.array, x.copy_from, x.copy_to):
        with pytest.raises(cubec.CubecError, match="would ignore the mask"):
            copy(masked)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda c: c.array([[1], [2, 3]]), ValueError, "cannot make an array of this list"),
        (lambda c: c.array(np.zeros(2, object)), TypeError, "has the dtype object"),
        (lambda c: c.array(np.array(["a"], "T")), TypeError, "StringDType"),
        (lambda c: c.zeros(2, "float33"), TypeError, "cannot take 'float33' for a dtype"),
        (lambda c: c.zeros(2.5, "f4"), TypeError, "cannot take 2.5 for a shape"),
        (lambda c: c.zeros(-1, "f4"), ValueError, "negative length"),
        (lambda c: c.zeros((0, 2**70), "f4"), ValueError, "cannot make an array of shape"),
        (lambda c: c.zeros(2, "f4")[2], IndexError, "out of bounds"),
        (lambda c: c.zeros(2, "f4")[2**64 - 1], IndexError, "cannot make this view"),
        (lambda c: c.zeros(2, "f4").transpose(5), IndexError, "axis 5"),
        (lambda c: c.zeros(2, "f4").transpose(5), ValueError, "axis 5"),
        (lambda c: c.zeros(2, "f4").reshape(3), ValueError, r"view of <Array float32\[2\] on cpu>"),
        (lambda c: c.zeros(2, "f4").copy_from(np.zeros(2)), ValueError, "cannot copy float64"),
        (lambda c: c.kernel(5), TypeError, "a kernel comes from"),
    ],
)
def test_a_wrong_call_raises_our_error_of_the_usual_class(cpu, call, kind, words):
    with pytest.raises(kind, match=words) as caught:
        call(cpu)
    assert isinstance(caught.value, cubec.CubecError)


def test_an_array_may_outlive_its_modules_at_exit():
    output = run_python("""
        import os, sys, cubec
        from cubec.runtime import memory
        # Python empties the modules that are still held, the newest first.
        sys.held, os.held = (memory, os), cubec.client("cpu").zeros(4, "f4")
        os.dup2(1, 2)
    """)
    assert output == ""
