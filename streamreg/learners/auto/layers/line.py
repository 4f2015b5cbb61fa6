"""Kalman filters that regress the label on the numbers and the encoded categories.

They drift at different rates, so one of them suits a steady stream and another a changing one.
"""

from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Floats, Saved, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.auto.filters import Filters, rates_for
from streamreg.learners.auto.layer import Below, Layer, Owner, Row
from streamreg.learners.auto.layers.blend import LinearBlend
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import TargetEncoding, input_owners
from streamreg.learners.common.noise import tame

# How far a filter may leave the labels' range, in ranges. The steady one earns more with age.
REACH, REACH_ROWS = 0.25, 100.0


class Line(Layer):
    EXPERTS = 3

    filters: Saved[Filters]
    tamed: Floats  # the row's standardised inputs, clipped and without the intercept

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        inputs = stack[TargetEncoding].inputs
        self.filters = Filters(rates_for(stack.job.likelihood), stack.job.scores, inputs)
        self.tamed = np.zeros(len(inputs))

    @kernel
    def predict(self, row: Row) -> None:
        filters, expected = self.filters, scratch(1)
        filters.predict(row)
        tame(filters.z, self.tamed)
        for n in range(self.EXPERTS):
            earned = 0.0 if n else (row.count / REACH_ROWS) ** 2
            row.vote(self.first + n, filters.scores[n], REACH + earned)
        row.likelihood.expect(filters.scores[0, :1], expected)
        row.steady = expected[0]

    @inlined
    def learn(self, row: Row) -> None:
        self.filters.learn(row)

    @inlined
    def glimpse(self, row: Row) -> None:
        """At Huber's weight, which moves only what the steady filter is unsure of."""
        if row.pull:
            error, filters = row.label - row.steady, self.filters
            curvature = row.likelihood.curvature(row.steady)
            weight = filters.weight / max(abs(error) / (row.pull * row.unit * curvature**0.5), 1.0)
            weight *= row.weight
            gain = weight / (1 + weight * curvature * filters.leverages[0])
            filters.nudge(0, gain * error, gain * curvature)
            filters.observe()

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        others = stack.shares[self.first + self.EXPERTS : stack[LinearBlend].first].sum()
        share = 1 - stack.rich_share * others * (not stack.job.likelihood.has_classes)
        squares = self.filters.squares(stack[Tally].scores)
        return zip(
            input_owners(stack.job), (1 - stack.top_share / 2) * share * squares, strict=True
        )
