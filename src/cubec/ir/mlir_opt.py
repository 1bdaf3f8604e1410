"""The `mlir-opt` commands that errors suggest."""

import shlex


def mlir_opt(file: str, *options: str) -> str:
    """The command that prints a file in the generic form, after some passes."""
    name = "FILE" if file.startswith("<") else shlex.quote(file)
    return " ".join(["mlir-opt", name, *options, "--mlir-print-op-generic"])
