"""A weight for each number that the filters have no room for, on what they get wrong."""

import math
from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Bools, Floats, Ints, Records, Saved, kernel, vectorised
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
    features: Ints
    are_taken: Bools  # the numbers that the filters lack
    z: Floats

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        job = stack.job
        self.beyond = job.own[MOST_LINEAR:]
        width = len(job.kinds) * (len(self.beyond) > 0)
        self.moments, self.weights = np.zeros(width, MOMENTS), np.zeros((width, 2 * job.scores))
        prior = job.likelihood.pick(number=0.05, yes_no=0.1, classes=0.1)
        self.correction = Correction(job.scores, prior=prior, drift=DRIFT)
        self.features, self.z = np.arange(width), np.zeros(width)
        self.are_taken = np.isin(self.features, self.beyond) & (job.kinds[:width] != Kind.CATEGORY)

    @kernel
    def predict(self, row: Row) -> None:
        _standardise(self.moments, self.are_taken, row.phi, self.z)
        self.correction.choose(self.weights, self.features, self.z, row.unit)
        self.correction.vote(row, self.base, self.first)

    @kernel
    def learn(self, row: Row) -> None:
        self.correction.learn(row)
        _track(self.moments, self.are_taken, row.phi)

    def slopes(self, stack: Below) -> tuple[Floats, Floats]:
        """By score and in the user's units; and their centres."""
        variances = self.moments["variance"][self.beyond]
        stretch = _unit(stack) / np.sqrt(np.where(variances > 0, variances, np.inf))
        means = self.weights[self.beyond, ::2].T[: stack[Tally].scores]
        return means * stretch, self.moments["mean"][self.beyond]

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        means = _unit(stack) * self.weights[:, ::2][:, : stack[Tally].scores]
        return enumerate(means.var(axis=1) if means.shape[1] > 1 else means[:, 0] ** 2)


@vectorised
def _standardise(moments: Records, are_taken: Bools, phi: Floats, z: Floats) -> None:
    for j in range(np.uint64(len(z))):
        z[j] = standardised(moments[j], phi[j]) * are_taken[j]


@vectorised
def _track(moments: Records, are_taken: Bools, phi: Floats) -> None:
    for j in range(np.uint64(len(moments))):
        track(moments[j], phi[j] if are_taken[j] else math.nan, MOMENT_RATE)


def _unit(stack: Below) -> float:
    return math.sqrt(stack[Scale].variance) if Scale in stack.layers else 1.0
