"""The scan of contiguous rows. They are tiled as one long array, and the scan starts afresh at each row.

It is a decoupled look-back over a tree. Each tile publishes its total, as a *post*. The tile that ends a
group, of one tile for each lane of a plane, posts the group's total too, and so on up. What comes before a
tile is then less than a group of each level, which one plane fetches at once. So no wait runs through a chain
of tiles, and the order of the operations depends on the shape and the size of a plane alone.

A total covers only the last row in its range. So an element at `column` of its row takes a total only if that
ends less than `column` elements before it.
"""

from typing import Any, Literal, NamedTuple

from cubec.kernels.blocks.elementwise import plan_zeros, vector_of
from cubec.kernels.framework.nesting import Divisor, buffer, divide, divisor, indices, launch_nested
from cubec.kernels.framework.planning import Plan, ceil_div
from cubec.kernels.framework.views import ArrayView
from cubec.kernels.operations.scan.combining import ScanOp
from cubec.lang import (
    Vec,
    absolute_pos_x,
    atomic_add,
    atomic_load,
    atomic_store,
    bitcast,
    cube_pos_x,
    index,
    plane_any,
    plane_broadcast,
    plane_pos,
    plane_shuffle_up,
    plane_shuffle_xor,
    select,
    shared,
    sync_cube,
    u32,
    u64,
    unit_pos_plane,
    unit_pos_x,
    unroll,
)
from cubec.lang.kernels import func
from cubec.lang.parameters.survey import Typed
from cubec.runtime.addresses import KNOWN_ALIGNMENT

_FIRST_POST = 16
"""The words before it keep the count of started tiles in a cache line of its own."""
_POSTED = 1 << 32
_POST_WORDS = 4
"""Posts that share a sector of the cache would hold each other up."""


class ScanTiling(NamedTuple):
    units: int
    plane: int
    repeats: int
    lanes: int
    levels: int
    ragged: bool
    """Whether the array ends inside a vector."""
    part: Literal["all", "totals", "results"]
    """Without forward progress, one launch posts the tiles' totals, and a later one reads the tree."""
    stashes: bool = False
    """Whether the elements wait in shared memory, which frees registers and so raises the occupancy."""

    @property
    def size(self) -> int:
        return self.units * self.repeats * self.lanes

    @property
    def doublings(self) -> list[int]:
        return [1 << step for step in range(self.plane.bit_length() - 1)]

    def level_start(self, count: Any, level: int) -> Any:
        return sum(count // self.plane**below for below in range(level))


def _column(place: Any, row: Divisor | None) -> Any:
    return None if row is None else divide(place, row)[1]


def _reaches(column: Any, distance: Any) -> Any:
    return True if column is None else distance < column


def _plane_total(op: ScanOp, value: Any, tiles: ScanTiling) -> Any:
    for distance in tiles.doublings:
        value = op.combine(value, plane_shuffle_xor(value, distance))
    return value


def _publish(posts: Any, number: Any, value: Any, tiles: ScanTiling) -> None:
    """Each word holds a flag beside its half of the value, so no fence is needed."""
    if tiles.part != "all":
        posts.view(value.type)[number] = value
        return
    halves = bitcast(value, Vec[u32, value.type.size // 4])
    for place, half in enumerate(halves):
        atomic_store(posts[_FIRST_POST + number * _POST_WORDS + place], u64(half) | _POSTED)


@func
def _fetch(posts: Any, number: Any, wanted: Any, op: ScanOp, tiles: ScanTiling) -> tuple[Any, Any]:
    """A post, and whether it is still to come."""
    value, missing = op.identity(), False
    if tiles.part != "all":
        value = posts.view(op.total)[number] if wanted else value
    elif wanted:
        count = value.type.size // 4
        words = [atomic_load(posts[_FIRST_POST + number * _POST_WORDS + place]) for place in range(count)]
        value = bitcast(vector_of([u32(word) for word in words]), value.type)
        missing = min(words) < _POSTED
    return value, missing


@func
def _look_back(posts: Any, count: Any, tile: Any, own: Any, row: Any, op: ScanOp, tiles: ScanTiling) -> Any:
    """The total of what comes before the tile, whose own is given. One plane calls it."""
    lane, column = unit_pos_plane(), _column(tile * tiles.size, row)
    if tiles.part != "results" and lane == 0:
        _publish(posts, tile, own, tiles)
    spans = [tiles.plane**level for level in range(tiles.levels)]
    numbers = [index(tiles.level_start(count, at) + tile // span - 1 - lane) for at, span in enumerate(spans)]
    wanted = [
        (lane < tile // span % tiles.plane) & _reaches(column, (tile % span + lane * span) * tiles.size)
        for span in spans
    ]
    fetched = [_fetch(posts, *pair, op, tiles) for pair in zip(numbers, wanted, strict=True)]
    gathered = op.identity()
    for level in unroll(range(tiles.levels if tiles.part != "totals" else 0)):
        value, missing = fetched[level]
        if tiles.part == "all":
            while plane_any(missing):
                value, missing = _fetch(posts, numbers[level], wanted[level], op, tiles)
        gathered, group = op.combine(gathered, value), spans[level] * tiles.plane
        if tiles.part == "all" and level + 1 < tiles.levels and (tile + 1) % group == 0:
            joins = _reaches(_column((tile + 1) * tiles.size, row), tiles.size)
            total = op.combine(op.only_if(joins, _plane_total(op, gathered, tiles)), own)
            if lane == 0:
                _publish(posts, tiles.level_start(count, level + 1) + tile // group, total, tiles)
    return _plane_total(op, gathered, tiles)


@func
def _next_tile(posts: Any, tiles: ScanTiling) -> Any:
    """A cube may wait only for one that has started, so tiles are numbered as they start."""
    if tiles.part != "all":
        return cube_pos_x()
    ticket = shared(index, 1)
    if unit_pos_x() == 0:
        ticket[0] = index(atomic_add(posts[0], 1))
    sync_cube()
    return ticket[0]


@func
def _completed(x: Any, place: Any, loaded: Any, tiles: ScanTiling) -> Any:
    if tiles.ragged and place == len(x) // tiles.lanes * tiles.lanes:
        loaded = vector_of([x.padded[place + lane] for lane in range(tiles.lanes)])
    return loaded


@func
def _store(out: Any, place: Any, values: Any, tiles: ScanTiling) -> None:
    out.view(values.type).padded[place // tiles.lanes] = values
    if tiles.ragged and place == len(out) // tiles.lanes * tiles.lanes:
        for lane, value in enumerate(values):
            out.padded[place + lane] = value


def _running(op: ScanOp, before: Any, values: Any, place: Any, row: Divisor | None) -> list[Any]:
    """The inclusive or exclusive results for a vector, and then its total. A row is at least as long."""
    column = _column(place, row)
    restart = None if row is None else select(column == 0, 0, index(row.length - column))
    results = []
    for lane, value in enumerate(map(op.widen, values)):
        if before is not None:
            before = before if restart is None else op.only_if(restart != lane, before)
        after = value if before is None else op.combine(before, value)
        results.append(before if op.exclusive else after)
        before = after
    return [*results, before]


def _scan_plane(
    op: ScanOp, loads: list[Any], places: list[Any], row: Divisor | None, tiles: ScanTiling
) -> list[Any]:
    """The total before each vector, from the start of the plane's share; and then that of the whole share."""
    lane, lanes, befores, carried = unit_pos_plane(), len(loads[0]), [], op.identity()
    for values, place in zip(loads, places, strict=True):
        total, end = _running(op, None, values, place, row)[-1], _column(place + lanes, row)
        for distance in tiles.doublings:
            joins = (lane >= distance) & _reaches(end, distance * lanes)
            total = select(joins, op.combine(plane_shuffle_up(total, distance), total), total)
        total = op.combine(op.only_if(_reaches(end, (lane + 1) * lanes), carried), total)
        befores.append(select(lane == 0, carried, plane_shuffle_up(total, 1)))
        carried = plane_broadcast(total, tiles.plane - 1)
    return [*befores, carried]


def _total_before(op: ScanOp, totals: Any, plane: Any, column: Any, share: int, tiles: ScanTiling) -> Any:
    """Of the planes before this one."""
    lane = unit_pos_plane()
    matters = (lane < plane) & _reaches(column, index(plane - 1 - lane) * share)
    return _plane_total(op, op.only_if(matters, totals[lane % len(totals)]), tiles)


@func
def scan_tiles(
    x: Any, out: Any, posts: Any, count: Any, row: Divisor | None, op: ScanOp, tiles: ScanTiling
) -> None:
    planes, share, plane = tiles.units // tiles.plane, tiles.plane * tiles.repeats * tiles.lanes, plane_pos()
    totals, before_tile = shared(op.total, planes), shared(op.total, 1)
    tile = _next_tile(posts, tiles)
    start = tile * tiles.size + plane * share
    offsets = [(unit_pos_plane() + repeat * tiles.plane) * tiles.lanes for repeat in range(tiles.repeats)]
    places, vectors = [start + offset for offset in offsets], x.view(Vec[x.item, tiles.lanes])
    loads = [vectors.padded[each // tiles.lanes] for each in places]
    loads = [_completed(x, *pair, tiles) for pair in zip(places, loads, strict=True)]
    if tiles.stashes:
        stashed = shared(vectors.item, tiles.units * tiles.repeats)
        for number, loaded in enumerate(loads):
            stashed[number * tiles.units + unit_pos_x()] = loaded
    *befores, total = _scan_plane(op, loads, places, row, tiles)
    if unit_pos_plane() == 0:
        totals[plane] = total
    sync_cube()
    if plane == 0:
        own = _total_before(op, totals, planes, _column((tile + 1) * tiles.size, row), share, tiles)
        earlier = _look_back(posts, count, tile, own, row, op, tiles) if posts is not None else op.identity()
        if unit_pos_plane() == 0:
            before_tile[0] = earlier
    if tiles.part == "totals":
        return
    column = _column(start, row)
    before_plane = _total_before(op, totals, plane, column, share, tiles)
    sync_cube()
    before_plane = op.combine(op.only_if(_reaches(column, plane * share), before_tile[0]), before_plane)
    if tiles.stashes:
        loads = [stashed[first + unit_pos_x()] for first in range(0, len(stashed), tiles.units)]
    for offset, place, values, before in zip(offsets, places, loads, befores, strict=True):
        carried = op.only_if(_reaches(_column(place, row), offset), before_plane)
        results = _running(op, op.combine(carried, before), values, place, row)[:-1]
        _store(out, place, out.item(vector_of([op.result(each) for each in results])), tiles)


@func
def total_groups(
    posts: Any, below: Any, above: Any, count: Any, span: Any, row: Any, op: ScanOp, tiles: ScanTiling
) -> None:
    """Fills a level of the tree from the one below, whose posts each cover `span` elements."""
    group, posts = absolute_pos_x(), posts.view(op.total)
    if group < count:
        column, total = _column((group + 1) * tiles.plane * span, row), op.identity()
        for member in range(index(tiles.plane)):
            matters = _reaches(column, index(tiles.plane - 1 - member) * span)
            total = op.combine(total, op.only_if(matters, posts[below + group * tiles.plane + member]))
        posts[above + group] = total


def _shape(plan: Plan) -> tuple[int, int]:
    """A cube's units, and the vectors of each. One plane combines the totals of all the planes."""
    return (1024, 4) if plan.is_cpu else (min(256, plan.plane**2), 8)


def plan_rows(plan: Plan, x: ArrayView, out: ArrayView, length: int, op: ScanOp) -> None:
    """Both views are flat, and hold rows of that length, which is at least a vector's."""
    lanes = min(KNOWN_ALIGNMENT // out.dtype.itemsize, 8)
    if plan.is_cpu or any(view.alignment < lanes * view.dtype.itemsize for view in (x, out)):
        lanes = 1
    units, repeats = _shape(plan)
    count = ceil_div(x.size, units * repeats * lanes)
    levels = next(levels for levels in (2, 4, 7, 11, 16, 32) if count <= plan.plane**levels)
    tiles = ScanTiling(units, plan.plane, repeats, lanes, levels, x.size % lanes != 0, "all")
    row = None if length == x.size else divisor(length)

    def launch(posts: Typed | None, tiles: ScanTiling) -> None:
        args = buffer(x), buffer(out, writable=True), posts, *indices(count), row, op, tiles
        launch_nested(plan, scan_tiles, count, args, units=units)

    if count == 1:
        return launch(None, tiles._replace(part="results"))
    if plan.properties.features.forward_progress and plan.properties.supports_type("atomic<u64>"):
        words = plan.temporary([_FIRST_POST + tiles.level_start(count, levels) * _POST_WORDS], "u8")
        plan_zeros(plan, words)
        return launch(buffer(words, writable=True, atomic=True), tiles._replace(stashes=not plan.is_cpu))
    posts = buffer(op.totals(plan, tiles.level_start(count, levels)), writable=True)
    launch(posts, tiles._replace(part="totals"))
    for level in range(1, levels):
        groups, span = count // tiles.plane**level, tiles.size * tiles.plane ** (level - 1)
        numbers = indices(tiles.level_start(count, level - 1), tiles.level_start(count, level), groups, span)
        args = posts, *numbers, row, op, tiles
        launch_nested(plan, total_groups, ceil_div(groups, 64), args, units=64)
    return launch(posts, tiles._replace(part="results"))
