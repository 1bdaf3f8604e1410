"""Runs every command and snippet in README.md and docs/*.md: `pytest tests/docs -k runtime` runs one page.

A page's fenced blocks run in order, in one scratch folder that has copies of examples/, scripts/ and
benchmarks/. The first word of a fence says how.

    python   Runs, among the names that the page's earlier blocks made. A comment after a `print(…)` is its
             output, and a Python literal in a comment after a bare expression is its value.
    sh       Runs in `bash -e`, where `cubec`, `python` and `.venv/bin/` are this Python's. `pip`, `venv` and
             `pytest` are only checked, since they are what started this run.
    console  Each `$ command` runs in that way, and prints what follows it, on either stream.
    cube     Compiles for the CPU, CUDA and Metal.
    c        Compiles, after <stdint.h>.

Later words, which a reader does not see, change that. Any other language needs one of the last four.

    file=NAME     First saves the block as NAME. A shell script is only saved.
    arch=A,B      Compiles a `cube` block for these alone.
    needs=A,B     Skips the block without them: a device such as `cuda`, `cc`, a Python package or a program.
    slow          Skips it without CUBEC_TEST_EXHAUSTIVE=1. A skipped block's commands are still checked.
    fails         It must raise a CubecError, whose text is then its output, or end with a status of 1 or 2.
    output        It is what the block before it printed. For `json`, that output's last line may be it.
    from=PATH     It is an excerpt of this file, of the scratch folder or the repository, at any indent.
    by=PATH       That test file runs it, through `Page.blocks`. For what needs more than a folder.
    diagram       Nothing can run it.

In output and excerpts, `…` stands for any text, and a long line may be wrapped at a space.

A command in prose has its subcommand, flags and files checked. It also runs, in a fresh folder, if it is
whole: it has its arguments, and no placeholder such as `FILE` or `…`. `cpu|cuda` runs once with each.
Benchmarks, scripts and `cubec selftest` are slow. Links, paths, `cubec.names` and CUBEC_VARIABLES must exist.
"""
