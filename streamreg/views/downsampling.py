"""A series of any length as a few points."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Generic, TypeVar

T = TypeVar("T")

_POINTS, _MOST_POINTS = 160, 200


def downsample(items: Sequence[T], place: Callable[[T], float], steps: int) -> list[T]:
    """The last item, and the first in each of about `steps` equal steps, or half as many.

    A step is a power of two, so the same items stay however often a growing series is thinned.
    """
    if len(items) < 3 or (span := place(items[-1]) - place(items[0])) <= 0:
        return list(items)
    step = 2.0 ** math.ceil(math.log2(span / steps))
    firsts = [next(group) for _, group in groupby(items[:-1], lambda item: place(item) // step)]
    return [*firsts, items[-1]]


class DownsampledSeries(Generic[T]):
    """Items whose place rises, ever further apart. A place that falls begins a new series."""

    def __init__(self, place: Callable[[T], float]) -> None:
        self.items: list[T] = []
        self._place = place

    def add(self, item: T) -> None:
        if self.items and self._place(item) < self._place(self.items[-1]):
            self.items.clear()
        elif self.items and self._place(item) == self._place(self.items[-1]):
            self.items.pop()
        self.items.append(item)
        if len(self.items) > _MOST_POINTS:
            self.items = downsample(self.items, self._place, _POINTS)
