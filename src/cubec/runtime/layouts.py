"""What one variant's code asks of the arrays' layouts: its tensor maps, and its views of tensors."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

from cubec.artifact import Argument, KernelManifest, MapEntry, ViewEntry
from cubec.artifact.conditions import MOST_DERIVED_MAP_LENGTH
from cubec.runtime.arguments import ArgumentCheck, ArrayRules, TensorMapRules
from cubec.runtime.scalars import Refusal


class LayoutRule(NamedTuple):
    apply: Callable[..., Any]
    """Takes an array's address, shape and strides. It raises LaunchError, and remembers what passed."""
    fields: list[int]
    """Where those are among the launch's values."""

    def of(self, values: Sequence[Any]) -> Any:
        return self.apply(*[values[field] for field in self.fields])


def map_rules(kernel: KernelManifest, check: ArgumentCheck) -> list[LayoutRule]:
    """Each gives the bytes of a derived map."""
    return [_rule(_encoder, each, kernel, check) for each in kernel.get("derived_maps", ())]


def view_rules(kernel: KernelManifest, check: ArgumentCheck) -> list[LayoutRule]:
    """Each gives None."""
    return [_rule(_viewer, each, kernel, check) for each in kernel.get("views", ())]


def _rule(
    make: Callable[..., Callable[..., Any]], entry: Any, kernel: KernelManifest, check: ArgumentCheck
) -> LayoutRule:
    place = check.names.index(entry["argument"])
    function = make(entry, kernel["arguments"][place], check.rules[place])

    def apply(*values: int) -> Any:
        try:
            return function(*values)
        except Refusal as refusal:
            raise check.error(place, str(refusal)) from None

    return LayoutRule(lru_cache(maxsize=256)(apply), check.fields_at(place))


def _encoder(entry: MapEntry, argument: Argument, array: ArrayRules) -> Callable[..., bytes]:
    described = argument.copy()
    described["tile"], described["swizzle"] = entry["tile"], entry["swizzle"]
    described["mutable"] = entry["mutable"]
    rules, axes = TensorMapRules(described, array.device), entry["axes"]
    order = f"has a tensor map, with its axes in the order {tuple(axes)}, which"
    in_order = itemgetter(*axes, *(array.rank + axis for axis in axes))

    def encode(address: int, *layout: int) -> bytes:
        shape, layout = layout[: array.rank], layout if len(layout) > array.rank else (*layout, 1)
        try:
            if max(shape) > MOST_DERIVED_MAP_LENGTH:
                raise Refusal(
                    f"takes up to {MOST_DERIVED_MAP_LENGTH} items on each axis, not the shape {shape}"
                )
            return rules.encode(address, *in_order(layout))
        except Refusal as refusal:
            raise Refusal(
                f"{order if axes != sorted(axes) else 'has a tensor map, which'} {refusal}"
            ) from None

    return encode


def _viewer(entry: ViewEntry, argument: Argument, array: ArrayRules) -> Callable[..., None]:
    return partial(_check_view, entry["axis"], entry["alignment"], array)


def _check_view(along: int, alignment: int, array: ArrayRules, address: int, *layout: int) -> None:
    shape, strides = layout[: array.rank], [stride * array.item_bytes for stride in layout[array.rank :]]
    if 0 in shape:
        return
    viewed = f"is viewed along axis {along}, which needs"
    if address % alignment:
        raise Refusal(f"{viewed} an address aligned to {alignment} bytes, not {address:#x}; pass a copy")
    for axis, stride in enumerate(strides):
        if shape[axis] > 1 and axis == along and stride != array.item_bytes:
            raise Refusal(f"{viewed} to be contiguous, but has a stride of {stride} bytes; pass a copy")
        if shape[axis] > 1 and axis != along and stride % alignment:
            raise Refusal(
                f"{viewed} strides that are multiples of {alignment} bytes, but axis {axis} has {stride}; "
                "pass part of an array with longer rows"
            )
