"""How noisy each row is, from the inputs of the line, and how unsure that line is of it."""

import numpy as np

from streamreg.compiled import Floats, Record, Saved, inlined
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.common.noise import NOISE, learn_spread, spread_at
from streamreg.learners.common.scaler import ABSURD, WILD

_SET_ASIDE = (WILD / ABSURD) ** 2  # a row of less weight had a feature that was taken as missing


class Spread(NumberLayer):
    CONTEXT = record_type("noise", "variance")  # the variances of the noise and of the mean

    noise: Saved[Record]
    slopes: Saved[Floats]
    line: Line

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.line = stack[Line]
        self.noise, self.slopes = np.zeros((), NOISE), np.zeros_like(self.line.tamed)

    @inlined
    def predict(self, row: Row) -> None:
        if row.is_fresh:
            context, usual = self.context(row), self.noise.variance * row.unit**2
            context.noise = usual * spread_at(self.slopes, self.line.tamed)
            context.variance = usual * self.line.filters.leverages[0]
            if self.line.filters.weight < _SET_ASIDE:  # so any label may come
                context.variance += (row.high - row.low) ** 2 / 4

    @inlined
    def learn(self, row: Row) -> None:
        filters, error = self.line.filters, row.error / row.unit
        if filters.weight >= _SET_ASIDE:
            learn_spread(self.noise, self.slopes, self.line.tamed, error, filters.leverages[0])
