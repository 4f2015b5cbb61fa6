"""The range of the labels, and the scale of the errors: the stream's, and each key's own."""

import math

from streamreg.compiled import Saved, inlined
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common.scaler import RESOLUTION

OVERALL_RATE, KEY_RATE, KEY_PRIOR_ROWS = 0.001, 0.005, 2.0
MOST_GROWTH = 10.0  # of a variance by a label that is not believed


class Scale(NumberLayer):
    KEY = record_type("variance")
    CONTEXT = record_type("unit")

    variance: Saved[float]
    low: Saved[float]
    high: Saved[float]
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
        row.unit, row.overall = context.unit, math.sqrt(self.variance)
        row.low, row.high = self.low, self.high

    @inlined
    def learn(self, row: Row) -> None:
        key, square = self.key(row), row.error**2
        if row.robust_weight != 1:
            square = min(square, MOST_GROWTH * row.unit**2)
        self.variance += max(1 / (row.count + 2), OVERALL_RATE) * (square - self.variance)
        key.variance += max(1 / (self.tally.key(row).count + 1), KEY_RATE) * (square - key.variance)
        self.low, self.high = min(self.low, row.label), max(self.high, row.label)
