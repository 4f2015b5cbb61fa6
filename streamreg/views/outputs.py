"""What is remembered of a run of any length, in bounded memory: weights, alerts and so on."""

import heapq
import math
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from streamreg.data.column import name_of
from streamreg.formats.encode import json_line
from streamreg.settings import Settings

T = TypeVar("T")
Summary = Mapping[str, Any]

_POINTS, _MOST_POINTS = 160, 200
NO_KEY = ""  # the name of the only model, when there is no --key
_MOST_BYTES = 48 << 20
_OVERHEAD_BYTES = 300  # of Python's objects, for each message
_UNPLOTTED = ("covariance", "feature_means")
FAIR_SAMPLES = 10  # with fewer, a key's error is mostly the price of starting
_MOST_KEYS = 50_000
_MOST_REASONS, _ALERTS = 500, 100
_EXAMPLE_LENGTH = 240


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


class WeightsHeader(msgspec.Struct):
    """What can be read of a weights message without building its weights."""

    version: int
    key: Any = None
    mae: float | None = None
    log_loss: float | None = None

    @property
    def name(self) -> str:
        return key_name(self.key)


weights_header = msgspec.json.Decoder(WeightsHeader).decode
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def key_name(key: object) -> str:
    """One spelling for 7, 7.0 and "7", which are one key."""
    return name_of(key) or NO_KEY


class WeightsHistory:
    """Weights messages by key. When they outgrow the budget, the least recently used key goes."""

    def __init__(self) -> None:
        self._by_key = OrderedDict[str, DownsampledSeries[tuple[int, bytes]]]()
        self._bytes = 0

    def add(self, line: bytes) -> None:
        header = weights_header(line)
        kept = {name: value for name, value in _fields(line).items() if name not in _UNPLOTTED}
        series = self._by_key.setdefault(header.name, DownsampledSeries(lambda item: item[0]))
        self._by_key.move_to_end(header.name)
        self._bytes -= _size(series)
        series.add((header.version, json_line(kept)))
        self._bytes += _size(series)
        while self._bytes > _MOST_BYTES and len(self._by_key) > 1:
            self._bytes -= _size(self._by_key.popitem(last=False)[1])

    def of(self, key: str) -> list[dict[str, Any]]:
        if key not in self._by_key:
            return []
        self._by_key.move_to_end(key)
        return [msgspec.json.decode(line) for _, line in self._by_key[key].items]


def _size(series: DownsampledSeries[tuple[int, bytes]]) -> int:
    return sum(len(line) + _OVERHEAD_BYTES for _, line in series.items)


class KeyScore(NamedTuple):
    key: str
    samples: int
    loss: float  # the mean over its samples


class KeyScores:
    """Each key's latest score. Past 50,000 keys, it forgets those that are far from the top."""

    def __init__(self) -> None:
        self._scores: dict[str, KeyScore] = {}

    def add(self, score: KeyScore) -> None:
        self._scores[score.key] = score
        if len(self._scores) > _MOST_KEYS:
            kept = self.worst(_MOST_KEYS // 4) + self.busiest(_MOST_KEYS // 4)
            self._scores = {score.key: score for score in kept}

    def names(self) -> list[str]:
        return list(self._scores)

    def worst(self, count: int) -> list[KeyScore]:
        scores = self._scores.values()
        return heapq.nlargest(count, scores, lambda s: (s.samples >= FAIR_SAMPLES, s.loss))

    def busiest(self, count: int) -> list[KeyScore]:
        return heapq.nlargest(count, self._scores.values(), lambda score: score.samples)


class Alert(msgspec.Struct):
    kind: str
    state: str
    message: str
    field: str = ""
    since: str = ""
    time: str = ""
    offset: int | None = None
    row: int | None = None
    revision: int = 0


class AlertHistory:
    def __init__(self) -> None:
        self.latest = deque[Alert](maxlen=_ALERTS)

    def add(self, line: bytes) -> None:
        self.latest.append(msgspec.json.decode(line, type=Alert))


class _Rejected(msgspec.Struct):
    reason: str
    record: str
    row: int | None = None
    line: int | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None

    @property
    def place(self) -> str:
        if self.topic is not None:
            return f"{self.topic}, partition {self.partition}, offset {self.offset}"
        return f"row {self.row}" if self.line is None else f"line {self.line}"


@dataclass(frozen=True)
class RejectionCount:
    text: str
    count: int
    example: str  # the start of the latest record, or where to find it


class RejectionCounts:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._latest: dict[str, _Rejected] = {}
        self._decode = msgspec.json.Decoder(_Rejected).decode

    def add(self, line: bytes) -> None:
        rejected = self._decode(line)
        reason = re.split(": ['\"]", rejected.reason)[0]  # without the value that it shows
        if reason not in self._counts and len(self._counts) >= _MOST_REASONS:
            reason = "other reasons"
        self._counts[reason] = self._counts.get(reason, 0) + 1
        rejected.record, rejected.reason = rejected.record[:_EXAMPLE_LENGTH], reason
        self._latest[reason] = rejected

    def commonest(self, settings: Settings | None) -> list[RejectionCount]:
        """A record is shown only if the job is known to leave no field out.

        One that was rejected may be too damaged to tell which field is where.
        """
        is_shown = settings and not (settings.ignore or settings.features)
        ranked = sorted(self._latest.items(), key=lambda item: -self._counts[item[0]])
        return [
            RejectionCount(reason, self._counts[reason], last.record if is_shown else last.place)
            for reason, last in ranked
        ]
