"""What the base does not know of a record. It widens the interval before any miss has shown it."""

import math

from streamreg.compiled import Saved, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.history import History
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import TargetEncoding
from streamreg.learners.base import Kind
from streamreg.learners.common.scaler import ABSURD, WILD

RATE = 0.002
_SET_ASIDE = (WILD / ABSURD) ** 2  # a row of less weight had a feature that was taken as missing


class Doubts(NumberLayer):
    # Variances: of the line's weights and of the lead, over the noise's; and of missing values.
    CONTEXT = record_type("leverage", "ahead", "lacking")

    usual_gap: Saved[float]  # in hours, from a key's last label to a record
    gaps: Saved[float]
    line_variance: Saved[float]  # of the steady line's errors: a new key has nothing better
    tally: Tally
    history: History
    encoding: TargetEncoding
    line: Line

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.history, self.encoding, self.line = stack[History], stack[TargetEncoding], stack[Line]
        self.tally = stack[Tally]

    @kernel
    def predict(self, row: Row) -> None:
        if row.is_fresh:
            context = self.context(row)
            context.leverage, context.ahead = self.line.filters.leverages[0], self._ahead(row)
            context.lacking = self._lacking(row)

    @inlined
    def learn(self, row: Row) -> None:
        square = (row.label - row.steady) ** 2
        self.line_variance += max(1 / (row.count + 1), RATE) * (square - self.line_variance)
        gap = math.expm1(self.history.context(row).since)
        if gap > 0:
            self.gaps += 1
            gap = min(gap, 10 * self.usual_gap or gap)
            self.usual_gap += max(1 / self.gaps, RATE) * (gap - self.usual_gap)

    @inlined
    def _ahead(self, row: Row) -> float:
        """What an autoregression of order one adds, for each step past the usual one."""
        history = self.history
        if not (history.together > 0 and history.apart > 0 and self.usual_gap):
            return 0.0
        steps = math.expm1(history.context(row).since) / self.usual_gap - 1
        kept = min(history.together / history.apart, 0.9999) ** 2
        return kept * (1 - kept**steps) / (1 - kept) if steps > 1e-6 else 0.0

    @inlined
    def _lacking(self, row: Row) -> float:
        """The part of the labels' variance that the line owes to inputs which this row lacks."""
        filters, encoding, variance = self.line.filters, self.encoding, 0.0
        if encoding.keyed and not self.tally.key(row).count:
            variance = self.line_variance + filters.m[0, 0, 1] ** 2
        for n in range(encoding.head, len(filters.x)):
            j = encoding.linear[n - encoding.head]
            is_new = encoding.kinds[j] == Kind.CATEGORY and not encoding.places[j]
            if is_new or math.isnan(filters.x[n]):
                variance += filters.m[0, 0, n] ** 2
        return variance + (row.high - row.low) ** 2 / 4 * (filters.weight < _SET_ASIDE)
