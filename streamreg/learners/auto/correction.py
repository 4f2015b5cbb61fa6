"""A correction to scores from independent Gaussian weights, at a cost in proportion to those used.

It serves categories and words, a key's own slopes, numbers too many for a full covariance, and the
leaves of trees. A weight is a pair: its mean, and the share of its prior variance that is gone. A
row of weights has a pair for each score, so that a blank row is zeros.
"""

import math

import numpy as np
from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg.compiled import Floats, Ints, Struct, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import clear, copy
from streamreg.learners.auto.layer import SPAN_MARGIN, Row
from streamreg.learners.auto.likelihood import WILDEST
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.table import WORTH


class Correction(Struct):
    prior: float  # variance
    drift: float  # the share of that which each use brings back
    first: int  # the column of a row's first pair
    stride: int = 2  # columns from one score's pair to the next
    is_of_tokens: bool  # whether its rows are a table's, and so have their counts
    # Of the row at hand: these weights' rows, times these values and the unit.
    weights: Floats
    rows: Ints
    values: Floats
    unit: float
    scores: Floats
    variances: Floats

    def __init__(self, scores: int, **fields: float) -> None:
        super().__init__(scores=np.zeros(scores), variances=np.zeros(scores), **fields)
        self.weights, self.rows, self.values = np.zeros((0, 0)), np.zeros(0, int), np.zeros(0)

    @inlined
    def choose(self, weights: Floats, rows: Ints, values: Floats, unit: float) -> None:
        self.weights, self.rows, self.values, self.unit = weights, rows, values, unit

    @kernel
    def vote(self, row: Row, base: int, expert: int) -> None:
        """Correct one expert's scores, as another. That may lead no further out of the range."""
        copy(self.scores, row.experts[base, : row.active()])
        self.predict(row)
        if row.is_voting:
            copy(row.experts[expert], self.scores[: row.active()])
            low = min(row.clamp(-math.inf, SPAN_MARGIN), row.experts[base, 0])
            high = max(row.clamp(math.inf, SPAN_MARGIN), row.experts[base, 0])
            row.experts[expert, 0] = min(max(self.scores[0], low), high)

    @kernel
    def predict(self, row: Row) -> None:
        """Add the chosen weights to `scores`."""
        weights, rows, values, first = self.weights, self.rows, self.values, uintp(self.first)
        scores, variances, active = self.scores, self.variances, row.active()
        if active == 1:  # the usual case, in registers
            shift, variance = 0.0, 0.0
            for j in range(uintp(len(rows))):
                pair = weights[uintp(rows[j])]
                shift += values[j] * pair[first]
                variance += values[j] ** 2 * (1 - pair[first + uintp(1)])
            scores[0], variances[0] = scores[0] + self.unit * shift, variance
        else:
            clear(variances)
            for j in range(uintp(len(rows))):
                pairs, x, stride = weights[uintp(rows[j])], values[j], uintp(self.stride)
                for k in range(uintp(active)):
                    scores[k] += x * pairs[first + k * stride]
                    variances[k] += x * x * (1 - pairs[first + k * stride + uintp(1)])
        for n in range(active):
            variances[n] *= self.prior
            scores[n] *= row.likelihood.temper(variances[n])

    @kernel
    def learn(self, row: Row) -> None:
        if not len(self.rows):
            return
        weights, rows, values, active = self.weights, self.rows, self.values, row.active()
        steps, shrinks = scratch(active), scratch(active)
        scores = self.scores[:active]
        row.likelihood.match(scores, self.variances, self.unit, row.label, steps, shrinks)
        row.likelihood.weigh(row.weight, self.variances, steps, shrinks)
        for n in range(active):
            steps[n] = self.prior * clip(steps[n], WILDEST * row.weight)
            shrinks[n] = self.prior * shrinks[n]
        # Weights that chased labels so late would always be a delay behind.
        drift = self.drift * min(row.weight, 1.0)
        kept, first, stride = 1 - drift / (1 + row.delay), self.first, uintp(self.stride)
        for j in range(uintp(len(rows))):
            pairs, x = weights[uintp(rows[j])], values[j]
            if self.is_of_tokens and row.delay:  # only its own labels count as its delay
                kept = 1 - drift / (1 + row.delay * pairs[WORTH] / (row.count + 1))
            for k in range(uintp(active)):
                at = uintp(first) + k * stride
                left = 1 - pairs[at + uintp(1)]
                pairs[at] += left * x * steps[k]
                pairs[at + uintp(1)] = kept * (1 - left * (1 - left * x * x * shrinks[k]))
