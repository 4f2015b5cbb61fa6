"""Independent Gaussian weights in the cells of a table, which add up to a score.

The cells of one pair of fields share a prior variance, which is learned, so a pair that tells
nothing soon adds nothing. A cell keeps only what its labels said, without the prior, and so a new
prior applies to it at once.
"""

import numpy as np

from streamreg.compiled import Floats, Ints, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import clear
from streamreg.learners.auto.layer import Row
from streamreg.learners.auto.likelihood import WILDEST
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.table import WORTH

PAIR = record_type("prior", "information", "effect")
STRIDE = 4  # columns from one score's to the next: two for each of two sets of weights
LEAST_PRIOR, MOST_PRIOR, LEAST_NOISE = 1e-4, 10.0, 1e-8
MOST_ERROR = 1e12  # in units, so that no power of it overflows
PRIOR_RATE, RATE = 1e-4, 1e-3
MEMORY = 2000.0  # labels, of a cell


class Cells(Struct):
    pairs: Saved[Records]
    noise: Saved[float] = 1.0  # this and the weights are in `unit`
    count: Saved[float]
    first: int  # a cell has Σ 1/noise in this column, and Σ residual/noise in the next
    # Of the row at hand.
    unit: float
    scores: Floats
    doubts: Floats
    means: Floats  # cells × scores
    variances: Floats

    def __init__(self, priors: Floats, scores: int, first: int) -> None:
        self.pairs, self.first = np.zeros(len(priors), PAIR), first
        self.pairs["prior"] = priors
        self.scores, self.doubts = np.zeros(scores), np.zeros(scores)
        self.means, self.variances = np.zeros((2, len(priors), scores))

    @kernel
    def predict(self, row: Row, table: Floats, rows: Ints, members: Ints) -> None:
        """Add to `scores` the cells at these rows, which are members of these pairs."""
        scores, doubts = self.scores, self.doubts
        clear(doubts)
        for j in range(len(rows)):
            cell, prior = table[rows[j], self.first :], self.pairs[members[j]].prior
            for k in range(row.active()):
                self.variances[j, k] = variance = prior / (1 + prior * cell[STRIDE * k])
                self.means[j, k] = mean = variance * cell[STRIDE * k + 1]
                scores[k], doubts[k] = scores[k] + self.unit * mean, doubts[k] + variance

    @kernel
    def learn(self, row: Row, table: Floats, rows: Ints, members: Ints) -> None:
        """Each cell takes the label as the others leave it, with their doubt as more noise."""
        active, rate = row.active(), max(1 / (self.count + 2), RATE)
        errors, totals = scratch(active), scratch(active)
        row.likelihood.expect(self.scores[:active], errors)
        for k in range(active):
            spread = 1 / max(row.likelihood.curvature(errors[k]), 1e-6)  # as in IRLS
            totals[k] = self.noise * spread / row.weight + self.doubts[k]
            error = row.likelihood.outcome(row.label, k) - errors[k]
            errors[k] = clip(error * spread / self.unit, MOST_ERROR)
        for j in range(len(rows)):
            if rows[j]:
                self._observe(table[rows[j]], j, errors, totals)
            pair, slope, information, effect = self.pairs[members[j]], 0.0, 0.0, 0.0
            for k in range(active):
                mean = self.means[j, k]
                change = mean * self.variances[j, k] / pair.prior  # of the score, by its log
                weight = change / totals[k]
                slope, information = slope + weight * errors[k], information + weight * change
                effect += (self.unit * mean) ** 2
            pair.information += max(information, slope**2 / 10) - PRIOR_RATE * pair.information
            prior = pair.prior * (1 + clip(slope / (pair.information + 2), 0.1))
            pair.prior = min(max(prior, LEAST_PRIOR * min(self.noise, 1.0)), MOST_PRIOR)
            pair.effect += rate * (effect / active - pair.effect)
        self.count += 1
        if row.likelihood.is_number:
            surprise = min(errors[0] ** 2 / (self.noise + self.doubts[0]), WILDEST) - 1
            self.noise = max(self.noise * (1 + rate * surprise), LEAST_NOISE)

    @inlined
    def _observe(self, cell: Floats, j: int, errors: Floats, totals: Floats) -> None:
        # No earlier label counts for more than a new one, or a change would go unheeded.
        most = min(cell[WORTH] + 1, MEMORY) / self.noise
        for k in range(len(errors)):
            at, precision = self.first + STRIDE * k, 1 / (totals[k] - self.variances[j, k])
            kept = most / cell[at] if cell[at] > most else 1.0
            cell[at] = kept * cell[at] + precision
            cell[at + 1] = kept * cell[at + 1] + precision * (errors[k] + self.means[j, k])
