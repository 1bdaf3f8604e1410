"""The passes, and their order for each target."""

from collections.abc import Callable
from typing import NamedTuple

from cubec.options import CompileOptions
from cubec.passes.checks.barriers import check_barriers
from cubec.passes.checks.support import check_support
from cubec.passes.checks.views import check_views
from cubec.passes.lowering.flatten_jumps import expose_plane_exits, remove_barrier_continues
from cubec.passes.lowering.guard_accesses import guard_accesses
from cubec.passes.lowering.legalize import legalize
from cubec.passes.lowering.matrices import lower_matrices
from cubec.passes.lowering.reports import lower_reports
from cubec.passes.lowering.slices import lower_slices
from cubec.passes.lowering.subgroups import expand_loops, fit_planes
from cubec.passes.lowering.subgroups.shuffles import settle_shuffles
from cubec.passes.lowering.tiles import lower_tiles
from cubec.passes.prerequisites import Prerequisite, checked, guarded, hoisted, inlined, without_matrices
from cubec.passes.transforms.comptime import resolve_comptime
from cubec.passes.transforms.count_loops import count_loops
from cubec.passes.transforms.cse import merge_common
from cubec.passes.transforms.dce import remove_dead_code
from cubec.passes.transforms.divisions import simplify_divisions
from cubec.passes.transforms.fast_math import apply_fast_math
from cubec.passes.transforms.fold import fold
from cubec.passes.transforms.forward_memory import forward_memory
from cubec.passes.transforms.forward_vars import forward_vars
from cubec.passes.transforms.hoist_arrays import hoist_arrays
from cubec.passes.transforms.hoist_checks import hoist_checks
from cubec.passes.transforms.if_convert import if_convert
from cubec.passes.transforms.inline import inline
from cubec.passes.transforms.interchange import interchange_loops
from cubec.passes.transforms.merge_accesses import merge_accesses
from cubec.passes.transforms.narrow import narrow
from cubec.passes.transforms.positions import simplify_positions
from cubec.passes.transforms.prove_bounds import prove_bounds
from cubec.passes.transforms.simplify_tiles import simplify_tiles
from cubec.passes.transforms.split_arrays import split_arrays
from cubec.passes.transforms.unroll import unroll, unroll_short
from cubec.passes.transforms.unroll_rows import unroll_rows
from cubec.passes.transforms.version_loops import version_loops
from cubec.target.registry import TARGETS


class Pass(NamedTuple):
    """The pass manager knows a pass only by what this declares."""

    name: str
    run: Callable[..., None]
    """Takes a kernel and a Context. Its keyword-only parameters are options for `cubec opt`."""
    level: int = 0
    """The lowest optimisation level that runs it."""
    needs: tuple[Prerequisite, ...] = (inlined,)
    """What is tested first, when the user has chosen the order."""
    validates: bool = False
    """Whether it helps to decide if a kernel compiles. `cubec check` stops after the last such pass."""
    only_reads: bool = False
    """Whether a kernel that it refuses can still go to the next pass, which may find more errors."""
    grows: bool = False
    """Whether it multiplies ops, so that the module's size must be checked again."""
    inlines: bool = False
    resolves_comptime: bool = False
    fixes_interface: bool = False
    """Whether the manifest describes the kernel as this pass leaves it."""
    for_tiles: bool = False
    """Whether it is left out if no kernel is tiled."""
    is_users: bool = False
    """What goes wrong in a user's own pass is not a bug in cubec."""
    spelling: str = ""
    """How the user asked for it."""


_CLEAN_UP = (
    Pass("fold", fold, 1, needs=()),
    Pass("cse", merge_common, 1, needs=()),
    Pass("dce", remove_dead_code, 1, needs=()),
)

CHECKS = (
    Pass("inline", inline, needs=(), validates=True, grows=True, inlines=True),
    Pass("resolve-comptime", resolve_comptime, needs=(), validates=True, resolves_comptime=True),
    Pass("check-support", check_support, validates=True, only_reads=True, fixes_interface=True),
    Pass("check-barriers", check_barriers, validates=True, only_reads=True),
    Pass("check-views", check_views, validates=True, only_reads=True),
    Pass("hoist-arrays", hoist_arrays, validates=True),
    Pass("unroll", unroll, needs=(inlined, hoisted), validates=True, grows=True),
)

MIDDLE = (
    Pass("simplify-tiles", simplify_tiles, needs=(inlined, checked), for_tiles=True),
    Pass(
        "lower-tiles", lower_tiles, needs=(inlined, checked), grows=True, fixes_interface=True, for_tiles=True
    ),
    Pass("unroll-short", unroll_short, 2, needs=(inlined, hoisted)),
    Pass("lower-matrices", lower_matrices, needs=(inlined, checked)),
    Pass("guard-accesses", guard_accesses),
    Pass("lower-reports", lower_reports),
    Pass("lower-slices", lower_slices, needs=(inlined, checked, guarded, without_matrices)),
    Pass("if-convert", if_convert, 2),
    Pass("forward-vars", forward_vars, 1),
    *_CLEAN_UP,
    Pass("split-arrays", split_arrays, 2),
    Pass("fast-math", apply_fast_math, 1),
    Pass("simplify-positions", simplify_positions, 2),
    Pass("count-loops", count_loops, 2),
    Pass("prove-bounds", prove_bounds, 2),
    Pass("simplify-divisions", simplify_divisions, 2),
    Pass("hoist-checks", hoist_checks, 2),
)
_LATE = (
    Pass("forward-memory", forward_memory, 2, needs=(inlined, checked, guarded)),
    Pass("narrow", narrow, 1),
)

# Expansions repeat positions and constants, and may fold away whole.
LEGALIZE = (Pass("legalize", legalize, needs=(inlined, checked)), *_CLEAN_UP)

CPU = (
    *CHECKS,
    *MIDDLE,
    *_LATE,
    Pass("unroll-rows", unroll_rows, 2),
    Pass("interchange-loops", interchange_loops, 2, needs=(inlined, checked)),
    *LEGALIZE,
    Pass("remove-barrier-continues", remove_barrier_continues, needs=(inlined, checked)),
)
CUDA = (
    *CHECKS,
    *MIDDLE,
    Pass("version-loops", version_loops, 2),
    *_LATE,
    *LEGALIZE,
    Pass("expose-plane-exits", expose_plane_exits, needs=(inlined, checked)),
)
PORTABLE = (*CHECKS, *MIDDLE, *_LATE, *LEGALIZE)
"""For a target that needs no pass of its own."""
METAL = PORTABLE
VULKAN = (
    *CHECKS,
    *MIDDLE,
    Pass("version-loops", version_loops, 2),
    *_LATE,
    Pass("merge-accesses", merge_accesses, 2, needs=(inlined, checked, guarded)),
    Pass("fit-planes", fit_planes, needs=(inlined, checked, guarded)),
    LEGALIZE[0],
    Pass("settle-shuffles", settle_shuffles),
    Pass("expand-loops", expand_loops),
    *_CLEAN_UP,
)

ORDERING = (
    ("inline", "resolve-comptime", "a comptime constant may be passed to a func"),
    ("resolve-comptime", "check-support", "an arm that is not taken needs no support"),
    ("check-support", "fold", "the outcome must not depend on the optimisation level"),
    ("check-barriers", "forward-vars", "nor must this one"),
    ("hoist-arrays", "unroll", "a shared array in an unrolled loop is still one array"),
    ("unroll", "lower-tiles", "each copy of a product gets a layout and stages of its own"),
    ("simplify-tiles", "lower-tiles", "a product that adds to its own sum can run ahead"),
    ("lower-tiles", "lower-matrices", "a product of tiles may become cooperative matrices"),
    ("lower-matrices", "guard-accesses", "a matrix's loads and stores follow the mode, as others do"),
    ("guard-accesses", "lower-slices", "validate mode reports the slice's own index and length"),
    ("lower-slices", "prove-bounds", "the analysis knows only whole containers"),
    ("if-convert", "forward-vars", "the vars of a converted `if` then hold known values"),
    (
        "prove-bounds",
        "simplify-divisions",
        "a remainder is known to be below its divisor, and a select is not",
    ),
    ("prove-bounds", "hoist-checks", "a test that is proved need not be moved"),
    ("hoist-checks", "version-loops", "a check that can leave its loop needs no second copy"),
    ("prove-bounds", "narrow", "a subscript that is in bounds needs only its low bits"),
    ("prove-bounds", "legalize", "positions have tighter ranges than their expansions"),
    ("prove-bounds", "interchange-loops", "the new loop's counter no longer shows that it is below the stop"),
    ("interchange-loops", "legalize", "it looks for positions, not for their expansions"),
    ("narrow", "merge-accesses", "it follows a subscript only through casts that keep its width"),
    ("prove-bounds", "fit-planes", "a mask hides the tests that a proof rests on"),
    ("fit-planes", "legalize", "a whole reduction is emulated with far fewer barriers than its shuffles"),
    ("legalize", "settle-shuffles", "expansions make shuffles"),
    ("legalize", "expand-loops", "expansions make loops"),
    ("fast-math", "legalize", "expansions must stay exact"),
    ("lower-reports", "legalize", "reports use positions and casts that may need expanding"),
)
"""Each pair must run in this order, for the reason given."""


def pipeline_for(options: CompileOptions) -> list[Pass]:
    return [step for step in options.target.pipeline if step.level <= options.opt_level]


def known_passes() -> dict[str, Pass]:
    return {step.name: step for target in reversed(TARGETS) for step in target.pipeline}
