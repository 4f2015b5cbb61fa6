"""Ridge regression: w = (λI + ΦᵀΦ)⁻¹Φᵀt at every row."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from streamreg.compiled import Floats, Ints, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import copy
from streamreg.learners.base import (
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learner,
    Rows,
    Weights,
    unpacked,
)
from streamreg.learners.exact import factor
from streamreg.learners.exact.factor import predict
from streamreg.learners.exact.posterior import learn, learn_fading, prior_factor, rebuild, retention
from streamreg.settings import Settings


class Ridge(Learner):
    options: ClassVar[tuple[str, ...]] = ("l2", "half_life", "weight")

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        self.retention = retention(settings)
        self.prior = prior_factor(settings, features)
        self.keeps_data = settings.half_life is not None

    @property
    def merges(self) -> bool:
        return self.settings.half_life is None

    def blank(self, slots: int) -> Arrays:
        return {
            "data": np.zeros((slots, len(self.prior) * self.keeps_data)),
            "posterior": np.tile(self._unlearned(), (slots, 1)),
            "ridge": np.full(slots, self._first_scales()[0]),
        }

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        arrays = models["posterior"], models["data"], models["ridge"]
        return partial(_walk, *arrays, self.prior, self.retention, unpacked(events))

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        mean = np.empty((self.targets, self.width))
        factor.solve(models["posterior"][slot], mean)
        return Weights(mean)

    def widen(self, models: Arrays, narrow: Learner) -> Arrays:
        wide = dict(models)
        for name in ("posterior", "data") if self.keeps_data else ("posterior",):
            wide[name] = factor.widened(models[name], narrow.width, self.width, self.targets)
        added = factor.pivots(self.width, self.targets)[narrow.width :]
        wide["posterior"][:, added] = models["ridge"][:, None]
        return wide

    def absorb(
        self, models: Arrays, slot: int, other_models: Arrays, other_slot: int, columns: Ints
    ) -> None:
        posterior, other = models["posterior"][slot], other_models["posterior"][other_slot]
        for row in factor.rows(other, columns, self.width, self.targets):
            factor.add_row(posterior, row, self.width, 1.0)
        # Both held the prior. Taking one of two copies out at most halves a pivot, so it is stable.
        prior = factor.rows(self._unlearned(), np.arange(self.width), self.width, self.targets)
        for row in prior[columns]:
            factor.add_row(posterior, row, self.width, -1.0)

    def _unlearned(self) -> Floats:
        posterior, x = np.empty_like(self.prior), np.empty(self.width + self.targets)
        ridge, beta = self._first_scales()
        rebuild(posterior, np.zeros_like(posterior), self.prior, ridge, beta, x, self.width)
        return posterior

    def _first_scales(self) -> tuple[float, float]:
        """λ and β before any sample."""
        return max(float(self.settings.value("l2")), 1e-100), 1.0


@kernel
def _walk(
    posteriors: Floats,
    data: Floats,
    ridges: Floats,
    prior: Floats,
    retention: float,
    rows: Rows,
) -> None:
    phi, targets, counts, slots, flags, out = rows
    x = scratch(phi.shape[1] + targets.shape[1])
    for i in range(len(flags)):
        slot, learns = slots[i], flags[i] & LEARN
        posterior, ridge = posteriors[slot], ridges[slot]
        if learns and retention == 1:
            learn(posterior, data[slot], phi[i], targets[i], counts[i], x)
        else:
            predict(posterior, phi[i], x)
        if flags[i] & PREDICT:
            copy(out[i], x[phi.shape[1] :])
        if learns and retention < 1:
            sample = phi[i], targets[i], counts[i]
            learn_fading(posterior, data[slot], prior, ridge, 1.0, retention, *sample)
