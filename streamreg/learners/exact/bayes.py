"""Bayesian linear regression (Bishop, section 3.3): ridge with λ = α/β, and its uncertainty.

S⁻¹ = β(λI + ΦᵀΦ), m = βSΦᵀt, and a prediction is N(mᵀφ, 1/β + φᵀSφ).
"""

import math
from collections.abc import Sequence
from functools import partial
from statistics import NormalDist

import numpy as np

from streamreg.compiled import Floats, Ints, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.base import (
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Rows,
    Weights,
    unpacked,
)
from streamreg.learners.exact import factor
from streamreg.learners.exact.evidence import log_evidence, maximise
from streamreg.learners.exact.factor import predict
from streamreg.learners.exact.posterior import fading, learn, learn_fading
from streamreg.learners.exact.ridge import Ridge
from streamreg.settings import Settings

# A model's progress: samples learned, their faded weight, when α and β are next estimated, and
# whether β is known.
LEARNED, COUNT, DUE, SCALED = range(4)
# The longest wait for an estimate, in samples per feature. One costs about 4 of those.
_LONGEST_WAIT = 128


class Bayes(Ridge):
    options = ("alpha", "beta", "half_life", "level", "prior", "quantiles", "weight")
    outputs = ("mean", "std", "lower", "upper")

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        self.quantile = NormalDist().inv_cdf((1 + settings.value("level")) / 2)
        # α and β, with 0 for each one to estimate; None keeps the estimation from being compiled.
        given = float(settings.alpha or 0), float(settings.beta or 0)
        self.given = None if all(given) else given
        self.keeps_data |= self.given is not None

    @property
    def needs_copies(self) -> bool:
        return self.given is not None  # since α and β are estimated at fixed counts of samples

    def blank(self, slots: int) -> Arrays:
        progress = [0.0, 0.0, 2.0, bool(self.settings.beta)]
        return super().blank(slots) | {
            "beta": np.full((slots, self.targets), self._first_scales()[1]),
            "progress": np.tile(progress, (slots, 1)),
        }

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        return partial(
            _walk,
            models["posterior"],
            models["data"],
            models["ridge"],
            models["beta"],
            models["progress"],
            self.prior,
            self.given,
            self.retention,
            self.quantile,
            unpacked(events),
            events.unseen,
        )

    def quantiles_in(self, out: Floats) -> Floats:
        mean, std = out[:, None, : self.targets], out[:, None, self.targets : 2 * self.targets]
        return mean + np.array([[NormalDist().inv_cdf(level)] for level in self.quantiles]) * std

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        posterior, ridge, beta = (models[name][slot] for name in ("posterior", "ridge", "beta"))
        mean, unscaled = factor.mean_and_covariance(posterior, self.width, self.targets)
        count = models["progress"][slot, COUNT]
        figures = {}
        tied = self.settings.alpha or self.settings.beta or self.settings.prior
        names = [""] if tied or self.targets == 1 else [f".{t}" for t in self.settings.target]
        for name, precision in zip(names, beta.tolist(), strict=False):
            figures[f"alpha{name}"] = self.settings.alpha or float(ridge) * precision
            figures[f"beta{name}"] = precision
        figures["log_evidence"] = log_evidence(
            posterior, self.prior, ridge, beta, count, self.width
        )
        return Weights(mean, unscaled / beta[:, None, None], figures)

    def absorb(
        self, models: Arrays, slot: int, other_models: Arrays, other_slot: int, columns: Ints
    ) -> None:
        progress = models["progress"][slot]
        progress[[LEARNED, COUNT]] += other_models["progress"][other_slot, [LEARNED, COUNT]]
        if self.given is None:
            super().absorb(models, slot, other_models, other_slot, columns)
            return
        posterior, data, beta = (models[name][slot] for name in ("posterior", "data", "beta"))
        for row in factor.rows(other_models["data"][other_slot], columns, self.width, self.targets):
            factor.add_row(posterior, row.copy(), self.width, 1.0)
            factor.add_row(data, row, self.width, 1.0)
        if progress[LEARNED] >= 2:
            ridge = models["ridge"][slot:]
            _estimate(posterior, data, ridge, beta, progress, self.prior, self.given, self.width)

    def _first_scales(self) -> tuple[float, float]:
        beta = float(self.settings.beta or 1)
        return (self.settings.alpha or 1) / beta, beta


@kernel
def _estimate(
    posterior: Floats,
    data: Floats,
    ridge: Floats,
    beta: Floats,
    progress: Floats,
    prior: Floats,
    given: tuple[float, float],
    width: int,
) -> None:
    """Estimate α and β now, and again when the samples have doubled, or sooner."""
    found, used = maximise(posterior, data, prior, beta, progress[COUNT], given, width)
    if found:
        ridge[0], progress[SCALED] = found, 1
    wait = min(math.ceil(progress[COUNT]), progress[LEARNED], _LONGEST_WAIT * max(used, 1))
    progress[DUE] = progress[LEARNED] + wait


@kernel
def _walk(
    posteriors: Floats,
    data: Floats,
    ridges: Floats,
    betas: Floats,
    progresses: Floats,
    prior: Floats,
    given: tuple[float, float] | None,
    retention: float,
    quantile: float,
    rows: Rows,
    unseen: Floats,
) -> None:
    phi, targets, counts, slots, flags, out = rows
    width = phi.shape[1]
    x = scratch(width + targets.shape[1])
    for i in range(len(flags)):
        slot = slots[i]
        posterior, beta, progress = posteriors[slot], betas[slot], progresses[slot]
        if flags[i] & LEARN and retention == 1:
            leverage = learn(posterior, data[slot], phi[i], targets[i], counts[i], x)
        else:
            leverage = predict(posterior, phi[i], x)
        if flags[i] & PREDICT:
            leverage += (unseen[i, 0] + unseen[i, 1]) / ridges[slot]
            leverage = min(leverage, 1e300)  # which a huge row and a flat prior can exceed
            for k in range(len(beta)):
                mean = x[width + k]
                std = math.sqrt(1 + leverage) / math.sqrt(beta[k]) if progress[SCALED] else np.nan
                out[i, k] = mean
                out[i, k + len(beta)] = std
                out[i, k + 2 * len(beta)] = mean - quantile * std
                out[i, k + 3 * len(beta)] = mean + quantile * std
        if flags[i] & LEARN:
            if retention < 1:
                ridge, sample = ridges[slot], (phi[i], targets[i], counts[i])
                learn_fading(posterior, data[slot], prior, ridge, beta[0], retention, *sample)
            kept, weight = fading(retention, counts[i])
            progress[LEARNED] += 1
            progress[COUNT] = kept * progress[COUNT] + weight
            if given is not None and progress[LEARNED] == progress[DUE]:
                _estimate(posterior, data[slot], ridges[slot:], beta, progress, prior, given, width)
