"""Where nearly all labels are 0, `Ratios` answers for as long as it does better than the blend.

By squared errors, an expert that says 0 seems good there until very many events have come. By
Poisson's likelihood, a few events tell.
"""

import math

from streamreg.compiled import Saved, inlined
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.ratios import FEW_ZEROS, Ratios
from streamreg.learners.common.kalman import clip

RARE = 0.05  # a share of the labels
LEAST_RATIO = 0.05  # of the blend's mean to the other's, since it may be 0
MOST_GAIN, MOST_LEAD = 3.0, 10.0


class RareEvents(NumberLayer):
    lead: Saved[float]  # of the blend, in log likelihood
    ratios: int  # that layer's expert
    ratio: float  # of the blend's mean to its, for the row at hand; or 0 if events are not rare

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.ratios = stack[Ratios].first

    @inlined
    def predict(self, row: Row) -> None:
        own, self.ratio = row.experts[self.ratios, 0], 0.0
        # An expert in the stream's scale may say a thousand times a small key's size.
        if row.tier and row.zeros > FEW_ZEROS:
            row.mean = clip(row.mean, abs(own) + row.own_unit)
        if row.zeros > 1 - RARE and own:
            self.ratio = min(max(row.mean / own, LEAST_RATIO), 1e12)
            row.mean += (own - row.mean) / (1 + math.exp(self.lead))

    @inlined
    def learn(self, row: Row) -> None:
        if self.ratio:
            gain = row.label / row.experts[self.ratios, 0] * math.log(self.ratio) + 1 - self.ratio
            gain *= row.weight * (1 - row.zeros)  # so that an event of the usual size counts once
            self.lead = clip(self.lead + min(gain, MOST_GAIN), MOST_LEAD)

    @inlined
    def glimpse(self, row: Row) -> None:
        """A large event is just what a low mean should answer for."""
        if row.has_scale and not row.is_explained:
            self.learn(row)
