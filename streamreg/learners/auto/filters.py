"""Kalman filters over standardised inputs, which drift at different rates.

All scores share a filter's covariance, so a row costs M² + K·M for M inputs and K classes.
"""

import numpy as np

from streamreg.compiled import Bools, Floats, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.simd import dot_run, scratch
from streamreg.compiled.vectors import add_scaled, fill
from streamreg.learners.auto.layer import Row
from streamreg.learners.auto.likelihood import Likelihood
from streamreg.learners.common.kalman import DRIFT, LEVEL_DRIFT, PRIOR, clip, prior, project, update
from streamreg.learners.common.scaler import COLUMN, observe, standardise


def rates_for(likelihood: Likelihood) -> Floats:
    """From steady to agile: the prior variance, and the drift of the intercept and of a weight."""
    return np.array(
        likelihood.pick(
            number=[(4, 0, 0), (4, 2**-13, 2**-13), (4, 0.5, 2**-7)],
            yes_no=[(1, 0, 0), (8, 2**-11, 2**-12), (8, 0.5, 2**-6)],
            classes=[(16, 0, 0), (16, 2**-9, 2**-9), (16, 1, 2**-3)],
        )
    )


class Filters(Struct):
    columns: Saved[Records]
    runs: Saved[Floats]
    m: Saved[Floats]  # filters × scores × inputs
    p: Saved[Floats]
    rates: Floats
    numbers: Bools  # all inputs but the intercept
    reach: float  # if above 0, the most scales from its centre at which an input is taken
    # Of the row at hand.
    x: Floats
    z: Floats
    weight: float  # below 1 if an input is wild
    scores: Floats  # filters × scores
    gains: Floats
    leverages: Floats

    def __init__(self, rates: Floats, scores: int, x: Floats) -> None:
        """`x` is where each row's inputs will be."""
        count, width = len(rates), len(x)
        self.columns, self.runs = np.zeros(width, COLUMN), np.zeros(width)
        self.m, self.p = np.zeros((count, scores, width)), prior(1, rates, width)[0]
        self.rates, self.numbers, self.x, self.z = rates, np.arange(width) > 0, x, np.zeros(width)
        self.scores, self.gains = np.zeros((count, scores)), np.zeros((count, width))
        self.leverages = np.zeros(count)

    @kernel
    def predict(self, row: Row) -> None:
        self.weight = standardise(self.columns, self.numbers, self.x, self.z)
        for j in range(len(self.z) if self.reach else 0):
            self.z[j], self.weight = clip(self.z[j], self.reach), 1.0
        for n in range(len(self.m)):
            self.leverages[n] = leverage = project(self.p[n], self.z, self.gains[n])
            factor = row.likelihood.temper(leverage)
            for k in range(row.active()):
                self.scores[n, k] = factor * dot_run(self.m[n, k], self.z)

    @kernel
    def learn(self, row: Row) -> None:
        active, weight = row.active(), self.weight
        pace = min(row.weight, 1.0) / (
            1 + row.usual_delay
        )  # or a filter would always be a delay behind
        variances, steps, shrinks = scratch(active), scratch(active), scratch(active)
        for n in range(len(self.m)):
            fill(variances, weight * self.leverages[n])
            row.likelihood.match(self.scores[n, :active], variances, 1.0, row.label, steps, shrinks)
            row.likelihood.weigh(row.weight, variances, steps, shrinks)
            shrink, gain = 0.0, self.gains[n]
            for k in range(active):
                add_scaled(self.m[n, k], weight * steps[k], gain)
                shrink += weight * shrinks[k] / active
            rates = self.rates[n]
            drifts = pace * rates[LEVEL_DRIFT], pace * rates[DRIFT]
            update(self.p[n], gain, shrink, (rates[PRIOR], *drifts))
        self.observe()

    @inlined
    def nudge(self, n: int, step: float, shrink: float) -> None:
        """Update one filter of one score by a step along its gain."""
        add_scaled(self.m[n, 0], step, self.gains[n])
        update(self.p[n], self.gains[n], shrink, self.rates[n])

    @inlined
    def observe(self) -> None:
        inputs = self.columns, self.runs, self.numbers, self.x
        observe(*inputs, self.m, self.p, self.rates, self.gains[0])

    @kernel
    def anchor(self, level: float) -> None:
        for means in self.m:
            means[0, 0] = level

    def squares(self, scores: int) -> Floats:
        """Of the steady filter's weights: the variance of the scores that is due to each input."""
        return (self.m[0, :scores] ** 2).mean(axis=0)
