"""A number."""

import numpy as np

from streamreg.compiled import Floats
from streamreg.targets.base import Target
from streamreg.targets.labels import NUMBERS


class Number(Target):
    name = family = "number"
    takes = NUMBERS
    expected = "a number"
    measures = ("mae", "rmse")

    def score(self, predicted: Floats, labels: Floats) -> Floats:
        return errors(predicted, labels)

    def reissue(self, earlier: Floats) -> Floats:
        return earlier  # a probability is the mean of zeros and ones


def errors(predicted: Floats, labels: Floats) -> Floats:
    absolute = np.abs(predicted - labels)
    with np.errstate(over="ignore"):
        return np.array([absolute, absolute * absolute])
