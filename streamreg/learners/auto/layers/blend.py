"""A convex mix of experts, by exponentiated gradient. It never leaves the range of what they say.

A blend mixes the blend before it and the experts since. So a layer that does not help soon has no
say. Keys whose labels are far smaller than the stream's have weights of their own, by tier.
"""

import math
from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, Saved, Struct, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import add_scaled, clear
from streamreg.learners.auto.layer import TIERS, Below, Layer, Row

RATE, MOST_STEP = 1.2, 2.0
SOLITARY = 0.1  # of an expert's own loss, what counts beside its use in the mix
SHARE = 5e-4  # of the weight, spread evenly at each label, so that an expert can always come back
LEAST = 0.01  # a weight that has no say, since its expert may be wildly wrong
DELAYS = 4.0  # what late labels favoured within so many may already have passed
UNIT_RATE = 1e-3
MOST_UNITS = 3.0  # that a key's usual error counts for, however large the key


class Mix(Struct):
    weights: Saved[Floats]  # experts × tiers
    answers: Saved[Floats]  # those that answer: their mean over a few delays
    steepness: Saved[Floats]  # the running variance of the gradients
    priors: Floats  # as the weights
    first: int  # of its experts

    @kernel
    def mix(self, row: Row, weights: Floats, least: float, scores: Floats) -> None:
        experts, total = row.experts[self.first :], 0.0
        for weight in weights[:, row.tier]:
            total += max(weight - least, 0.0)
        for k in range(row.active()):
            gap = 0.0  # as differences, so that experts who agree are quoted exactly
            for e in range(1, len(weights)):
                gap += max(weights[e, row.tier] - least, 0.0) * (experts[e, k] - experts[0, k])
            scores[k] = experts[0, k] + gap / total

    @inlined
    def predict(self, row: Row, scores: Floats) -> None:
        self.mix(row, self.answers, LEAST, scores)

    @kernel
    def loss_without(self, row: Row, first: int, count: int) -> float:
        """Of the answer, had the weight of so many experts gone to the others."""
        experts, weights = row.experts[self.first :], self.answers[:, row.tier]
        active, total = row.active(), 0.0
        scores, means = scratch(active), scratch(active)
        clear(scores)
        for e in range(len(weights)):
            say = max(weights[e] - LEAST, 1e-9 * weights[e])  # for when no other has any
            weight = say * (not first <= self.first + e < first + count)
            add_scaled(scores, weight, experts[e, :active])
            total += weight
        for k in range(active):
            scores[k] /= total
        row.likelihood.expect(scores, means)
        return row.likelihood.loss(row.label, means)

    def retire(self, layer: Layer) -> None:
        """Leave its experts no say."""
        for weights in self.weights, self.answers:
            weights[layer.first - self.first :][: layer.EXPERTS] = 0
            weights /= weights.sum(axis=0)

    @kernel
    def learn(self, row: Row) -> None:
        """The more labels have come since the prediction, the less this one says of now."""
        tier, active, per_unit = row.tier, row.active(), 1 / row.blend_unit
        weights, experts = self.weights[:, tier], row.experts[self.first :]
        scores, errors, gradients = scratch(active), scratch(active), scratch(len(weights))
        means = scratch(active)
        self.mix(row, self.weights, 0.0, scores)
        row.likelihood.expect(scores, means)
        for k in range(active):
            errors[k] = (row.likelihood.outcome(row.label, k) - means[k]) * per_unit
        steepest, variance, total, before = 0.0, 0.0, 0.0, self.steepness[tier]
        for e in range(len(weights)):
            gradient, shift = 0.0, 0.0  # of all classes' scores, which changes nothing
            for k in range(active if row.likelihood.has_classes else 0):
                shift += means[k] * (experts[e, k] - scores[k])
            for k in range(active):
                gap = (experts[e, k] - scores[k] - shift) * per_unit
                gradient += (errors[k] - SOLITARY * row.likelihood.curvature(means[k]) * gap) * gap
            gradient *= row.weight
            # A wild expert can only lose its weight, so it must not slow the others.
            gradients[e], square = gradient, min(gradient**2, 1e200 if gradient > 0 else before + 1)
            steepest, variance = (
                max(steepest, square * (gradient > 0)),
                variance + weights[e] * square,
            )
        share, new = SHARE * min(row.weight, 1.0) / (1 + row.delay), variance + steepest / 100
        if new < 1e-24:
            return
        # One steep label counts for no more than a share of all before, or it would stall the rest.
        self.steepness[tier] = (1 - share) * before + min(new, before / 4 + 1)
        rate = RATE / math.sqrt((before + new) * math.sqrt(1 + row.delay))
        for e in range(len(weights)):
            weights[e] *= _growth(min(max(rate * gradients[e], -30.0), MOST_STEP))
            total += weights[e]
        kept, pace = (1 - share) / total, 1 / (1 + min(DELAYS * row.delay, row.count / 4))
        for e in range(len(weights)):
            weights[e] = kept * weights[e] + share * self.priors[e, tier]
        for t in range(TIERS) if row.delay else range(tier, tier + 1):
            for e in range(len(weights)):
                self.answers[e, t] += pace * (self.weights[e, t] - self.answers[e, t])


@inlined
def _growth(step: float) -> float:
    """Nearly eˣ, as (1 + x/32)³², in a fraction of the time."""
    return ((((1 + step / 32) ** 2) ** 2) ** 2) ** 4


class Blend(Layer):
    EXPERTS: ClassVar[int] = 1

    mix: Saved[Mix]

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        weights = stack.weights[self.base : self.first]
        # An expert that errs in the stream's scale has to earn any say over a smaller key.
        priors = np.tile(16.0 ** -np.arange(TIERS), (len(weights), 1))
        for layer in stack.layers.values():
            if layer.first >= self.base:
                own = priors[layer.first - self.base :][: layer.EXPERTS]
                own[:] = layer.PRIOR * (1 if layer.IN_OWN_SCALE else own)
        weights[:] = priors = priors / priors.sum(axis=0)
        learned = {"weights": weights, "answers": priors.copy(), "steepness": np.zeros(TIERS)}
        self.mix = Mix(priors=priors, first=self.base, **learned)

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

    log_units: Saved[Floats]  # the running mean of the keys', by tier

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.log_units = np.zeros(TIERS)

    @inlined
    def judge(self, row: Row) -> None:
        row.error = row.label - row.experts[self.first, 0]

    @inlined
    def learn(self, row: Row) -> None:
        """It is the first blend to learn, and finds the unit for all.

        That is between the key's own, in which all keys count alike, and its tier's usual one.
        """
        if row.likelihood.is_number:
            own = min(row.key_unit, row.own_unit) if row.tier else row.key_unit
            usual = self.log_units[row.tier] or math.log(own)
            gap = math.log(own) - usual
            self.log_units[row.tier] = usual + max(1 / (row.count + 1), UNIT_RATE) * gap
            row.blend_unit = own * max(math.exp(-gap / 2), 1 / MOST_UNITS)
        self.mix.learn(row)


class FinalBlend(Blend):
    """Of that and the trees. A late label meets today's weights, as it does today's calibration."""

    EXPERTS = 0

    @inlined
    def predict(self, row: Row) -> None:
        self.mix.predict(row, row.scores)
