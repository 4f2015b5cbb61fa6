"""An expert for classes: how near a row's numbers are to each class's mean.

It is linear discriminant analysis with a diagonal covariance. One label tells it where a class is,
so it leads while there are many classes and few labels of each.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Ints, Saved, kernel
from streamreg.learners.auto.layer import MOST_LINEAR, Below, Job, Layer, Row
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.base import Kind

MEAN_RATE, VARIANCE_RATE = 0.01, 0.002
FAR = 10.0  # in nats. A class that is further from the nearest is not ruled out any more firmly


class Centroids(Layer):
    EXPERTS = 1

    counts: Saved[Floats]  # numbers × classes, as are the means
    means: Saved[Floats]
    variances: Saved[Floats]  # within the classes
    gaps: Saved[Floats]  # how many are behind each of those
    labels: Saved[Floats]  # of each class
    numbers: Ints  # the features that are
    line: Line

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.line = stack[Line]
        self.numbers = np.flatnonzero(stack.job.kinds == Kind.NUMBER)[:MOST_LINEAR]
        self.counts, self.means = np.zeros((2, len(self.numbers), stack.job.scores))
        self.variances, self.gaps = np.zeros((2, len(self.numbers)))
        self.labels = np.zeros(stack.job.scores)

    @classmethod
    def suits(cls, job: Job) -> bool:
        return job.likelihood.has_classes

    @kernel
    def predict(self, row: Row) -> None:
        scores, best = row.experts[self.first, : row.active()], -math.inf
        for k in range(len(scores)):
            scores[k] = math.log(self.labels[k] + 1)
        for n, j in enumerate(self.numbers):
            x, variance = row.phi[j], self.variances[n]
            for k in range(len(scores) if variance > 0 and not math.isnan(x) else 0):
                count = self.counts[n, k]
                # A mean of few labels is itself unsure. The log of that factor is about 1 / count.
                miss = min((x - self.means[n, k]) ** 2 / variance, 1e100) * count / (count + 1)
                scores[k] -= (miss + 1 / (count + 0.45)) / 2
        for score in scores:
            best = max(best, score)
        for k in range(len(scores)):
            scores[k] = max(scores[k] - best, -FAR)

    @kernel
    def learn(self, row: Row) -> None:
        k = int(row.label)
        self.labels[k] += 1
        for n, j in enumerate(self.numbers[: len(self.numbers) * (self.line.filters.weight == 1)]):
            count, gap = self.counts[n, k], row.phi[j] - self.means[n, k]
            if math.isnan(gap):
                continue
            self.counts[n, k] += 1
            self.means[n, k] += max(1 / (count + 1), MEAN_RATE) * gap
            if count:
                self.gaps[n] += 1
                square = gap**2 * count / (count + 1)
                rate = max(1 / self.gaps[n], VARIANCE_RATE)
                self.variances[n] += rate * (square - self.variances[n])

    @kernel
    def glimpse(self, row: Row) -> None:
        """A class's first label."""
        self.learn(row)
