"""Sets of entry ids, as sorted lists of ranges (after, upto] that do not overlap."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import TypeAlias

Ranges: TypeAlias = list[tuple[int, int]]


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Any ranges, in the form that the other functions take."""
    merged: Ranges = []
    for after, upto in sorted(ranges):
        if merged and after <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], upto))
        elif after < upto:
            merged.append((after, upto))
    return merged


def without(ranges: Ranges, holes: Ranges) -> Ranges:
    left: Ranges = []
    for after, upto in ranges:
        index = bisect_left(holes, after, key=lambda hole: hole[1])
        while index < len(holes) and holes[index][0] < upto:
            left.append((after, holes[index][0]))
            after = max(after, holes[index][1])
            index += 1
        left.append((after, upto))
    return union(left)


def common(ranges: Ranges, others: Ranges) -> Ranges:
    return without(ranges, without(ranges, others))


def contains(ranges: Ranges, id: int) -> bool:
    index = bisect_left(ranges, id, key=lambda found: found[1])
    return index < len(ranges) and ranges[index][0] < id
