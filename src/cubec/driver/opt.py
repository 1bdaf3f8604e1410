"""Runs any passes in any order, a user's own among them, and verifies the IR after each."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from cubec.diagnostics import CompileError, Note, suggestion
from cubec.driver.pass_manager import PassManager
from cubec.driver.sources import expect_module
from cubec.driver.stages import OWN_PASS_PREFIX
from cubec.ir.functions import Kernel
from cubec.ir.module import Module
from cubec.ir.printer import print_module
from cubec.ir.recursion import deep_recursion
from cubec.ir.rewriting.editor import Editor
from cubec.ir.rewriting.rewriter import Rewriter
from cubec.options import (
    DEFAULT_MODE,
    DEFAULT_OPT_LEVEL,
    CompileOptions,
    OwnPass,
    Passes,
    expect,
    listed_passes,
)
from cubec.passes import prerequisites
from cubec.passes.analysis.annotations import comments_on
from cubec.passes.analysis.queries import Queries
from cubec.passes.context import Context
from cubec.passes.pipeline import Pass, known_passes, pipeline_for
from cubec.support.signatures import signature_of
from cubec.target.device import DeviceProperties

DEFAULT_ARCH = "sm_90"
"""It refuses the fewest ops, and is the same on every machine."""
WHOLE_PIPELINE = "default"
_BOOLS = {"true": True, "false": False}


def run_passes(
    module: Module,
    passes: Passes,
    *,
    arch: str | None = None,
    properties: DeviceProperties | None = None,
    kernel: str | None = None,
    mode: str = DEFAULT_MODE,
    opt_level: int = DEFAULT_OPT_LEVEL,
) -> Module:
    """A new module: this one after the passes, each a name as `cubec opt` takes it or a function.

    Raises CompileError. What a function raises is passed on.
    """
    expect_module(module)
    arch = DEFAULT_ARCH if arch is None and properties is None else arch
    options = CompileOptions.choose(None, arch, properties, kernel=kernel, mode=mode, opt_level=opt_level)
    manager = PassManager(module, options)
    run_in_order(manager, listed_passes(passes))
    return manager.module()


def run_in_order(manager: PassManager, passes: Iterable[str | OwnPass]) -> Context:
    options = manager.options
    steps = [step for item in passes for step in _steps(item, options)]
    return manager.run(steps, options.target.emitter(options).is_legal, any_order=True)


@deep_recursion()
def annotated(manager: PassManager, context: Context, analyses: Sequence[str], locations: bool) -> str:
    """The IR as it is now, with what the analyses say of each op as a comment."""
    for name in analyses:
        for kernel in manager.kernels:
            prerequisites.inlined(f"the analysis {name}", kernel, context)
    manager.start_reproducer_here("--analyses", ",".join(analyses))
    with manager.crashes.reported("an analysis", manager.kernels[0]):
        comments = comments_on(manager.kernels, analyses)
    return print_module(manager.module(), locations=locations, comments=comments, for_reading=not locations)


def _steps(item: str | OwnPass, options: CompileOptions) -> Iterator[Pass]:
    if callable(item):
        name = getattr(getattr(item, "func", item), "__name__", type(item).__name__)
        stage = OWN_PASS_PREFIX + re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
        yield Pass(stage, partial(_run_own, item, name), needs=(), is_users=True, spelling=name)
    else:
        for text in split_passes(item):
            yield from pipeline_for(options) if text == WHOLE_PIPELINE else [find_pass(text)]


def _run_own(function: OwnPass, name: str, kernel: Kernel, context: Context) -> None:
    editor, note = Editor(kernel, Queries), Note(f"this came from the pass {name}")
    try:
        result = function(Rewriter(editor))
        if inspect.isgenerator(result) or inspect.iscoroutine(result):
            result.close()
            message = "a pass cannot be a generator or async, since a call does not run its body"
            raise CompileError.at(None, message, "write a plain function, with no yield")
    except CompileError as error:
        raise CompileError(
            [replace(each, notes=tuple(dict.fromkeys([*each.notes, note]))) for each in error.diagnostics]
        ) from None
    except Exception as error:
        error.add_note(note.message)
        raise
    finally:
        editor.is_open = False


def options_of(run: Callable[..., object]) -> dict[str, Any]:
    """A pass's options are its keyword-only parameters, and have the types of their defaults."""
    parameters = signature_of(run).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def split_passes(text: str) -> list[str]:
    """At the commas that are not between brackets."""
    return [item.strip() for item in re.split(r",(?![^()]*\))", text) if item.strip()]


def read_options(item: str) -> tuple[str, dict[str, str]]:
    """Takes `name` or `name(option=value, …)`."""
    parts = re.fullmatch(r"([^()]+?)\s*(?:\(([^()]*)\))?", item)
    pairs = [each.partition("=") for each in split_passes(parts[2] or "")] if parts else []
    if not parts or not all(value for _, _, value in pairs):
        raise CompileError.at(None, f"cannot read the pass {item!r}", "write name, or name(option=value)")
    return parts[1], {option.strip().replace("-", "_"): value.strip() for option, _, value in pairs}


def typed_options(name: str, run: Callable[..., object], given: Mapping[str, str]) -> dict[str, Any]:
    defaults, typed = options_of(run), {}
    for option, text in given.items():
        if option not in defaults:
            listed = f"its options are: {', '.join(defaults)}" if defaults else "it has none"
            message = f"the pass {name} has no option {option!r}"
            raise CompileError.at(None, message, suggestion(option, defaults), listed)
        kind = type(defaults[option])
        readers: dict[type, Callable[[str], object]] = {bool: _BOOLS.__getitem__, int: int, float: float}
        try:
            typed[option] = readers.get(kind, str)(text)
        except (KeyError, ValueError):
            wanted = "true or false" if kind is bool else f"a number such as {defaults[option]}"
            raise CompileError.at(None, f"{option} of the pass {name} takes {wanted}, not {text!r}") from None
    return typed


def find_pass(text: str) -> Pass:
    """One of cubec's own passes, with the options that `text` gives it."""
    name, given = read_options(text)
    known = known_passes()
    if name not in known:
        hint = suggestion(name, [*known, WHOLE_PIPELINE])
        if ".py" in text.lower():
            hint = "on the command line, a pass of your own is FILE.py:FUNCTION"
        raise CompileError.at(None, f"unknown pass {text!r}", hint, "cubec opt --list names them")
    options = typed_options(name, known[name].run, given)
    for option, value in options.items():
        if choices := get_args(known[name].run.__annotations__[option]):  # Those of a Literal.
            expect(option, value, choices)
    return known[name]._replace(run=partial(known[name].run, **options), spelling=text)
