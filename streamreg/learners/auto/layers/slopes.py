"""Each key's own slope on each input of the line, on what that gets wrong."""

import numpy as np

from streamreg.compiled import Floats, Ints, inlined
from streamreg.compiled.records import as_matrix
from streamreg.learners.auto.correction import Correction
from streamreg.learners.auto.layer import Below, Job, Layer, Row
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.target_encoding import input_owners

DRIFT = 1e-3


class Slopes(Layer):
    EXPERTS = 1

    correction: Correction
    inputs: Ints
    line: Line

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        prior = stack.job.likelihood.pick(number=0.05, yes_no=0.1, classes=0.1)
        self.correction = Correction(stack.job.scores, prior=prior, drift=DRIFT)
        self.inputs, self.line = np.arange(len(self.blank_key(stack.job)) // 2), stack[Line]

    @classmethod
    def blank_key(cls, job: Job) -> Floats:
        """For classes they would be too many."""
        return np.zeros(2 * len(input_owners(job)) * (job.keyed and not job.likelihood.has_classes))

    @inlined
    def predict(self, row: Row) -> None:
        weights = as_matrix(row.key[self._key_start :], 2)
        self.correction.choose(weights, self.inputs, self.line.tamed, row.unit)
        self.correction.vote(row, self.base, self.first)

    @inlined
    def learn(self, row: Row) -> None:
        self.correction.learn(row)
