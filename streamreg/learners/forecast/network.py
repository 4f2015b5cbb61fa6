"""The network that gives a described forecast its mean and quantiles, for all series and leads.

It starts from weights that were trained on made-up series, and goes on learning from the stream.
"""

import math
from functools import cache
from importlib import resources
from statistics import NormalDist

import numpy as np

from streamreg.compiled import Floats, Ints, Saved, Struct, inlined, kernel, vectorised
from streamreg.compiled.records import singles
from streamreg.compiled.simd import scratch
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.perceptron import COLUMNS, SQUARES, VECTOR, Perceptron
from streamreg.learners.common.table import HASH, WORTH
from streamreg.learners.forecast.rules import INPUTS, Rules
from streamreg.learners.forecast.steps import DAY, HOUR

LEVELS = np.array([0.01, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 0.99])
SCORES = np.array([NormalDist().inv_cdf(level) for level in LEVELS])
SHARES = np.diff(np.r_[0, (LEVELS[1:] + LEVELS[:-1]) / 2, 1])  # of the outcomes, nearest to each
EMPHASIS = 1 / np.sqrt(np.sqrt(4 * LEVELS * (1 - LEVELS)))  # or the tails would learn too slowly
MEAN = len(LEVELS)  # the last output
HOURS, WEEKDAYS = 24, 7
INPUT_SIZE, MOST_ERROR = 0.5, 50.0
FIRST_SQUARES = 200.0  # every input is in every example, so each must move slowly
PRIOR = "prior.npz"


class Network(Struct):
    embeddings: Saved[Floats]  # of the inputs, the hours and the weekdays
    perceptron: Saved[Perceptron]
    rows: Ints
    values: Floats
    outputs: Floats  # in the rules' unit, from their base

    def __init__(self) -> None:
        self.embeddings = np.zeros((INPUTS + HOURS + WEEKDAYS, COLUMNS))
        self.embeddings[:INPUTS, HASH] = np.arange(1, INPUTS + 1)
        self.embeddings[INPUTS:, WORTH] = 1  # so that the calendar's start at zero
        self.embeddings[:, SQUARES] = FIRST_SQUARES
        self.perceptron, self.outputs = Perceptron(MEAN + 1), np.zeros(MEAN + 1)
        self.rows, self.values = np.arange(INPUTS + 2), np.zeros(INPUTS + 2)

    @classmethod
    def pretrained(cls) -> "Network":
        (network := cls()).load(_prior())
        return network

    @kernel
    def predict(self, rules: Rules, time: float, step: float) -> None:
        """For a step at this local time."""
        for j in range(INPUTS):
            self.values[j] = INPUT_SIZE * rules.inputs[j]
        hours, days = np.floor(time / HOUR), np.floor(time / DAY)
        self.values[INPUTS], self.values[INPUTS + 1] = 0 < step < DAY, 0 < step <= DAY
        if abs(days) < 1e9:
            self.rows[INPUTS] = INPUTS + int(hours) % HOURS
            self.rows[INPUTS + 1] = INPUTS + HOURS + int(days) % WEEKDAYS
        else:
            self.values[INPUTS] = self.values[INPUTS + 1] = 0.0
        self.perceptron.forward(self.embeddings, self.rows, self.values, self.outputs)
        for n in range(MEAN):
            self.outputs[n] += SCORES[n]

    @kernel
    def learn(self, rules: Rules, label: float) -> None:
        """After `predict`: by the pinball loss, and for the mean by the squared error."""
        outputs, slopes, y = (
            self.outputs,
            scratch(MEAN + 1),
            clip((label - rules.base) / rules.unit, MOST_ERROR),
        )
        for n, level in enumerate(LEVELS):
            slopes[n] = ((outputs[n] > y) - level) * EMPHASIS[n]
        spread = max(outputs[MEAN - 1] - outputs[0], 4.0)
        slopes[MEAN] = (outputs[MEAN] - y) * 1.5 / spread
        self.perceptron.backward(slopes)
        self.perceptron.teach(self.embeddings, self.rows, self.values, scratch(INPUTS + 2))

    @vectorised
    def approach(self, other: "Network", rate: float) -> None:
        """Move the weights by that share of the way to the other's."""
        for n in range(len(self.embeddings)):
            _approach(self.embeddings[n, VECTOR:], other.embeddings[n, VECTOR:], rate)
        for n in range(len(self.perceptron.weights)):
            _approach(self.perceptron.weights[n], other.perceptron.weights[n], rate)

    @inlined
    def sort(self) -> None:
        """So that no quantiles cross."""
        outputs = self.outputs
        for n in range(1, MEAN):
            for k in range(n, 0, -1):
                if outputs[k - 1] <= outputs[k]:
                    break
                outputs[k - 1], outputs[k] = outputs[k], outputs[k - 1]

    @inlined
    def quantile(self, score: float) -> float:
        """At the level of this normal score, along a line through the nearest two."""
        n = 0
        while n < MEAN - 2 and SCORES[n + 1] < score:
            n += 1
        share = (score - SCORES[n]) / (SCORES[n + 1] - SCORES[n])
        return self.outputs[n] + share * (self.outputs[n + 1] - self.outputs[n])

    @inlined
    def std(self) -> float:
        variance = 0.0
        for n in range(MEAN):
            variance += SHARES[n] * (self.outputs[n] - self.outputs[MEAN]) ** 2
        return math.sqrt(variance)


@inlined
def _approach(pairs: Floats, others: Floats, rate: float) -> None:
    ours, theirs = singles(pairs), singles(others)
    for k in range(np.uint64(len(ours))):
        ours[k] += np.float32(rate) * (theirs[k] - ours[k])


@cache
def _prior() -> dict[str, np.ndarray]:
    with (resources.files(__package__) / PRIOR).open("rb") as file:
        return dict(np.load(file))
