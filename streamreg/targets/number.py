"""A number, and a count."""

from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.targets.base import Outputs, Target
from streamreg.targets.labels import NUMBERS, ONE, WHOLE, ZERO


class Number(Target):
    name: ClassVar[str] = "number"
    family = "number"
    takes = NUMBERS
    expected = "a number"
    measures, loss = ("rmse", "mae"), "mae"
    watched = ("mae", "rmse")

    def misses(self, outputs: Outputs, labels: Floats) -> Floats:
        """In units of the interval on that side, where there is one."""
        error = labels - outputs["mean"]
        if "lower" not in outputs:
            return np.abs(error)
        reach = np.where(error > 0, outputs["upper"], outputs["lower"]) - outputs["mean"]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(np.abs(error / reach))

    def score(self, outputs: Outputs, labels: Floats) -> Floats:
        return errors(outputs["mean"], labels)

    def score_rules(self, rules: Floats, labels: Floats, memory: dict[str, Floats]) -> Floats:
        return errors(with_fallbacks(rules, 0.0), labels).swapaxes(0, 1)

    def reissue(self, earlier: Floats) -> Floats:
        return np.nan_to_num(earlier)  # a probability is the mean of zeros and ones


class Count(Number):
    """Its bounds are whole. Only if declared: whole numbers may yet be followed by others."""

    name = "count"
    takes = (ZERO, ONE, WHOLE)
    expected = "a count"

    @classmethod
    def support(cls, counts: Ints) -> Ints:
        return np.zeros(len(counts), np.int64)

    def point(self, first: float) -> float:
        return float(self.fields({"mean": first})["mean"])

    def fields(self, outputs: Outputs) -> Outputs:
        fields = {**outputs, "mean": (mean := np.maximum(outputs["mean"], 0.0))}
        if "lower" in outputs:
            fields["lower"] = np.clip(np.ceil(outputs["lower"]), 0, np.floor(mean)) + 0.0
            fields["upper"] = np.maximum(np.floor(outputs["upper"]), np.ceil(mean))
        return fields


def errors(predicted: Floats, labels: Floats) -> Floats:
    absolute = np.abs(predicted - labels)
    with np.errstate(over="ignore"):
        return np.array([absolute * absolute, absolute])


def with_fallbacks(rules: Floats, first: float) -> Floats:
    """A rule with nothing to say follows the last label, or else the mean, or else `first`."""
    rules = rules.copy()
    for rule in range(len(rules)):
        fallback = rules[min(rule - 1, 1)] if rule else first
        np.copyto(rules[rule], fallback, where=np.isnan(rules[rule]))
    return rules
