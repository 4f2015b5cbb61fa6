"""Ridge regression: w = (λI + ΦᵀΦ)⁻¹Φᵀt at every row."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from streamreg.compiled import Flags, Floats, Ints
from streamreg.learners import factor
from streamreg.learners.base import (
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learner,
    Weights,
    unpacked,
)
from streamreg.learners.factor import predict
from streamreg.learners.posterior import learn, prior_factor, rebuild, retention
from streamreg.learners.vectors import copy, lean_kernel, scratch
from streamreg.settings import Settings


class Ridge(Learner):
    options: ClassVar[tuple[str, ...]] = ("l2", "half_life")

    def __init__(self, settings: Settings, features: Sequence[Feature]) -> None:
        super().__init__(settings, features)
        self.retention = retention(settings)
        self.prior = prior_factor(settings, features)

    @property
    def merges(self) -> bool:
        return self.settings.half_life is None

    def blank(self, slots: int) -> Arrays:
        data, posterior = np.zeros_like(self.prior), np.empty_like(self.prior)
        ridge, beta = self._first_scales()
        rebuild(
            posterior,
            data,
            self.prior,
            ridge,
            beta,
            np.empty(self.width + self.targets),
            self.width,
        )
        return {
            "data": np.zeros((slots, len(data))),
            "posterior": np.tile(posterior, (slots, 1)),
            "ridge": np.full(slots, ridge),
        }

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        arrays = models["posterior"], models["data"], models["ridge"]
        _walk(*arrays, self.prior, self.retention, *unpacked(events))

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        mean = np.empty((self.targets, self.width))
        factor.solve(models["posterior"][slot], mean)
        return Weights(mean)

    def widen(self, models: Arrays, narrow: Learner) -> Arrays:
        wide = dict(models)
        for name in ("data", "posterior"):
            wide[name] = factor.widened(models[name], narrow.width, self.width, self.targets)
        added = factor.pivots(self.width, self.targets)[narrow.width :]
        wide["posterior"][:, added] = models["ridge"][:, None]
        return wide

    def absorb(
        self, models: Arrays, slot: int, other_models: Arrays, other_slot: int, columns: Ints
    ) -> None:
        other = other_models["data"][other_slot]
        for row in factor.rows(other, len(columns), columns, self.width, self.targets):
            factor.add_row(models["posterior"][slot], row.copy(), self.width, 1.0)
            factor.add_row(models["data"][slot], row, self.width, 1.0)

    def _first_scales(self) -> tuple[float, float]:
        """λ and β before any sample."""
        return 1.0 if self.settings.l2 is None else max(self.settings.l2, 1e-100), 1.0


@lean_kernel
def _walk(
    posteriors: Floats,
    data: Floats,
    ridges: Floats,
    prior: Floats,
    retention: float,
    phi: Floats,
    targets: Floats,
    slots: Ints,
    flags: Flags,
    out: Floats,
) -> None:
    x = scratch(phi.shape[1] + targets.shape[1])
    for i in range(len(flags)):
        slot = slots[i]
        posterior = posteriors[slot]
        if flags[i] & PREDICT:
            predict(posterior, phi[i], x)
            copy(out[i], x[phi.shape[1] :])
        if flags[i] & LEARN:
            learn(posterior, data[slot], prior, ridges[slot], 1.0, retention, phi[i], targets[i], x)
