"""What is remembered of a run, in bounded memory: its weights, its keys' scores and its alerts."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from streamreg.data.column import name_of
from streamreg.formats.encode import json_line
from streamreg.views.downsampling import DownsampledSeries

Summary = Mapping[str, Any]

NO_KEY = ""  # the name of the only model, when there is no --key
_MOST_BYTES = 48 << 20
_OVERHEAD_BYTES = 300  # of Python's objects, for each message
_UNPLOTTED = ("covariance", "feature_means")
FAIR_SAMPLES = 10  # with fewer, a key's error is mostly the price of starting
_MOST_KEYS = 50_000
_ALERTS = 100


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
