"""The `scf` dialect, and calls."""

from collections.abc import Sequence

from xdsl.ir import Region

from cubec import types as t
from cubec.ir.core import TypingError, Value
from cubec.ir.mlir.upstream.lanes import Lanes, flatten
from cubec.ir.mlir.upstream.symbols import only_block
from cubec.ir.mlir.upstream.translation import Held, OpSite, reads, regroup, values_only


def _yield(site: OpSite, region: Region, arguments: Sequence[Value | Lanes] = ()) -> None:
    site.b.yield_(*flatten(values_only(site.run(region, arguments, "scf.yield"))))


def _results(site: OpSite) -> list[Lanes]:
    return regroup(site.b.results(), site.op.result_types)


@reads("scf.if")
def _if(site: OpSite) -> list[Lanes]:
    then, otherwise = site.op.regions
    with site.b.if_(site.scalar(0)):
        _yield(site, then)
    if otherwise.first_block or site.op.results:
        with site.b.else_():
            _yield(site, otherwise)
    return _results(site)


@reads("scf.index_switch")
def _switch(site: OpSite) -> list[Lanes]:
    b, (default, *cases) = site.b, site.op.regions
    with b.switch(site.scalar(0)):
        for label, case in zip(site.attributes.integers("cases"), cases, strict=True):
            with b.case(label):
                _yield(site, case)
        with b.default():
            _yield(site, default)
    return _results(site)


@reads("scf.for")
def _for(site: OpSite) -> list[Lanes]:
    b, bounds = site.b, [site.scalar(position) for position in range(3)]
    ty = bounds[0].ty
    if "unsignedCmp" in site.attributes:
        # In 64 bits, a narrower step with its top bit set is still positive.
        bounds = [b.convert(b.unsigned(bound), t.U64) for bound in bounds]
    with b.for_(*bounds, carry=flatten(site.vectors()[3:])) as (counter, *carried):
        _yield(site, site.op.regions[0], [b.convert(counter, ty), *regroup(carried, site.op.result_types)])
    return _results(site)


@reads("scf.while")
def _while(site: OpSite) -> list[Lanes]:
    b, (before, after) = site.b, site.op.regions
    with b.loop(carry=flatten(site.vectors())) as carried:
        arguments = regroup(carried, site.op.operand_types)
        goes_on, *passed = values_only(site.run(before, arguments, "scf.condition"))
        with b.if_(b.not_(goes_on.item())):
            b.break_(*flatten(passed))
        _yield(site, after, passed)
    return _results(site)


@reads("scf.parallel")
def _parallel(site: OpSite) -> list[Lanes]:
    """The mapping to a grid leaves those that are nested too deep, and one unit runs them in order."""
    b, body = site.b, only_block(site.op.regions[0])
    rank, types = len(body.args), site.op.result_types
    bounds, carried = site.indices(0, 3 * rank), flatten(site.vectors()[3 * rank :])
    counters: list[Value] = []

    def nest(axis: int, carried: Sequence[Value]) -> Sequence[Value]:
        if axis == rank:
            terms = site.reader.run(body, counters, "scf.reduce")
            assert body.last_op is not None
            steps = zip(body.last_op.regions, regroup(carried, types), terms, strict=True)
            sums = [site.run(region, [total, term], "scf.reduce.return")[0] for region, total, term in steps]
            return flatten(values_only(sums))
        with b.for_(*bounds[axis::rank], carry=carried) as (counter, *inner):
            counters.append(counter)
            b.yield_(*nest(axis + 1, inner))
        return b.results()

    return regroup(nest(0, carried), types)


@reads("scf.execute_region", "memref.alloca_scope")
def _scope(site: OpSite) -> list[Held]:
    return site.run(site.op.regions[0], [], "scf.yield", "memref.alloca_scope.return")


@reads("func.call")
def _call(site: OpSite) -> list[Held]:
    (body,) = site.reader.symbols.find(site.op, "callee").regions
    if body.first_block is None:
        raise TypingError(
            f"@{site.attributes.text('callee')} has no body", "define it, since cubec links nothing"
        )
    return site.reader.call(only_block(body), site.operands, site.place)


@reads("cf.assert")
def _assert(site: OpSite) -> None:
    site.b.assert_(site.scalar(0), site.attributes.text("msg"))
