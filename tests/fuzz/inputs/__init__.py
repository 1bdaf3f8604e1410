"""Fuzzers for what cubec reads: any input must work or get a diagnostic.

    pip install ".[test,fuzz]"
    python -m tests.fuzz.inputs --seconds 600 [parser] [verifier] [mlir] [bundle] [profile]

Coverage guides them, through atheris. Each keeps its corpus in build/fuzz/NAME/corpus, and goes on from it.
An input that raises another exception, hangs or kills the process is saved in build/fuzz/NAME/findings, and
the command then fails. Mend the fault, and add its smallest input to tests/fuzz/regressions.
"""
