"""A convex mix of experts, by exponentiated gradient. It never leaves the range of what they say.

A blend mixes the blend before it and the experts since. So a layer that does not help soon has no
say.
"""

import math
from typing import ClassVar

from streamreg.compiled import Floats, Saved, Struct, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.auto.layer import Below, Layer, Row

RATE = 2.0
SHARE = 5e-4  # of the weight, spread evenly at each label, so that an expert can always come back


class Mix(Struct):
    weights: Saved[Floats]
    steepness: Saved[float]  # the running square of the gradients
    first: int  # of its experts

    @kernel
    def predict(self, row: Row, scores: Floats) -> None:
        weights, experts = self.weights, row.experts[self.first :]
        for k in range(row.active()):
            total = experts[0, k]  # as differences, so that experts who agree are quoted exactly
            for e in range(1, len(weights)):
                total += weights[e] * (experts[e, k] - experts[0, k])
            scores[k] = total

    @kernel
    def learn(self, row: Row) -> None:
        """The more labels have come since the prediction, the less this one says of now."""
        weights, experts, active = self.weights, row.experts[self.first :], row.active()
        scores, errors, gradients = scratch(active), scratch(active), scratch(len(weights))
        self.predict(row, scores)
        row.likelihood.expect(scores, errors)
        for k in range(active):
            errors[k] = (row.likelihood.outcome(row.label, k) - errors[k]) / row.overall
        steepest, total = 0.0, 0.0
        for e in range(len(weights)):
            gradient = 0.0
            for k in range(active):
                gradient += errors[k] * ((experts[e, k] - scores[k]) / row.overall)
            gradients[e], steepest = gradient, max(steepest, min(gradient**2, 1e200))
        if steepest < 1e-20:
            return
        share = SHARE / (1 + row.delay)
        self.steepness = (1 - share) * self.steepness + steepest
        rate = RATE / math.sqrt(self.steepness * math.sqrt(1 + row.delay))
        for e in range(len(weights)):
            weights[e] *= math.exp(min(rate * gradients[e], RATE))
            total += weights[e]
        for e in range(len(weights)):
            weights[e] = (1 - share) * weights[e] / total + share / len(weights)


class Blend(Layer):
    EXPERTS: ClassVar[int] = 1

    mix: Saved[Mix]

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.mix = Mix(weights=stack.shares[self.base : self.first], first=self.base)
        self.mix.weights[:] = 1 / len(self.mix.weights)

    @inlined
    def predict(self, row: Row) -> None:
        if row.is_voting:
            self.mix.predict(row, row.experts[self.first])

    @inlined
    def learn(self, row: Row) -> None:
        self.mix.learn(row)


class LinearBlend(Blend):
    """Of the filters."""


class BaseBlend(Blend):
    """Of that and its corrections."""

    @inlined
    def judge(self, row: Row) -> None:
        row.error = row.y - row.experts[self.first, 0]


class FinalBlend(Blend):
    """Of that and the trees. A late label meets today's weights, as it does today's calibration."""

    EXPERTS = 0

    @inlined
    def predict(self, row: Row) -> None:
        self.mix.predict(row, row.scores)
