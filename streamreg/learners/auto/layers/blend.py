"""A convex mix of experts, by exponentiated gradient. It never leaves the range of what they say.

A blend mixes the blend before it and the experts since. So a layer that does not help soon has no
say. Keys whose labels are far smaller than the stream's have weights of their own, by tier.
"""

import math
from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, Saved, Struct, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.auto.layer import TIERS, Below, Layer, Row

RATE, MOST_STEP = 1.2, 2.0
SOLITARY = 0.1  # of an expert's own loss, what counts beside its use in the mix
SHARE = 5e-4  # of the weight, spread evenly at each label, so that an expert can always come back


class Mix(Struct):
    weights: Saved[Floats]  # experts × tiers
    steepness: Saved[Floats]  # the running variance of the gradients
    priors: Floats  # as the weights
    first: int  # of its experts

    @kernel
    def predict(self, row: Row, scores: Floats) -> None:
        weights, experts = self.weights[:, row.tier], row.experts[self.first :]
        for k in range(row.active()):
            total = experts[0, k]  # as differences, so that experts who agree are quoted exactly
            for e in range(1, len(weights)):
                total += weights[e] * (experts[e, k] - experts[0, k])
            scores[k] = total

    @kernel
    def learn(self, row: Row) -> None:
        """The more labels have come since the prediction, the less this one says of now."""
        # Between the key's own unit, in which all keys count alike, and that of its tier's RMSE.
        tier, active = row.tier, row.active()
        unit = math.sqrt(row.key_unit * row.overall) / (1 << tier)
        weights, experts = self.weights[:, tier], row.experts[self.first :]
        scores, errors, gradients = scratch(active), scratch(active), scratch(len(weights))
        means = scratch(active)
        self.predict(row, scores)
        row.likelihood.expect(scores, means)
        for k in range(active):
            errors[k] = (row.likelihood.outcome(row.label, k) - means[k]) / unit
        steepest, variance, total = 0.0, 0.0, 0.0
        for e in range(len(weights)):
            gradient, shift = 0.0, 0.0  # of all classes' scores, which changes nothing
            for k in range(active if row.likelihood.has_classes else 0):
                shift += means[k] * (experts[e, k] - scores[k])
            for k in range(active):
                gap = (experts[e, k] - scores[k] - shift) / unit
                gradient += (errors[k] - SOLITARY * row.likelihood.curvature(means[k]) * gap) * gap
            gradients[e], square = gradient, min(gradient**2, 1e200)
            steepest, variance = max(steepest, square), variance + weights[e] * square
        if steepest < 1e-20:
            return
        share = SHARE / (1 + row.delay)
        # One steep label counts for no more than a share of all before, or it would stall the rest.
        before, new = self.steepness[tier], variance + steepest / 100
        self.steepness[tier] = (1 - share) * before + min(new, before / 4 + 1)
        rate = RATE / math.sqrt((before + new) * math.sqrt(1 + row.delay))
        for e in range(len(weights)):
            weights[e] *= math.exp(min(max(rate * gradients[e], -30.0), MOST_STEP))
            total += weights[e]
        for e in range(len(weights)):
            weights[e] = (1 - share) * weights[e] / total + share * self.priors[e, tier]


class Blend(Layer):
    EXPERTS: ClassVar[int] = 1

    mix: Saved[Mix]

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        weights = stack.weights[self.base : self.first]
        # An expert that errs in the stream's scale has to earn any say over a smaller key.
        priors = np.tile(16.0 ** -np.arange(TIERS), (len(weights), 1))
        for layer in stack.layers.values():
            if layer.IN_OWN_SCALE and layer.first >= self.base:
                priors[layer.first - self.base :][: layer.EXPERTS] = 1
        weights[:] = priors = priors / priors.sum(axis=0)
        self.mix = Mix(weights=weights, priors=priors, steepness=np.zeros(TIERS), first=self.base)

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
    """Of that, its corrections, and the ratios or the centroids."""

    IN_OWN_SCALE = True

    @inlined
    def judge(self, row: Row) -> None:
        row.error = row.label - row.experts[self.first, 0]


class FinalBlend(Blend):
    """Of that and the trees. A late label meets today's weights, as it does today's calibration."""

    EXPERTS = 0

    @inlined
    def predict(self, row: Row) -> None:
        self.mix.predict(row, row.scores)
