"""Where most labels are 0, `Ratios` steadies the answer.

A blend learns from every label, but only the others tell a good expert from one that says 0.
"""

from streamreg.compiled import inlined
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.ratios import Ratios
from streamreg.learners.common.bursts import LASTING
from streamreg.learners.common.kalman import clip

RARE = 0.05  # a share of the labels


class RareEvents(NumberLayer):
    ratios: Ratios

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.ratios = stack[Ratios]

    @inlined
    def predict(self, row: Row) -> None:
        ratios = self.ratios
        if not (ratios.is_awake and ratios.has_zeros):
            return
        own = row.experts[ratios.first, 0]
        if row.tier:  # an expert in the stream's scale may say a thousand times a small key's size
            row.mean = clip(row.mean, abs(own) + row.own_unit)
        rarity, youth = 1 - (1 - row.zeros) / RARE, 1 - ratios.count / LASTING
        row.mean += max(rarity, 0.0) * max(youth, 0.0) * (own - row.mean)
