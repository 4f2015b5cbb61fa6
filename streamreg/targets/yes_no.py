"""Yes or no; and zeros and ones, which may be that or the start of a stream of numbers."""

import math
from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, Ints, kernel
from streamreg.targets.base import Outputs, Target
from streamreg.targets.labels import ANSWER, MINUS_ONE, NUMBER, NUMBERS, ONE, ZERO
from streamreg.targets.number import errors

_LEAST_PROBABILITY = 1e-15
_STRAYS = 50  # so many of the rarer of 0 and 1 outweigh one other number


class YesNo(Target):
    name = family = "yes-no"
    takes: ClassVar[tuple[int, ...]] = (ZERO, ONE, MINUS_ONE, ANSWER)
    expected = "true/false, yes/no or 1/0"
    measures: ClassVar[tuple[str, ...]] = ("log_loss", "accuracy")
    prior = (1.0, 2.0)

    def encode(self, labels: Floats) -> Floats:
        return (labels == 1).astype(np.float64)

    def score(self, predicted: Floats, labels: Floats) -> Floats:
        return np.array([_log_loss(predicted, labels), (predicted >= 0.5) == (labels == 1)])


class ZeroOne(YesNo):
    """A prediction holds the probability of 1, and the fields of a number too."""

    name = "zero-one"
    takes = (ZERO, ONE, ANSWER)
    measures = (*YesNo.measures, "mae", "rmse")
    is_provisional = True

    @classmethod
    def support(cls, counts: Ints) -> Ints:
        """As good as that of numbers, and so preferred, while other numbers are mere strays."""
        others = counts[:, MINUS_ONE] + counts[:, NUMBER]
        fits = _STRAYS * others <= np.minimum(counts[:, ZERO], counts[:, ONE])
        return counts[:, NUMBERS].sum(axis=1) * fits

    def fields(self, outputs: Outputs) -> Outputs:
        p, tail = outputs["probability"], (1 - self.settings.value("level")) / 2
        interval = {"lower": 1.0 * (p > 1 - tail), "upper": 1.0 * (p >= tail)}
        return {"mean": p, "std": np.sqrt(p * (1 - p))} | interval | {"probability": p}

    def score(self, predicted: Floats, labels: Floats) -> Floats:
        return np.concatenate([super().score(predicted, labels), errors(predicted, labels)])


@kernel
def _log_loss(probability: Floats, labels: Floats) -> Floats:
    """Compiled, since NumPy's logarithm may round by a value's place in its array."""
    losses = np.empty_like(probability)
    for i in range(len(losses)):
        p = probability[i, 0]
        losses[i, 0] = -math.log(max(p if labels[i, 0] else 1 - p, _LEAST_PROBABILITY))
    return losses
