"""For yes or no: a fast level that takes a run of far more or far fewer yeses than were expected.

Page's cumulative sums find the run. Its labels are held back until it ends or has lasted, so that
neither the trees nor the day of the week learn a bad day.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Saved, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.auto.layer import Below, Job, Layer, Row
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common import bursts
from streamreg.learners.common.kalman import clip

ODDS = 4.0  # times the expected ones, or one over that: the two runs that are looked for
CONVINCING = 12.0  # nats. Chance brings so many less than once in e¹² labels
RATE, PRIOR = 0.01, 0.5  # of the level: how its precision fades, and the least of that


class Rushes(Layer):
    evidence: Saved[Floats]
    length: Saved[float]
    began: Saved[float]
    shift: Saved[float]  # of the log of the odds
    precision: Saved[float]
    tally: Tally

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.evidence, self.tally = np.zeros(2), stack[Tally]

    @classmethod
    def suits(cls, job: Job) -> bool:
        return not (job.likelihood.is_number or job.likelihood.has_classes)

    @inlined
    def predict(self, row: Row) -> None:
        row.answer_origin = 0.0
        if self._is_on(row):
            row.answer_origin = self.shift * bursts.still_on(
                self.tally.clock - self.began, row.usual_delay
            )

    @kernel
    def judge(self, row: Row) -> None:
        score, chance, most = row.experts[self.base, 0], scratch(1), 0.0
        row.likelihood.expect(row.experts[self.base], chance)
        for n, odds in enumerate((ODDS, 1 / ODDS)):
            # It is a surprise only if the steady line did not see it coming either.
            expected = max(chance[0], row.steady) if odds > 1 else min(chance[0], row.steady)
            gain = math.log(odds**row.label / (1 + expected * (odds - 1)))
            self.evidence[n] = min(max(self.evidence[n] + gain, 0.0), CONVINCING)
            most = max(most, self.evidence[n])
        if most < CONVINCING / 2 or not (self.length or most == CONVINCING):
            self.length = self.shift = self.precision = 0.0
            return
        self.began = self.began if self.length else self.tally.clock
        self.length += 1
        chance[0] = score + self.shift
        row.likelihood.expect(chance, chance)
        self.precision += chance[0] * (1 - chance[0]) - RATE * self.precision
        self.shift = clip(self.shift + (row.label - chance[0]) / (self.precision + PRIOR), 10.0)
        row.is_held, row.pull = self._is_on(row), bursts.pull(self.length, row.count)

    @inlined
    def _is_on(self, row: Row) -> bool:
        return 0 < self.length < bursts.patience(row.count)
