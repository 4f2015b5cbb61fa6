"""How good the issued predictions were beside the baseline's, and the latest ones for plots."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamreg.compiled import Floats, Ints, lean_kernel
from streamreg.features.values import Heads, field_code
from streamreg.learners.base import LEARN
from streamreg.pipeline.model import Model
from streamreg.pipeline.samples import Samples

# Each measure has, for each target, these sums over all samples and then over the recent ones.
COUNT, OURS, BASELINE, RECENT = range(4)
BINS = 10
_RECENT_DECAY = 1 - 1 / 500
_PLOTTED, _PLOTTED_INPUTS = 128, 2


class Metrics:
    def __init__(self, learned: int, sums: Mapping[str, Floats]) -> None:
        self.learned = learned
        # `reliability` has, by predicted probability: samples, their sum, and how many were true.
        self.sums = {"reliability": np.zeros((BINS, 3)), **sums}
        self.latest: dict[str, list[Any]] = {}  # no part of the state

    def add(self, samples: Samples, model: Model) -> None:
        learned, target = samples.where(LEARN), model.target
        if not len(labels := target.encode(samples.labels[learned])):
            return
        origins = samples.origins[learned]
        issued = slice(None) if (origins == np.arange(len(origins))).all() else origins
        out = samples.out[issued][: len(labels)]
        ours = target.score(out[:, : labels.shape[1]], labels)
        theirs = target.score(samples.baseline[issued][: len(labels)], labels)
        scores, fields = (
            dict(zip(target.measures, zip(ours, theirs, strict=True), strict=True)),
            model.outputs(out),
        )
        if "lower" in fields:
            covered = np.where(np.isnan(fields["lower"]), np.nan, 1.0)
            covered *= (fields["lower"] <= labels) & (labels <= fields["upper"])
            scores["coverage"] = covered, covered
        for name, pair in scores.items():
            _accumulate(self._sums(name, model), *pair)
        if "probability" in fields:
            _bin(self.sums["reliability"], fields["probability"][:, 0].copy(), labels[:, 0].copy())
        self.learned += len(labels)
        self._keep_latest(samples, samples.heads[learned][-_PLOTTED:], labels, fields, model)

    def summary(self, model: Model) -> dict[str, Any]:
        def mean(measure: str, part: int, recent: bool = False) -> Any:
            power, at = 0.5 if measure == "rmse" else 1, RECENT * recent
            rows = self._sums(measure, model)[:, at:].tolist()
            values = [(row[part] / row[COUNT]) ** power if row[COUNT] else None for row in rows]
            return (
                dict(zip(model.settings.target, values, strict=True)) if values[1:] else values[0]
            )

        measures, loss = model.target.measures, model.target.measures[0]
        scores = {name: mean(name, OURS) for name in measures}
        recent = {loss: mean(loss, OURS, True), "baseline": mean(loss, BASELINE, True)}
        if "lower" in model.outputs(np.zeros((0, model.out_width))):
            scores["coverage"], recent["coverage"] = (
                mean("coverage", OURS, r) for r in (False, True)
            )
        if counts := self.label_counts(model):
            scores["label_counts"] = counts
        return scores | {
            "baseline": {name: mean(name, BASELINE) for name in measures},
            "recent": recent,
        }

    def label_counts(self, model: Model) -> dict[str, int]:
        """By class, if the target has classes."""
        if "log_loss" not in model.target.measures:
            return {}
        count, _, true = self.sums["reliability"].sum(axis=0).tolist()
        return {"false": int(count - true), "true": int(true)}

    def saved(self) -> dict[str, Floats]:
        return {name: sums for name, sums in sorted(self.sums.items()) if sums.any()}

    def plots(self, model: Model) -> dict[str, Any]:
        """Columns of the latest samples since the last call, for the first target."""
        names = ["sample", "outcome", *(f"input_{n + 1}" for n in range(_PLOTTED_INPUTS))]
        names += [
            *model.outputs(np.zeros((0, model.out_width))),
            *["key_hash"] * bool(model.settings.key),
        ]
        plots: dict[str, Any] = {"samples": self.latest or {name: [] for name in names}}
        self.latest = {}
        if "log_loss" in model.target.measures:
            plots["reliability"] = self.sums["reliability"].tolist()
        return plots

    def _sums(self, measure: str, model: Model) -> Floats:
        return self.sums.setdefault(measure, np.zeros((len(model.settings.target), 2 * RECENT)))

    def _keep_latest(
        self,
        samples: Samples,
        heads: Heads,
        labels: Floats,
        fields: Mapping[str, Floats],
        model: Model,
    ) -> None:
        count = len(heads)
        columns = {
            "sample": np.arange(self.learned - count, self.learned) + 1.0,
            "outcome": labels[-count:, 0],
        }
        numbers = model.first_numbers(_PLOTTED_INPUTS)
        for n in range(_PLOTTED_INPUTS):
            columns[f"input_{n + 1}"] = found = np.full(count, np.nan)
            if n < len(numbers):
                _find(
                    heads,
                    samples.values.codes,
                    samples.values.numbers,
                    field_code(numbers[n]),
                    found,
                )
        columns |= {name: values[-count:, 0] for name, values in fields.items()}
        if model.settings.key:
            columns["key_hash"] = heads["key"]
        earlier = self.latest if self.latest.keys() == columns.keys() else {}
        self.latest = {n: (earlier.get(n, []) + c.tolist())[-_PLOTTED:] for n, c in columns.items()}


@lean_kernel
def _accumulate(sums: Floats, ours: Floats, baseline: Floats) -> None:
    """In order, so that batching changes no bit. A NaN is no score."""
    for k in range(len(sums)):
        count, total, other, recent, recent_total, recent_other = sums[k]
        for i in range(len(ours)):
            if not np.isnan(ours[i, k]):
                count, total, other = count + 1, total + ours[i, k], other + baseline[i, k]
                recent = _RECENT_DECAY * recent + 1
                recent_total = _RECENT_DECAY * recent_total + ours[i, k]
                recent_other = _RECENT_DECAY * recent_other + baseline[i, k]
        for column, value in enumerate((count, total, other, recent, recent_total, recent_other)):
            sums[k, column] = value


@lean_kernel
def _bin(reliability: Floats, probabilities: Floats, labels: Floats) -> None:
    for i in range(len(labels)):
        row = reliability[min(int(probabilities[i] * BINS), BINS - 1)]
        row[0], row[1], row[2] = row[0] + 1, row[1] + probabilities[i], row[2] + labels[i]


@lean_kernel
def _find(heads: Heads, codes: Ints, numbers: Floats, code: int, found: Floats) -> None:
    for i in range(len(heads)):
        for c in range(heads[i].first, heads[i].last):
            if codes[c] == code:
                found[i] = numbers[c]
