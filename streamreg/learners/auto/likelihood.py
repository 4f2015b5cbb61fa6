"""How scores meet a label. Every layer works on scores: a number, a logit, or one for each class.

A job's kernels are compiled for its own likelihood alone.
"""

import math
from typing import ClassVar, TypeVar

from streamreg.compiled import Floats, Struct, inlined, kernel
from streamreg.learners.common.kalman import clip, weighed

SURE = 30.0  # no logit is larger
WILDEST = 25.0  # nor any error, in units

Choice = TypeVar("Choice")


class Likelihood(Struct):
    is_number: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False

    def pick(self, number: Choice, yes_no: Choice, classes: Choice) -> Choice:
        return number if self.is_number else classes if self.has_classes else yes_no

    @inlined
    def scores(self, classes: int) -> int:
        """How many there are, once so many classes have come."""
        return 1

    def expect(self, scores: Floats, means: Floats) -> None:
        """The number, or the probabilities."""
        raise NotImplementedError

    @inlined
    def outcome(self, y: float, k: int) -> float:
        """What `expect` should have given for score k."""
        return y

    @inlined
    def link(self, mean: float) -> float:
        """A mean label on the scale of the scores."""
        return mean

    @inlined
    def temper(self, variance: float) -> float:
        """MacKay's factor: a score of this variance predicts as a smaller, certain one does."""
        return 1 / math.sqrt(1 + math.pi / 8 * variance)

    @kernel
    def match(
        self,
        scores: Floats,
        variances: Floats,
        unit: float,
        y: float,
        steps: Floats,
        shrinks: Floats,
    ) -> None:
        """Assumed-density filtering, for tempered scores that had these variances.

        A weight of variance v and input x moves by v·x·step units, and v falls by (v·x)²·shrink.
        """
        self.expect(scores, steps)
        for k in range(self.scores(len(scores))):
            p, factor = steps[k], self.temper(variances[k])
            steps[k], shrinks[k] = factor * (self.outcome(y, k) - p), factor**2 * p * (1 - p)

    @inlined
    def weigh(self, weight: float, variances: Floats, steps: Floats, shrinks: Floats) -> None:
        """Turn what `match` found into the update for a sample of this weight."""
        for k in range(len(steps) if weight != 1 else 0):
            # Where a label was thought unlikely, the loss bends more on the way than at the start.
            bend = 0.0 if self.is_number or weight < 1 else abs(steps[k]) / 4
            times = weighed(weight, max(shrinks[k], bend) * variances[k])
            steps[k], shrinks[k] = times * steps[k], times * shrinks[k]

    def loss(self, y: float, means: Floats) -> float:
        raise NotImplementedError

    @inlined
    def curvature(self, mean: float) -> float:
        """Of the loss, in a score."""
        return mean * (1 - mean)


class Gaussian(Likelihood):
    is_number = True

    @inlined
    def expect(self, scores: Floats, means: Floats) -> None:
        means[0] = scores[0]

    @inlined
    def temper(self, variance: float) -> float:
        return 1.0

    @inlined
    def match(
        self,
        scores: Floats,
        variances: Floats,
        unit: float,
        y: float,
        steps: Floats,
        shrinks: Floats,
    ) -> None:
        shrinks[0] = 1 / (1 + variances[0])
        steps[0] = shrinks[0] * (y - scores[0]) / unit

    @inlined
    def loss(self, y: float, means: Floats) -> float:
        return (y - means[0]) ** 2

    @inlined
    def curvature(self, mean: float) -> float:
        return 1.0


class Logistic(Likelihood):
    @inlined
    def expect(self, scores: Floats, means: Floats) -> None:
        means[0] = 1 / (1 + math.exp(-clip(scores[0], SURE)))

    @inlined
    def link(self, mean: float) -> float:
        return math.log((mean + 1e-3) / (1.001 - mean))

    @inlined
    def loss(self, y: float, means: Floats) -> float:
        return -math.log(means[0] if y else 1 - means[0])


class Softmax(Likelihood):
    has_classes = True

    @inlined
    def scores(self, classes: int) -> int:
        return classes

    @kernel
    def expect(self, scores: Floats, means: Floats) -> None:
        top, total = -math.inf, 0.0
        for score in scores:
            top = max(top, score)
        for k in range(len(scores)):
            means[k] = math.exp(max(scores[k] - top, -SURE))
            total += means[k]
        for k in range(len(scores)):
            means[k] /= total

    @inlined
    def outcome(self, y: float, k: int) -> float:
        return 1.0 * (y == k)

    @inlined
    def link(self, mean: float) -> float:
        """The mean of the classes' numbers says nothing of a score."""
        return math.nan

    @inlined
    def loss(self, y: float, means: Floats) -> float:
        return -math.log(means[int(y)])
