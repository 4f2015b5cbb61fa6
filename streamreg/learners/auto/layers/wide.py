"""A weight for each number that the filters have no room for, on what they get wrong."""

import math
from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Floats, Ints, Records, Saved, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto.correction import Correction
from streamreg.learners.auto.layer import MOST_LINEAR, Below, Layer, Owner, Row
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.base import Kind
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.scaler import WILD

MOMENTS = record_type("count", "mean", "variance")
DRIFT, MOMENT_RATE, MOST_SCALES = 1e-4, 1e-3, 5.0


class Wide(Layer):
    EXPERTS = 1

    moments: Saved[Records]  # of every feature, or of none if the filters have them all
    weights: Saved[Floats]
    correction: Correction
    kinds: Ints
    features: Ints
    beyond: Ints  # those that the filters lack
    z: Floats

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        job = stack.job
        self.beyond = job.own[MOST_LINEAR:]
        width = len(job.kinds) * (len(self.beyond) > 0)
        self.moments, self.weights = np.zeros(width, MOMENTS), np.zeros((width, 2 * job.scores))
        prior = job.likelihood.pick(number=0.05, yes_no=0.1, classes=0.1)
        self.correction = Correction(job.scores, prior=prior, drift=DRIFT)
        self.kinds, self.features, self.z = job.kinds, np.arange(width), np.zeros(width)

    @kernel
    def predict(self, row: Row) -> None:
        z, phi = self.z, row.phi
        for j in self.beyond:
            own, z[j] = self.moments[j], 0.0
            is_number = self.kinds[j] != Kind.CATEGORY and not math.isnan(phi[j])
            if is_number and own.variance > 0 and own.count > 2:
                z[j] = clip((phi[j] - own.mean) / math.sqrt(own.variance), MOST_SCALES)
        self.correction.choose(self.weights, self.features, z, row.unit)
        self.correction.vote(row, self.base, self.first)

    @kernel
    def learn(self, row: Row) -> None:
        self.correction.learn(row)
        for j in self.beyond:
            own = self.moments[j]
            gap = row.phi[j] - own.mean
            if not math.isnan(gap):
                if own.count > 4 and own.variance:
                    gap = clip(gap, WILD * math.sqrt(own.variance))
                rate = max(1 / (own.count + 1), MOMENT_RATE)
                own.count, own.mean = own.count + 1, own.mean + rate * gap
                own.variance = (1 - rate) * (own.variance + rate * gap**2)

    def slopes(self, stack: Below) -> tuple[Floats, Floats]:
        """By score and in the user's units; and their centres."""
        variances = self.moments["variance"][self.beyond]
        stretch = _unit(stack) / np.sqrt(np.where(variances > 0, variances, np.inf))
        means = self.weights[self.beyond, ::2].T[: stack[Tally].scores]
        return means * stretch, self.moments["mean"][self.beyond]

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        means = _unit(stack) * self.weights[:, ::2][:, : stack[Tally].scores]
        return enumerate(means.var(axis=1) if means.shape[1] > 1 else means[:, 0] ** 2)


def _unit(stack: Below) -> float:
    return math.sqrt(stack[Scale].variance) if Scale in stack.layers else 1.0
