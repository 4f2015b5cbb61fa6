"""The answer for a number: its mean, and an interval that is calibrated on the stream.

While the steady line does as well as the blend, it answers: only a line can extrapolate.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Records, Saved, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.screen import Screen
from streamreg.learners.auto.layers.spread import Spread
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common import calibration as c
from streamreg.learners.common.calibration import AGES, age_of
from streamreg.learners.common.kalman import clip

ERROR_RATE, LEAD_RATE, LEAD_PRIOR = 0.2, 1e-3, 2.0
# Young keys, the lowest predictions and the highest are each calibrated apart, as a tier.
TIERS = AGES + 2
TIER_SHARE, TIER_ROWS, TIER_AGE, TIER_RATE = 0.12, 300, 4, 0.03


class Interval(NumberLayer):
    KEY = record_type("error")  # mean absolute
    CONTEXT = record_type("key_error", "tier")

    quantiles: Saved[Records]  # by tier
    corrections: Saved[Records]
    low_tier: Saved[float]
    high_tier: Saved[float]
    lead: Saved[float]  # of the line over the blend, in log likelihood
    level: float
    keyed: bool
    steady: int  # the line's expert
    tally: Tally
    spread: Spread
    screen: Screen
    # Of the row at hand.
    mean: float
    forecast: Floats

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.level, self.keyed, self.steady = stack.job.level, stack.job.keyed, stack[Line].first
        self.quantiles, self.corrections = c.open_calibration(
            c.blank_calibration(self.level, TIERS)
        )
        self.tally, self.spread, self.screen = stack[Tally], stack[Spread], stack[Screen]
        self.forecast = np.zeros(c.FORECAST)

    @inlined
    def line_share(self) -> float:
        return 1 / (1 + math.exp(-clip(self.lead + LEAD_PRIOR, 700.0)))

    @inlined
    def forget(self, row: Row) -> None:
        self.key(row).error = 0.0

    @kernel
    def predict(self, row: Row) -> None:
        context, spread, forecast = self.context(row), self.spread.context(row), self.forecast
        blend, line, view = row.scores[0], row.experts[self.steady, 0], self.screen.views[row.place]
        forecast[c.RAW_MEAN] = self.mean = blend + self.line_share() * (line - blend)
        if row.is_fresh:
            context.key_error, context.tier = self.key(row).error, self._tier(row)
        forecast[c.ROW_NOISE], forecast[c.DOUBT] = spread.noise, spread.variance
        forecast[c.USUAL], forecast[c.KEY_ERROR] = row.unit**2, context.key_error
        if not math.isnan(view.stand_in):
            forecast[c.RAW_MEAN], forecast[c.DOUBT] = view.stand_in, view.stand_in_variance
            forecast[c.USUAL] = 0.0
        if row.predicts:
            tier = int(context.tier)
            c.answer(self.quantiles[tier], self.corrections[tier], view, forecast, row.out, 0, 1)

    @kernel
    def learn(self, row: Row) -> None:
        if not self.screen.context(row).is_held:
            tier, view = int(self.context(row).tier), self.screen.views[row.place]
            own = self.quantiles[tier], self.corrections[tier], view
            c.calibrate(*own, self.forecast, row.y, row.robust_weight, self.level)
        self._learn_tiers(row)
        key, age, y = self.key(row), self.tally.context(row).age, row.label
        rate = max(1 / (age + 0.4), ERROR_RATE) if age else 1.0
        key.error += rate * (abs(y - self.forecast[c.RAW_MEAN]) - key.error)
        gain = (y - row.scores[0]) ** 2 - (y - row.experts[self.steady, 0]) ** 2
        self.lead = (1 - LEAD_RATE) * self.lead + clip(gain / (2 * row.overall**2), 10.0)

    @inlined
    def _tier(self, row: Row) -> int:
        age = age_of(self.tally.context(row).age) if self.keyed else AGES - 1
        if age < TIER_AGE or row.count < TIER_ROWS or self.low_tier <= self.mean <= self.high_tier:
            return age
        return AGES + (self.mean > self.high_tier)

    @inlined
    def _learn_tiers(self, row: Row) -> None:
        if row.count < 2:
            self.low_tier = self.high_tier = self.mean
        step = row.overall * max(10 / math.sqrt(row.count + 10), TIER_RATE)
        self.low_tier += step * (TIER_SHARE - (self.mean < self.low_tier))
        self.high_tier -= step * (TIER_SHARE - (self.mean > self.high_tier))
