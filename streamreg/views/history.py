"""What is remembered of a stream of any length, in bounded memory."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
Summary = Mapping[str, Any]

_POINTS, _MOST_POINTS = 160, 200
_SAMPLES = 4000


def spaced(items: Sequence[T], place: Callable[[T], float], steps: int) -> list[T]:
    """The last item, and the first in each of about `steps` equal steps, or half as many.

    A step is a power of two, so the same items stay however often a growing series is thinned.
    """
    if len(items) < 3 or (span := place(items[-1]) - place(items[0])) <= 0:
        return list(items)
    step = 2.0 ** math.ceil(math.log2(span / steps))
    firsts = [next(group) for _, group in groupby(items[:-1], lambda item: place(item) // step)]
    return [*firsts, items[-1]]


class Thinned(Generic[T]):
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
            self.items = spaced(self.items, self._place, _POINTS)


class Sample(NamedTuple):
    """A scored prediction of the first target. The names are those of `Glimpse`."""

    sample: float
    outcome: float
    input_1: float | None
    input_2: float | None
    mean: float | None
    lower: float | None
    upper: float | None
    probability: float | None
    key_hash: int | None


def column(samples: Sequence[Sample], name: str) -> np.ndarray:
    """With NaN for what is absent."""
    return np.array([getattr(sample, name) for sample in samples], float)


class History:
    """One task's reports of `Task.progress()`. A summary keeps the `time` that it is given."""

    def __init__(self) -> None:
        self.summaries = Thinned[Summary](lambda summary: summary["learned"])
        self.samples = deque[Sample](maxlen=_SAMPLES)
        self.reliability: list[list[float]] = []

    def add(self, progress: Summary) -> None:
        summary = dict(progress)
        columns = summary.pop("samples", {})
        del summary["fields"]
        self.reliability = summary.pop("reliability", self.reliability)
        self.summaries.add(summary)
        absent = [None] * len(columns.get("sample", ()))
        self.samples.extend(map(Sample, *(columns.get(name, absent) for name in Sample._fields)))
