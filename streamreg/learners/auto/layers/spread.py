"""How large each record's error will be.

The noise is a product of factors: of the record's fields, its key, its level and its key's recent
errors. To that comes what the model does not know: weights that are young, values that the record
lacks, and how far it is ahead of its key's last label.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Saved, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.doubts import Doubts
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import OF_SPREAD
from streamreg.learners.auto.log_linear import LogLinear
from streamreg.learners.common import kalman
from streamreg.learners.common.calibration import ABSOLUTE_TO_STD
from streamreg.learners.common.kalman import clip

UNIT, LEVEL, KEY_ERROR, YOUTH, INPUTS = range(1, 6)
LACKING, AHEAD = range(2)  # the doubts
ERROR_RATE, TRUST_RATE, DRIFT = 0.2, 0.05, 2**-15
REACH, SLOPE_DRIFT = 4.0, 2**-19
LEAST_RATIO, MOST_RATIO = 0.02, 8.0  # of an error to the spread


class Spread(NumberLayer):
    KEY = record_type("error")  # mean absolute
    CONTEXT = record_type("key_error")

    model: Saved[LogLinear]
    trust: Saved[Floats]  # the log of a factor on each doubt
    doubts: Floats  # of the row at hand, over the variance of its noise
    tally: Tally
    source: Doubts

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.tally, self.source = stack[Tally], stack[Doubts]
        self.model = LogLinear(stack, OF_SPREAD, own=INPUTS - 1, prior=0.03, key_prior=0.03)
        self.model.filters.reach, self.model.filters.rates[0, kalman.DRIFT] = REACH, SLOPE_DRIFT
        self.trust, self.doubts = np.zeros(2), np.zeros(2)

    @kernel
    def predict(self, row: Row) -> None:
        context, known, x = self.context(row), self.source.context(row), self.model.filters.x
        if row.is_fresh:
            context.key_error = self.key(row).error
        row.std = math.nan
        if not row.has_scale:
            return
        unit = row.own_unit
        error = max(context.key_error or unit, 1e-3 * unit)
        x[UNIT] = math.log(row.key_unit / unit)
        x[LEVEL] = math.log((abs(row.mean) + error / 10) / unit)
        x[KEY_ERROR] = math.log(error / unit)
        x[YOUTH] = 1 / (1 + self.tally.context(row).age)
        self.model.predict(row)
        noise, doubts = unit * math.exp(self.model.log_mean), self.doubts
        doubts[LACKING] = (known.lacking + row.lacking) / row.overall**2
        doubts[LACKING] *= (min(unit, row.key_unit) / noise) ** 2
        doubts[AHEAD] = known.ahead
        for n in range(len(doubts)):
            doubts[n] = min(doubts[n] * math.exp(self.trust[n]), 1e12) if doubts[n] else 0.0
        row.std = noise * math.sqrt(1 + min(known.leverage, 1e12) + doubts[LACKING] + doubts[AHEAD])

    @kernel
    def learn(self, row: Row) -> None:
        """The noise and each doubt answer for a miss by their shares of the variance."""
        size = max(abs(row.label - row.mean), 1e-3 * min(row.own_unit, row.key_unit))
        ratio = min(max(ABSOLUTE_TO_STD * size / row.std, LEAST_RATIO), MOST_RATIO)
        doubts, total = self.doubts, 1 + self.doubts[LACKING] + self.doubts[AHEAD]
        share = 1 - doubts[LACKING] / total
        self.model.learn_ratio(row, ratio, 1 / share**2, 1)
        self.model.drift(DRIFT / (1 + row.delay / 100))
        for n in range(len(doubts)):
            self.trust[n] = clip(self.trust[n] + TRUST_RATE * (ratio - 1) * doubts[n] / total, 8.0)
        if not row.is_again:
            key, age = self.key(row), self.tally.context(row).age
            rate = max(1 / (age + 0.4), ERROR_RATE) if age else 1.0
            key.error += rate * (size * math.sqrt(share) - key.error)
