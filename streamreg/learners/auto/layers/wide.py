"""A weight for each number that the filters have no room for, on what they get wrong."""

import math
from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Floats, Ints, Records, Saved, kernel
from streamreg.learners.auto.correction import Correction
from streamreg.learners.auto.layer import MOST_LINEAR, Below, Layer, Owner, Row
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.base import Kind
from streamreg.learners.common.moments import MOMENTS, standardised, track

DRIFT, MOMENT_RATE = 1e-4, 1e-3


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
            z[j] = standardised(self.moments[j], phi[j]) if self.kinds[j] != Kind.CATEGORY else 0.0
        self.correction.choose(self.weights, self.features, z, row.unit)
        self.correction.vote(row, self.base, self.first)

    @kernel
    def learn(self, row: Row) -> None:
        self.correction.learn(row)
        for j in self.beyond:
            track(self.moments[j], row.phi[j], MOMENT_RATE)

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
