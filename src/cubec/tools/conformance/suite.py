"""The list of cases, and the running of one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from cubec.diagnostics import CubecError
from cubec.tools.conformance.trial import Skip, Subject, Trial

_FAMILIES = (
    "arithmetic",
    "casts",
    "functions",
    "vectors",
    "control",
    "optimisers",
    "loops",
    "barriers",
    "memory",
    "slices",
    "bounds",
    "subscripts",
    "arguments",
    "atomics",
    "planes",
    "matrices",
    "tiles",
    "topology",
    "debug",
    "limits",
)

Body = TypeVar("Body", bound=Callable[..., None])


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Outcome:
    status: Status
    reasons: tuple[str, ...]
    """Why it failed or was skipped; for a pass, what was left unchecked."""
    digests: Mapping[str, str]
    """A hash of each output that has only one right set of bits, with all NaNs counted as one."""


@dataclass(frozen=True)
class Case:
    name: str
    body: Callable[..., None]
    arguments: tuple[Any, ...] = ()

    @property
    def family(self) -> str:
        return self.name.partition("/")[0]

    def run(self, subject: Subject) -> Outcome:
        trial = Trial(subject)
        try:
            # Overflow and NaNs are what the expected values are made of.
            with np.errstate(all="ignore"):
                self.body(trial, *self.arguments)
        except Skip as skip:
            if not trial.failures:
                return Outcome(Status.SKIPPED, (str(skip),), {})
        except CubecError as error:
            trial.failures.append(f"{type(error).__name__}: {error}")
        if trial.failures or not trial.checks:
            return Outcome(Status.FAILED, tuple(trial.failures) or ("nothing was checked",), trial.digests)
        return Outcome(Status.PASSED, tuple(trial.notes), trial.digests)


_declared: list[Case] = []


def case(variants: Iterable[Any] = ((),)) -> Callable[[Body], Body]:
    """Declares a case for each variant: an argument, or a tuple of them, that follows the trial."""

    def declare(body: Body) -> Body:
        for variant in variants:
            arguments = variant if isinstance(variant, tuple) else (variant,)
            parts = (body.__module__.rpartition(".")[2], body.__name__, *map(str, arguments))
            _declared.append(Case("/".join(parts), body, arguments))
        return body

    return declare


@cache
def all_cases() -> tuple[Case, ...]:
    for family in _FAMILIES:
        import_module(f"cubec.tools.conformance.cases.{family}")
    return tuple(sorted(_declared, key=lambda declared: _FAMILIES.index(declared.family)))
