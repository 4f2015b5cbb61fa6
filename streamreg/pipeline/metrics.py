"""How good the issued predictions were, beside the baseline's on the same samples."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, kernel
from streamreg.compiled.struct import within
from streamreg.features.history import DAY_AGO, RULES
from streamreg.learners.base import AGAIN, LEARN
from streamreg.model.model import Model
from streamreg.model.samples import Samples
from streamreg.pipeline import ranking
from streamreg.pipeline.cohorts import FIRST, WARM_UP, WORKING, Cohorts
from streamreg.pipeline.latest import SEVERAL, Latest
from streamreg.targets import Outputs, Rules, Target

# A measure has a row for the working model, one for each rule, and two more of ours. A row has,
# for each target, a count and a total, by weight: over all samples, and then over the recent ones.
OURS, OURS_IN_WARM_UP, OURS_AT_FIRST = 0, 1 + len(RULES), 2 + len(RULES)
COUNT, TOTAL, RECENT = range(3)
BINS = 10
_RECENT_DECAY = 1 - 1 / 500
_PAIRS = 400


class Scored(NamedTuple):
    """The samples that were just learned, and how well they had been predicted."""

    records: Ints
    times: Floats
    labels: Floats
    outputs: Outputs
    measures: tuple[str, ...]
    ours: Floats  # measures × samples × targets
    rules: Floats  # the same for each simple rule
    weights: Floats


class Metrics:
    def __init__(self, learned: int, arrays: Mapping[str, Floats]) -> None:
        self.cohorts = Cohorts(learned)
        self.cohorts.load(within(arrays, "cohorts"))
        # `reliability` has, by predicted probability: samples, their sum, and how many were true.
        self.sums = {"reliability": np.zeros((BINS, 3))}
        self.sums |= {name: sums for name, sums in arrays.items() if "." not in name}
        self.latest = Latest()

    @property
    def learned(self) -> int:
        return self.cohorts.learned

    def add(self, samples: Samples, model: Model) -> Scored | None:
        target, before, cohorts = model.target, self.learned, np.empty(samples.size, np.uint8)
        settings = model.settings
        shares_nothing = bool(settings.horizon or (settings.model and not model.keys.shared))
        self.cohorts.assign(samples.block.heads, samples.flags, shares_nothing, cohorts)
        if not len(cohorts := cohorts[: self.learned - before]):
            return None
        learned = samples.where(LEARN)
        # An origin only predicts, so where all are learned each is its own.
        issued = learned if isinstance(learned, slice) else samples.origins[learned]
        block = samples.block[learned]
        labels = target.encode(block.labels, block.heads)
        fields = target.fields(outputs := model.learner.split(samples.out[issued]))
        ours = target.score({**outputs, **fields}, labels)
        is_new = samples.flags[learned] & AGAIN == 0
        rules = Rules(samples.baseline[issued], self._rules(model), is_new, self.sums)
        by_rule, has_ids = target.score_rules(rules, labels), bool(model.settings.id)
        counted = block.heads["weight"].copy(), cohorts
        for m, measure in enumerate(target.measures):
            _add(self._sums(measure, model), m, ours, by_rule, *counted, has_ids)
        if "lower" in fields:
            covered = _covered(fields["lower"], fields["upper"], labels)[None]
            _add(self._sums("coverage", model), 0, covered, by_rule[:0], *counted, has_ids)
        if "probability" in fields:
            judged = fields["probability"].copy(), labels, *counted
            _bin(self.sums["reliability"], *judged)
            ranking.add(self.sums, *judged)
        if target.has_classes:
            self._confuse(np.c_[labels, fields["class"]][cohorts & WORKING != 0])
        self.latest.add(block, labels, fields, rules.said, self.learned, model)
        records, times = block.heads["record"], block.heads["time"]
        return Scored(records, times, labels, outputs, target.measures, ours, by_rule, counted[0])

    def summary(self, model: Model) -> dict[str, Any]:
        """The baseline is the rule that is best by each measure, in hindsight."""
        target, names = model.target, model.settings.target

        def means(measure: str, recent: bool = False) -> Floats:
            """For each row, and each target."""
            sums = self._sums(measure, model)[..., RECENT * recent :]
            with np.errstate(invalid="ignore"):
                return (sums[..., TOTAL] / sums[..., COUNT]) ** (0.5 if measure == "rmse" else 1)

        def best(measure: str) -> Ints:
            sums = self._sums(measure, model)[1 : 1 + self._rules(model), :, COUNT]
            losses = means(measure)[1 : 1 + len(sums)] * (-1 if measure == "accuracy" else 1)
            # In a state that was migrated, the newer rules have not seen the same samples.
            return 1 + np.where(sums > 0.9 * sums[0], losses, np.inf).argmin(axis=0)

        def shown(measure: str, whose: Ints | int = OURS, recent: bool = False) -> Any:
            values = means(measure, recent)[whose, np.arange(len(names))].tolist()
            return by_target([None if math.isnan(value) else value for value in values])

        def by_target(values: list[Any]) -> Any:
            return dict(zip(names, values, strict=True)) if values[1:] else values[0]

        def apart(whose: int, cohorts: int) -> dict[str, Any]:
            samples = int(self.cohorts.sizes[cohorts])
            return {"samples": samples} | {name: shown(name, whose) for name in measures}

        measures = [*target.measures, *["coverage"] * ("lower" in self._fields(model))]
        scores, loss = {name: shown(name) for name in measures}, target.loss
        recent = {loss: shown(loss, OURS, True), "baseline": shown(loss, best(loss), True)}
        if "coverage" in measures:
            recent["coverage"] = shown("coverage", OURS, True)
        if "probability" in self._fields(model):
            scores |= ranking.scores(self.sums)
        if counts := self.label_counts(model):
            scores["label_counts"] = counts
        baseline = {name: shown(name, best(name)) for name in target.measures}
        baseline["rule"] = by_target([RULES[rule - 1] for rule in best(target.measures[0])])
        scores |= {"baseline": baseline, "recent": recent}
        scores["warm_up"] = apart(OURS_IN_WARM_UP, WARM_UP)
        if model.settings.weight:
            scores["weight"] = float(self._sums(loss, model)[OURS, 0, COUNT])
        if model.settings.id:
            scores["first"] = apart(OURS_AT_FIRST, WORKING | FIRST)
        if model.settings.time:
            scores["same_time_share"] = self.same_time_share
        return scores | model.learner.scores(model.keys.shared)

    @property
    def same_time_share(self) -> float:
        """Of the predictions: those that followed a label of their own time."""
        return self.cohorts.same_time / max(self.cohorts.timed, 1)

    def label_counts(self, model: Model) -> dict[str, int]:
        """By class, or of false and true."""
        return model.target.label_counts(self.sums)

    def change_type(self, old: Target, new: Target) -> None:
        new.take_counts(old.label_counts(self.sums), self.sums)

    def saved(self) -> dict[str, Floats]:
        cohorts = {f"cohorts.{name}": array for name, array in self.cohorts.state().items()}
        return {name: sums for name, sums in sorted(self.sums.items()) if sums.any()} | cohorts

    def plots(self, model: Model, rule: str) -> dict[str, Any]:
        """With the latest samples since the last call."""
        plots: dict[str, Any] = {"samples": self.latest.take(model, self._fields(model), rule)}
        if model.target.has_classes:
            plots["confusions"] = self._confusions(model.target.classes)
        elif "log_loss" in model.target.measures:
            plots["reliability"] = self.sums["reliability"].tolist()
        return plots

    @staticmethod
    def _rules(model: Model) -> int:
        """How many of them apply."""
        return len(RULES) if model.settings.time else DAY_AGO

    @staticmethod
    def _fields(model: Model) -> list[str]:
        """Those that are one number a prediction."""
        fields = model.target.fields(model.learner.split(np.zeros((0, model.learner.out_width))))
        return [name for name in fields if name not in SEVERAL]

    def _sums(self, measure: str, model: Model) -> Floats:
        if measure not in self.sums:
            self.sums[measure] = np.zeros(
                (OURS_AT_FIRST + 1, len(model.settings.target), 2 * RECENT)
            )
        return self.sums[measure]

    def _confuse(self, pairs: Floats) -> None:
        """Each is a label, and the class that was predicted."""
        pairs = pairs[~np.isnan(pairs[:, 1])].astype(np.int64)
        counts = self.sums.get("confusions", np.zeros((0, 0)))
        counts = np.pad(counts, (0, max(pairs.max(initial=-1) + 1 - len(counts), 0)))
        np.add.at(counts, tuple(pairs.T), 1)
        self.sums["confusions"] = counts

    def _confusions(self, classes: list[str]) -> list[tuple[str, str, int]]:
        """The commonest pairs of a label and the class that was predicted, with their counts."""
        counts = self.sums.get("confusions", np.zeros((0, 0)))
        order = np.argsort(-counts, axis=None, kind="stable")[
            : min(np.count_nonzero(counts), _PAIRS)
        ]
        pairs = zip(*np.unravel_index(order, counts.shape), strict=True) if len(order) else ()
        return [(classes[label], classes[said], int(counts[label, said])) for label, said in pairs]


def scored_samples(summary: Mapping[str, Any]) -> int:
    """How many a summary's headline is of. One of an earlier release has no warm-up."""
    return summary["learned"] - summary.get("warm_up", {}).get("samples", 0)


def baseline_rule(summary: Mapping[str, Any]) -> str:
    """Of the first target."""
    rule = summary["baseline"]["rule"]
    return rule if isinstance(rule, str) else next(iter(rule.values()))


def scored_weight(summary: Mapping[str, Any]) -> float:
    return summary.get("weight", scored_samples(summary))


def _covered(lower: Floats, upper: Floats, labels: Floats) -> Floats:
    return np.where(np.isnan(lower), np.nan, (lower <= labels) & (labels <= upper))


@kernel
def _add(
    sums: Floats,
    m: int,
    ours: Floats,
    rules: Floats,
    weights: Floats,
    cohorts: Flags,
    has_ids: bool,
) -> None:
    """The scores by measure m."""
    _accumulate(sums[OURS], ours[m], weights, cohorts, WORKING)
    for rule in range(len(rules)):
        _accumulate(sums[1 + rule], rules[rule, m], weights, cohorts, WORKING)
    _accumulate(sums[OURS_IN_WARM_UP], ours[m], weights, cohorts, WARM_UP)
    if has_ids:
        _accumulate(sums[OURS_AT_FIRST], ours[m], weights, cohorts, FIRST)


@kernel
def _accumulate(sums: Floats, scores: Floats, weights: Floats, cohorts: Flags, cohort: int) -> None:
    """In order, so that batching changes no bit. A NaN is no score."""
    for k in range(len(sums)):
        own = sums[k]
        count, total, recent, recent_total = own[0], own[1], own[2], own[3]
        for i in range(len(scores)):
            if cohorts[i] & cohort and not np.isnan(scores[i, k]):
                score = weights[i] * scores[i, k]
                count, total = count + weights[i], total + score
                recent = _RECENT_DECAY * recent + weights[i]
                recent_total = _RECENT_DECAY * recent_total + score
        own[0], own[1], own[2], own[3] = count, total, recent, recent_total


@kernel
def _bin(
    reliability: Floats, probabilities: Floats, labels: Floats, weights: Floats, cohorts: Flags
) -> None:
    for i, weight in enumerate(weights):
        if cohorts[i] & WORKING:
            p = probabilities[i, 0]
            row = reliability[min(int(p * BINS), BINS - 1)]
            row[0], row[1] = row[0] + weight, row[1] + weight * p
            row[2] += weight * labels[i, 0]
