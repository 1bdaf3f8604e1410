"""Random kernels, each run on the interpreter and on a back end. docs/fuzzing.md has their use."""

import tests.validation  # noqa: F401  (It loads a C++ library, and must do so before NumPy does.)
