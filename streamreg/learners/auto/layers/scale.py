"""The range and size of the labels, and the scale of the errors: the stream's and each key's."""

import math

from streamreg.compiled import Saved, inlined
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import TIERS, Below, NumberLayer, Row
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common.scaler import RESOLUTION

OVERALL_RATE, KEY_RATE, KEY_PRIOR_ROWS = 0.001, 0.005, 2.0
LEAST_EVENTS = 50.0  # labels other than 0 that the stream's size rests on, however rare they are


class Scale(NumberLayer):
    KEY = record_type("variance", "size")
    CONTEXT = record_type("unit", "tier")

    variance: Saved[float]
    size: Saved[float]  # the mean absolute label
    below: Saved[float]  # the part of that which is from negative labels
    zeros: Saved[float]  # their share of the labels
    blanks: Saved[float]  # their count
    low: Saved[float]
    high: Saved[float]
    latest: Saved[float]
    tally: Tally

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.tally = stack[Tally]

    @inlined
    def predict(self, row: Row) -> None:
        context = self.context(row)
        if row.is_fresh:  # a key's scale begins as the stream's
            rows = min(self.tally.key(row).count, 1 / KEY_RATE)
            squares = rows * self.key(row).variance + KEY_PRIOR_ROWS * self.variance
            variance = max(squares / (rows + KEY_PRIOR_ROWS), 1e-6 * self.variance)
            context.unit = math.sqrt(max(variance, RESOLUTION**2))
            context.tier = self._tier(row)
        row.unit, row.overall, row.tier = context.unit, math.sqrt(self.variance), int(context.tier)
        most = max(self._spread(row), RESOLUTION) if row.tier else math.inf
        row.key_unit = row.own_unit = min(row.unit, most)
        row.has_scale = row.unit > RESOLUTION and row.overall > 0
        row.low, row.high, row.latest, row.zeros = self.low, self.high, self.latest, self.zeros

    @inlined
    def learn(self, row: Row) -> None:
        key, square, size = self.key(row), row.error**2, abs(row.label)
        rate = max(1 / (row.count + 2), OVERALL_RATE)
        self.variance = max(self.variance + rate * (square - self.variance), RESOLUTION**2)
        self.zeros += rate * ((size == 0) - self.zeros)
        self.blanks += size == 0
        rate = max(1 / (row.count + 2), min(OVERALL_RATE, self._events(row) / LEAST_EVENTS))
        self.size += rate * (size - self.size)
        self.below += rate * (max(-row.label, 0.0) - self.below)
        rate = 1 / (self.tally.key(row).count + 1)
        key.variance += max(rate, KEY_RATE) * (square - key.variance)
        key.size += max(rate, OVERALL_RATE) * (size - key.size)
        self.low, self.high = min(self.low, row.label), max(self.high, row.label)
        self.latest = row.label

    @inlined
    def glimpse(self, row: Row) -> None:
        self.latest = row.label

    @inlined
    def _events(self, row: Row) -> float:
        """The share of labels that are not 0."""
        return 1 - self.blanks / (row.count + 2)

    @inlined
    def _spread(self, row: Row) -> float:
        """Of a small key's labels. The rarer events are, the more it exceeds their mean, and the
        less it says of a key's size that it has had none."""
        events, share = self._events(row), 1 / (1 << 2 * row.tier)
        if not self.key(row).size:
            share = max(share, 1 / (1 + self.tally.key(row).count * events))
        return self.size * share / math.sqrt(events)

    @inlined
    def _tier(self, row: Row) -> int:
        tier, size = 0, 4 * self.key(row).size
        while self.tally.key(row).count and tier < TIERS - 1 and size < self.size:
            tier, size = tier + 1, 4 * size
        return tier
