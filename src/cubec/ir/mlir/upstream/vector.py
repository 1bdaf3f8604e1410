"""The ops of the `vector` dialect that touch no memory. Most only rearrange the lanes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from cubec import types as t
from cubec.ir.core import Value
from cubec.ir.mlir.upstream.arith import Rule, combining, plain, register
from cubec.ir.mlir.upstream.attributes import Malformed, axes_of
from cubec.ir.mlir.upstream.lanes import Lanes, as_lanes, flatten, lanes
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, constant, index, known
from cubec.ir.mlir.upstream.symbols import only_block
from cubec.ir.mlir.upstream.translation import Held, OpSite, reads, values_only

_MASKABLE = (
    "transfer_read",
    "transfer_write",
    "reduction",
    "multi_reduction",
    "contract",
    "outerproduct",
    "gather",
)

register("vector", 3, True, {"fma": plain("fma")})


def choose(b: ScalarBuilder, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y) if known(condition) is None else x if known(condition) else y


def mask_of(site: OpSite, shape: Sequence[int]) -> Lanes:
    """That of the `vector.mask` around the op, or else all true."""
    if site.reader.mask is None:
        return np.broadcast_to(as_lanes(constant(1, t.BOOL)), shape)
    return site.reader.mask.reshape(shape)


@reads("vector.mask")
def _mask(site: OpSite) -> list[Held]:
    (mask, *passed), reader = site.vectors(), site.reader
    body = only_block(site.op.regions[0])
    for op in list(body.ops)[:-1]:
        with reader.at(op) as inner:
            if inner.name.removeprefix("vector.") not in _MASKABLE:
                raise Malformed("it cannot be masked")
    reader.mask = mask
    results = reader.run(body, [], "vector.yield")
    reader.mask = None
    if not passed:
        return results
    triples = zip(mask.flat, values_only(results)[0].flat, passed[0].flat, strict=True)
    return [lanes((choose(site.b, *triple) for triple in triples), site.shape)]


@reads("vector.broadcast", "vector.splat")
def _broadcast(site: OpSite) -> Lanes:
    return np.broadcast_to(site.vector(0), site.shape)


@reads("vector.shape_cast", "vector.from_elements")
def _reshape(site: OpSite) -> Lanes:
    return lanes(flatten(site.vectors()), site.shape)


@reads("vector.to_elements")
def _elements(site: OpSite) -> list[Value]:
    return flatten(site.vectors())


@reads("vector.transpose")
def _transpose(site: OpSite) -> Lanes:
    return site.vector(0).transpose(site.attributes.integers("permutation"))


@reads("vector.step")
def _step(site: OpSite) -> Lanes:
    return lanes(map(index, range(site.shape[0])))


@reads("vector.shuffle")
def _shuffle(site: OpSite) -> Lanes:
    """The position -1 is poison, for which any row will do."""
    both = np.concatenate([np.atleast_1d(vector) for vector in site.vectors()])
    mask = site.attributes.integers("mask")
    if (len(mask), *both.shape[1:]) != site.shape:
        raise Malformed("its mask does not give the shape that is declared")
    return both[mask]


@reads("vector.interleave")
def _interleave(site: OpSite) -> Lanes:
    x, y = site.vectors()
    return lanes(chain(*zip(x.flat, y.flat, strict=True)), site.shape)


@reads("vector.deinterleave")
def _deinterleave(site: OpSite) -> list[Lanes]:
    return [site.vector(0)[..., first::2] for first in (0, 1)]


def _candidates(site: OpSite, start: int, shape: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Value]]:
    """Each place that a position may name, and whether it does."""
    (position,) = site.mixed(start, "static_position")
    fixed = [known(each) for each in position]
    for place in np.ndindex(*shape[: len(position)]):
        if all(number in (None, k) for number, k in zip(fixed, place, strict=True)):
            tests = [
                site.b.eq(each, k) for each, k in zip(position, place, strict=True) if known(each) is None
            ]
            yield place, site.b.all_of(tests)


@reads("vector.extract")
def _extract(site: OpSite) -> Lanes:
    source = site.vector(0)
    result = list(source.flat[: np.prod(site.shape, dtype=int)])  # A position outside gives poison.
    for place, is_it in _candidates(site, 1, source.shape):
        pairs = zip(as_lanes(source[place]).flat, result, strict=True)
        result = [choose(site.b, is_it, new, old) for new, old in pairs]
    return lanes(result, site.shape)


@reads("vector.insert")
def _insert(site: OpSite) -> Lanes:
    part, result = site.vector(0), site.vector(1).copy()
    for place, is_it in _candidates(site, 2, result.shape):
        for inner in np.ndindex(*part.shape):
            result[place + inner] = choose(site.b, is_it, part.item(inner), result.item(place + inner))
    return result


@reads("vector.extract_strided_slice")
def _extract_slice(site: OpSite) -> Lanes:
    ranges = zip(site.attributes.integers("offsets"), site.attributes.integers("sizes"), strict=True)
    return site.vector(0)[tuple(slice(start, start + size) for start, size in ranges)]


@reads("vector.insert_strided_slice")
def _insert_slice(site: OpSite) -> Lanes:
    part, result = site.vector(0), site.vector(1).copy()
    sizes = (1,) * (result.ndim - part.ndim) + part.shape
    ranges = zip(site.attributes.integers("offsets"), sizes, strict=True)
    result[tuple(slice(start, start + size) for start, size in ranges)] = part
    return result


@reads("vector.create_mask", "vector.constant_mask")
def _create_mask(site: OpSite) -> Lanes:
    b, shape = site.b, site.shape or (1,)
    sizes = site.indices(0) or [*map(index, site.attributes.integers("mask_dim_sizes"))]
    inside = [
        [
            b.gt(size, k) if (fixed := known(size)) is None else constant(fixed > k, t.BOOL)
            for k in range(extent)
        ]
        for size, extent in zip(sizes, shape, strict=True)
    ]
    tests = (b.all_of(axis[k] for axis, k in zip(inside, place, strict=True)) for place in np.ndindex(*shape))
    return lanes(tests, site.shape)


@reads("vector.bitcast")
def _bitcast(site: OpSite) -> Lanes:
    """Lane 0 holds the lowest bits."""
    b, source, new = site.b, flatten(site.vectors()), site.element
    old_bits, new_bits = (1 if ty is t.BOOL else t.element_of(ty).bits for ty in (source[0].ty, new))
    wide = t.UNSIGNED[max(old_bits, new_bits, 8)]
    words = [x if x.ty is t.BOOL else b.bitcast(x, type=t.UNSIGNED[old_bits]) for x in source]
    words = [b.convert(word, wide) for word in words]
    if new_bits <= old_bits:
        words = [b.shr(word, shift) for word in words for shift in range(0, old_bits, new_bits)]
    else:
        groups, words = lanes(words, (-1, new_bits // old_bits)), []
        for group in groups:
            words.append(group[0])
            for position in range(1, len(group)):
                words[-1] = b.or_(words[-1], b.shl(group[position], position * old_bits))
    if new is t.BOOL:
        return lanes((b.signless(word, new) for word in words), site.shape)
    return lanes((b.bitcast(b.convert(word, t.UNSIGNED[new_bits]), type=new) for word in words), site.shape)


def _fold(b: ScalarBuilder, rule: Rule, total: Value, terms: Iterable[Value], mask: Iterable[Value]) -> Value:
    """In order, since MLIR regroups a sum of floats only under `reassoc`."""
    for term, counts in zip(terms, mask, strict=True):
        total = choose(b, counts, rule(b, total, term), total)
    return total


def _identity(kind: str, element: t.Element) -> Value:
    top = 1 << (0 if element is t.BOOL else element.bits - 1)
    if element.is_float:
        numbers = {"add": -0.0, "mul": 1.0, "minimumf": np.inf, "maximumf": -np.inf}
        return constant(numbers.get(kind, np.nan), element)
    return constant({"mul": 1, "and": -1, "minui": -1, "minsi": top - 1, "maxsi": top}.get(kind, 0), element)


@reads("vector.reduction")
def _reduction(site: OpSite) -> Value:
    (vector, *start), kind = site.vectors(), site.attributes.word("kind")
    total = start[0].item() if start else _identity(kind, site.element)
    return _fold(site.b, combining(kind, site.element), total, vector.flat, mask_of(site, vector.shape).flat)


@reads("vector.multi_reduction")
def _multi_reduction(site: OpSite) -> Lanes:
    (source, start), axes = site.vectors(), sorted(site.attributes.integers("reduction_dims"))
    rule = combining(site.attributes.word("kind"), site.element)
    rows, masks = (
        np.moveaxis(each, axes, range(-len(axes), 0)).reshape(start.size, -1)
        for each in (source, mask_of(site, source.shape))
    )
    return lanes(
        (_fold(site.b, rule, *each) for each in zip(start.flat, rows, masks, strict=True)), site.shape
    )


@reads("vector.scan")
def _scan(site: OpSite) -> list[Lanes]:
    """As in MLIR's own lowering, an inclusive scan does not read its initial value."""
    (source, start), axis = site.vectors(), site.attributes.integer("reduction_dim")
    rule, inclusive = (
        combining(site.attributes.word("kind"), site.element),
        site.attributes.integer("inclusive"),
    )
    rows = np.moveaxis(source, axis, -1).copy()
    for place in np.ndindex(*start.shape):
        row = rows[place]
        terms = [*row] if inclusive else [start[place], *row[:-1]]
        for k, term in enumerate(terms):
            row[k] = rule(site.b, row[k - 1], term) if k else term
    return [np.moveaxis(rows, -1, axis), rows[..., -1]]


@reads("vector.outerproduct")
def _outer_product(site: OpSite) -> Lanes:
    b, (x, y, *start), kind = site.b, site.vectors(), site.attributes.word("kind", "add")
    multiply, combine = combining("mul", site.element), combining(kind, site.element)
    if x.shape + y.shape != site.shape:
        raise Malformed("its operands do not give the shape that is declared")
    pairs = [(left, right) for left in x.flat for right in y.flat]
    if not start:
        return lanes((multiply(b, *pair) for pair in pairs), site.shape)
    fuses, result = kind == "add" and site.element.is_float, []
    for pair, old, counts in zip(pairs, start[0].flat, mask_of(site, site.shape).flat, strict=True):
        result.append(
            choose(b, counts, b.fma(*pair, old) if fuses else combine(b, multiply(b, *pair), old), old)
        )
    return lanes(result, site.shape)


@reads("vector.contract")
def _contract(site: OpSite) -> Lanes:
    b, element, (x, y, start) = site.b, site.element, site.vectors()
    maps = [[k or 0 for k in axes_of(each, "a map")] for each in site.attributes.array("indexing_maps")]
    extents = dict(zip(maps[0] + maps[1], x.shape + y.shape, strict=True))
    if sorted(extents) != list(range(len(extents))):
        raise Malformed("its operands do not have every dimension")
    space = [extents[axis] for axis in range(len(extents))]
    multiply, combine = combining("mul", element), combining(site.attributes.word("kind", "add"), element)
    if x.flat[0].ty is not element or y.flat[0].ty is not element:
        x, y = (lanes((b.convert(b.signed(v), element) for v in each.flat), each.shape) for each in (x, y))
    result, mask = start.copy(), mask_of(site, space)
    for point in np.ndindex(*space):
        left, right, place = (tuple(point[axis] for axis in axes) for axes in maps)
        result[place] = _fold(b, combine, result[place], [multiply(b, x[left], y[right])], [mask.item(point)])
    return result
