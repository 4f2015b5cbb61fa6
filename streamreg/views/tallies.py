"""The keys that stand out, and why records were rejected, in bounded memory."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

FAIR_SAMPLES = 10  # with fewer, a key's error is mostly the price of starting
_MOST_KEYS = 50_000
_MOST_REASONS = 500
_EXAMPLE_LENGTH = 240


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

    def worst(self, count: int) -> list[KeyScore]:
        scores = self._scores.values()
        return heapq.nlargest(count, scores, lambda s: (s.samples >= FAIR_SAMPLES, s.loss))

    def busiest(self, count: int) -> list[KeyScore]:
        return heapq.nlargest(count, self._scores.values(), lambda score: score.samples)


class _Rejected(msgspec.Struct):
    reason: str
    record: str


@dataclass(frozen=True)
class Reason:
    text: str
    count: int
    example: str  # the start of the latest record


class Reasons:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._examples: dict[str, str] = {}
        self._decode = msgspec.json.Decoder(_Rejected).decode

    def add(self, line: bytes) -> None:
        rejected = self._decode(line)
        reason = rejected.reason
        if reason not in self._counts and len(self._counts) >= _MOST_REASONS:
            reason = "other reasons"
        self._counts[reason] = self._counts.get(reason, 0) + 1
        self._examples[reason] = rejected.record[:_EXAMPLE_LENGTH]

    def commonest(self) -> list[Reason]:
        ranked = sorted(self._counts.items(), key=lambda item: -item[1])
        return [Reason(text, count, self._examples[text]) for text, count in ranked]
