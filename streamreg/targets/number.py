"""A number, and a count."""

import math
from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, Ints, allocating_kernel
from streamreg.targets.base import Outputs, Rules, Target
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

    def score_rules(self, rules: Rules, labels: Floats) -> Floats:
        return rule_errors(rules, labels)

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
        if "quantiles" in outputs:
            fields["quantiles"] = np.maximum(np.rint(outputs["quantiles"]), 0.0) + 0.0
        return fields


def errors(predicted: Floats, labels: Floats) -> Floats:
    """Squared, and absolute."""
    return _errors(np.ascontiguousarray(predicted)[None], labels)[0]


def rule_errors(rules: Rules, labels: Floats) -> Floats:
    return _errors(with_fallbacks(rules.said, rules.apply, labels.shape[1], 0.0), labels)


@allocating_kernel
def _errors(predicted: Floats, labels: Floats) -> Floats:
    found = np.empty((len(predicted), 2, *labels.shape))
    for whose in range(len(predicted)):
        for k in range(labels.shape[1]):
            for i in range(len(labels)):
                error = predicted[whose, i, k] - labels[i, k]
                found[whose, 0, i, k], found[whose, 1, i, k] = error * error, abs(error)
    return found


@allocating_kernel
def with_fallbacks(said: Floats, rules: int, targets: int, first: float) -> Floats:
    """Rules × samples × targets. One with nothing to say follows the last label, or else the mean,
    or else `first`."""
    found = np.empty((rules, len(said), targets))
    for rule in range(rules):
        for k in range(targets):
            for i in range(len(said)):
                own = said[i, rule * targets + k]
                if math.isnan(own):
                    own = found[min(rule - 1, 1), i, k] if rule else first
                found[rule, i, k] = own
    return found
