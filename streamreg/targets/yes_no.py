"""Yes or no; and zeros and ones, which may be that or the start of a stream of numbers."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from streamreg.compiled import Floats, Ints, Records
from streamreg.targets.base import Outputs, Rules, Target, follow_rules, surprise
from streamreg.targets.labels import (
    ANSWERS,
    MINUS_ONE,
    NUMBER,
    NUMBERS,
    ONE,
    WHOLE,
    ZERO,
    read_label,
)
from streamreg.targets.number import errors, rule_errors, with_fallbacks

_LEAST_PROBABILITY = 1e-15
_STRAYS = 50  # so many of the rarer of 0 and 1 outweigh one other number


class YesNo(Target):
    name = family = "yes-no"
    takes: ClassVar[tuple[int, ...]] = (ZERO, ONE, MINUS_ONE, *ANSWERS)
    expected = "true/false, yes/no or 1/0"
    measures: ClassVar[tuple[str, ...]] = ("log_loss", "accuracy")

    def encode(self, labels: Floats, heads: Records) -> Floats:
        return (labels == 1).astype(np.float64)

    def spelt(self, labels: Floats) -> list[Any]:
        return self.by_target(labels if self.is_provisional else labels == 1)

    def explained(self, outputs: Outputs) -> Floats:
        """The log of the odds."""
        p = np.clip(outputs["probability"], _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.log(p) - np.log1p(-p)

    def score(self, outputs: Outputs, labels: Floats) -> Floats:
        p = outputs["probability"]
        return np.array(
            [surprise(np.where(labels, p, 1 - p), _LEAST_PROBABILITY), (p >= 0.5) == (labels == 1)]
        )

    def label_counts(self, memory: Mapping[str, Floats]) -> dict[str, int]:
        false, true = memory.get("class_counts", (0, 0))
        return {"false": int(false), "true": int(true)}

    def take_counts(self, counts: Mapping[str, int], memory: dict[str, Floats]) -> None:
        memory["class_counts"] = own = np.zeros(2)
        for name, count in counts.items():
            kind, answer = read_label(name)
            own[int(answer == 1)] += count * (kind in self.takes)

    def score_rules(self, rules: Rules, labels: Floats) -> Floats:
        said, is_true = with_fallbacks(rules.said, rules.apply, 1, 0.5)[..., 0], labels[:, 0] == 1
        counts = rules.memory.setdefault("class_counts", np.zeros(2))
        seen = counts.sum() + np.cumsum(rules.is_new) - rules.is_new
        counts += np.bincount(is_true[rules.is_new], minlength=2)
        mean = (said[0] * seen + 1) / (seen + 2)  # by Laplace's rule, so that it is never sure
        hits = (said >= 0.5) == is_true
        given = follow_rules(hits, np.where(is_true, mean, 1 - mean), rules)
        return np.stack([surprise(given, _LEAST_PROBABILITY), hits], axis=1)[..., None]

    def reissue(self, earlier: Floats) -> Floats:
        return np.full_like(earlier, 0.5)


class ZeroOne(YesNo):
    """A prediction holds the probability of 1, and the fields of a number too."""

    name = "zero-one"
    takes = (ZERO, ONE, *ANSWERS)
    measures = (*YesNo.measures, "rmse", "mae")
    is_provisional = True

    @classmethod
    def support(cls, counts: Ints) -> Ints:
        """As good as that of numbers, and so preferred, while other numbers are mere strays."""
        others = counts[:, [MINUS_ONE, WHOLE, NUMBER]].sum(axis=1)
        fits = _STRAYS * others <= np.minimum(counts[:, ZERO], counts[:, ONE])
        return counts[:, NUMBERS].sum(axis=1) * fits

    def fields(self, outputs: Outputs) -> Outputs:
        p, tail = outputs["probability"], (1 - self.settings.value("level")) / 2
        interval = {"lower": 1.0 * (p > 1 - tail), "upper": 1.0 * (p >= tail)}
        if levels := self.settings.quantiles:
            interval["quantiles"] = 1.0 * (p[:, None] > 1 - np.array(levels)[:, None])
        return {"mean": p, "std": np.sqrt(p * (1 - p))} | interval | {"probability": p}

    def score(self, outputs: Outputs, labels: Floats) -> Floats:
        return np.concatenate(
            [super().score(outputs, labels), errors(outputs["probability"], labels)]
        )

    def score_rules(self, rules: Rules, labels: Floats) -> Floats:
        return np.concatenate([super().score_rules(rules, labels), rule_errors(rules, labels)], 1)
