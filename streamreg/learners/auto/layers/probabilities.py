"""The answer for yes/no and for classes.

The scores are first sharpened by a learned factor, since a mix of tempered experts is too modest.
"""

import math

from streamreg.compiled import Floats, Saved, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import clear
from streamreg.learners.auto.layer import Below, Job, Layer, Row
from streamreg.learners.common.kalman import clip

RATE, PRIOR = 5e-4, 100.0


class Probabilities(Layer):
    sharpness: Saved[float]
    evidence: Saved[float]
    _classes_start: int  # in a prediction

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self._classes_start = stack.layout.end.context

    @classmethod
    def suits(cls, job: Job) -> bool:
        return not job.likelihood.is_number

    @kernel
    def predict(self, row: Row) -> None:
        scores = row.scores[: row.active()]
        for k in range(len(scores)):
            scores[k] *= 1 + self.sharpness
        if row.predicts and row.likelihood.has_classes:
            probabilities = row.out[self._classes_start :]
            clear(probabilities)  # for any class that has yet to be learned
            row.likelihood.expect(scores, probabilities)
            row.out[0] = _likeliest(probabilities) if len(scores) else math.nan
        elif row.predicts:
            row.out[0] = row.answer_origin + scores[0]
            row.likelihood.expect(row.out, row.out)

    @kernel
    def learn(self, row: Row) -> None:
        """A Newton step."""
        scores, means = row.scores[: row.active()], scratch(row.active())
        row.likelihood.expect(scores, means)
        slope, first, second = 0.0, 0.0, 0.0
        for k, score in enumerate(scores):
            slope += (row.likelihood.outcome(row.label, k) - means[k]) * score
            first, second = first + means[k] * score, second + means[k] * score**2
        self.evidence += row.weight * (second - first**2) - RATE * self.evidence
        step = clip(row.weight * slope / (self.evidence + PRIOR), 0.05)
        self.sharpness = min(max(self.sharpness + step, -0.5), 1.0)


@inlined
def _likeliest(probabilities: Floats) -> int:
    best = 0
    for k, probability in enumerate(probabilities):
        if probability > probabilities[best]:
            best = k
    return best
