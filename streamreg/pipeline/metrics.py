"""How good the issued predictions were beside the baseline's, and the latest ones for plots."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg import learners
from streamreg.compiled import Floats, Ints, kernel
from streamreg.features.block import Block, field_code
from streamreg.features.history import DAY_AGO, RULES
from streamreg.learners.base import LEARN
from streamreg.model.model import Model
from streamreg.model.samples import Samples
from streamreg.pipeline import examples
from streamreg.targets import Outputs

# A measure has, for us and then each rule, and for each target, a count and a total: over all
# samples, and then over the recent ones.
OURS = 0
COUNT, TOTAL, RECENT = range(3)
BINS = 10
_RECENT_DECAY = 1 - 1 / 500
_PLOTTED, _PLOTTED_INPUTS, _PAIRS = 128, 2, 400


class Scored(NamedTuple):
    """The samples that were just learned, and how well they had been predicted."""

    records: Ints
    labels: Floats
    outputs: Outputs
    measures: tuple[str, ...]
    ours: Floats  # measures × samples × targets
    rules: Floats  # the same for each simple rule


class Metrics:
    def __init__(self, learned: int, sums: Mapping[str, Floats]) -> None:
        self.learned = learned
        # `reliability` has, by predicted probability: samples, their sum, and how many were true.
        self.sums = {"reliability": np.zeros((BINS, 3)), **sums}
        self.latest: dict[str, list[Any]] = {}  # no part of the state

    def add(self, samples: Samples, model: Model) -> Scored | None:
        learned, target = samples.where(LEARN), model.target
        block = samples.block[learned]
        if not len(labels := target.encode(block.labels, block.heads["label_code"])):
            return None
        origins = samples.origins[learned]
        issued = slice(len(labels)) if (origins == np.arange(len(origins))).all() else origins
        fields = target.fields(outputs := model.learner.split(samples.out[issued]))
        rules = samples.baseline[issued].reshape(len(labels), len(RULES), -1).swapaxes(0, 1)
        by_rule = target.score_rules(rules[: self._rules(model)], labels, self.sums)
        scored = target.score({**outputs, **fields}, labels)
        for m, ours in enumerate(scored):
            sums = self._sums(target.measures[m], model)
            for whose, scores in enumerate([ours, *by_rule[:, m]]):
                _accumulate(sums[whose], np.ascontiguousarray(scores))
        if "lower" in fields:
            covered = np.where(np.isnan(fields["lower"]), np.nan, 1.0)
            covered *= (fields["lower"] <= labels) & (labels <= fields["upper"])
            _accumulate(self._sums("coverage", model)[OURS], covered)
        if "probability" in fields:
            _bin(self.sums["reliability"], fields["probability"][:, 0].copy(), labels[:, 0].copy())
        if target.has_classes:
            self._confuse(labels[:, 0], fields["class"][:, 0])
        self.learned += len(labels)
        self._keep_latest(block[-_PLOTTED:], labels, fields, model)
        return Scored(block.heads["record"], labels, outputs, target.measures, scored, by_rule)

    def summary(self, model: Model) -> dict[str, Any]:
        """The baseline is the rule that is best by each measure, in hindsight."""
        target, names = model.target, model.settings.target

        def means(measure: str, recent: bool = False) -> Floats:
            """For us and each rule, and each target."""
            sums = self._sums(measure, model)[: 1 + self._rules(model), :, RECENT * recent :]
            with np.errstate(invalid="ignore"):
                return (sums[..., TOTAL] / sums[..., COUNT]) ** (0.5 if measure == "rmse" else 1)

        def best(measure: str) -> Ints:
            sums = self._sums(measure, model)[1 : 1 + self._rules(model), :, COUNT]
            losses = means(measure)[1:] * (-1 if measure == "accuracy" else 1)
            # In a state that was migrated, the newer rules have not seen the same samples.
            return 1 + np.where(sums >= np.maximum(0.9 * sums[0], 1), losses, np.inf).argmin(axis=0)

        def shown(measure: str, whose: Ints | int = OURS, recent: bool = False) -> Any:
            values = means(measure, recent)[whose, np.arange(len(names))].tolist()
            return by_target([None if math.isnan(value) else value for value in values])

        def by_target(values: list[Any]) -> Any:
            return dict(zip(names, values, strict=True)) if values[1:] else values[0]

        scores, loss = {name: shown(name) for name in target.measures}, target.loss
        recent = {loss: shown(loss, OURS, True), "baseline": shown(loss, best(loss), True)}
        if "lower" in self._fields(model):
            scores["coverage"], recent["coverage"] = (
                shown("coverage", OURS, r) for r in (False, True)
            )
        if counts := self.label_counts(model):
            scores["label_counts"] = counts
        baseline = {name: shown(name, best(name)) for name in target.measures}
        baseline["rule"] = by_target([RULES[rule - 1] for rule in best(target.measures[0])])
        return scores | {"baseline": baseline, "recent": recent}

    def label_counts(self, model: Model) -> dict[str, int]:
        """By class, if the target has classes."""
        if model.target.has_classes:
            counts = self.sums.get("class_counts", np.zeros(0)).astype(int).tolist()
            return dict(zip(model.target.classes, counts, strict=False))
        if "log_loss" not in model.target.measures:
            return {}
        count, _, true = self.sums["reliability"].sum(axis=0).tolist()
        return {"false": int(count - true), "true": int(true)}

    def saved(self) -> dict[str, Floats]:
        return {name: sums for name, sums in sorted(self.sums.items()) if sums.any()}

    def plots(self, model: Model) -> dict[str, Any]:
        """Columns of the latest samples since the last call, for the first target."""
        names = ["sample", "outcome", *(f"input_{n + 1}" for n in range(_PLOTTED_INPUTS))]
        names += [*self._fields(model), *["key_hash"] * bool(model.settings.key)]
        plots: dict[str, Any] = {"samples": self.latest or {name: [] for name in names}}
        self.latest = {}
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
        return [name for name in fields if name != "probabilities"]

    def _sums(self, measure: str, model: Model) -> Floats:
        if measure not in self.sums:
            self.sums[measure] = np.zeros((1 + len(RULES), len(model.settings.target), 2 * RECENT))
        return self.sums[measure]

    def _confuse(self, labels: Floats, predicted: Floats) -> None:
        pairs = np.c_[labels, predicted][~np.isnan(predicted)].astype(np.int64)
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

    def _keep_latest(
        self, block: Block, labels: Floats, fields: Mapping[str, Floats], model: Model
    ) -> None:
        count, cells, numbers = block.size, block.cells(), model.vocabulary.having("numbers")
        columns = {
            "sample": np.arange(self.learned - count, self.learned) + 1.0,
            "outcome": labels[-count:, 0],
        }
        for n in range(_PLOTTED_INPUTS):
            columns[f"input_{n + 1}"] = found = np.full(count, np.nan)
            if n < len(numbers):
                own = cells.codes == field_code(numbers[n])
                found[cells.rows[own]] = cells.numbers[own]
        columns |= {
            name: values[-count:, 0] for name, values in fields.items() if name != "probabilities"
        }
        if model.settings.key:
            columns["key_hash"] = block.heads["key"]
        earlier = self.latest if self.latest.keys() - {"records"} == columns.keys() else {}
        self.latest = {n: (earlier.get(n, []) + c.tolist())[-_PLOTTED:] for n, c in columns.items()}
        if model.name == learners.DEFAULT:
            kept = earlier.get("records", [])
            self.latest["records"] = examples.latest(kept, block, model.settings)


@kernel
def _accumulate(sums: Floats, scores: Floats) -> None:
    """In order, so that batching changes no bit. A NaN is no score."""
    for k in range(len(sums)):
        own = sums[k]
        count, total, recent, recent_total = own[0], own[1], own[2], own[3]
        for i in range(len(scores)):
            if not np.isnan(scores[i, k]):
                count, total = count + 1, total + scores[i, k]
                recent = _RECENT_DECAY * recent + 1
                recent_total = _RECENT_DECAY * recent_total + scores[i, k]
        own[0], own[1], own[2], own[3] = count, total, recent, recent_total


@kernel
def _bin(reliability: Floats, probabilities: Floats, labels: Floats) -> None:
    for i in range(len(labels)):
        row = reliability[min(int(probabilities[i] * BINS), BINS - 1)]
        row[0], row[1], row[2] = row[0] + 1, row[1] + probabilities[i], row[2] + labels[i]
