"""While the steady line does as well as the blend, it answers: only a line can extrapolate."""

import math

import numpy as np

from streamreg.compiled import Floats, Saved, inlined
from streamreg.learners.auto.layer import TIERS, Below, NumberLayer, Row
from streamreg.learners.auto.layers.blend import BaseBlend
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.common.kalman import clip

RATE, PRIOR, BY_TIER = 1e-3, 2.0, 10.0
MOST_LEAD = 20.0  # so that the line soon gives way when the stream changes


class Extrapolation(NumberLayer):
    leads: Saved[Floats]  # of the line over the blend, in log likelihood, by tier
    steady: int  # the line's expert

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.leads, self.steady = np.zeros(TIERS), stack[Line].first
        self.base = stack[BaseBlend].first

    @inlined
    def line_share(self, tier: int) -> float:
        """The line errs in the stream's scale, so it has to earn any share of a smaller key."""
        lead = self.leads[tier] + PRIOR - BY_TIER * tier
        return 1 / (1 + math.exp(-clip(lead, 100.0)))  # some readers refuse a subnormal answer

    @inlined
    def predict(self, row: Row) -> None:
        blend, line = row.scores[0], row.experts[self.steady, 0]
        row.mean = blend + self.line_share(row.tier) * (line - blend)
        if row.is_led:  # the rule was fitted to the base, and a ratio would magnify any other's gap
            base = row.experts[self.base, 0]
            row.mean = base + clip(row.mean - base, min(3 * row.key_unit, abs(base) / 2))

    @inlined
    def learn(self, row: Row) -> None:
        gain = (row.label - row.scores[0]) ** 2 - (row.label - row.experts[self.steady, 0]) ** 2
        lead = clip(gain / (2 * row.key_unit**2), 10.0)
        most = MOST_LEAD + BY_TIER * row.tier
        self.leads[row.tier] = min((1 - RATE) * self.leads[row.tier] + lead, most)
