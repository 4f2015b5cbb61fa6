"""Bayesian linear regression (Bishop, section 3.3): ridge with λ = α/β, and its uncertainty.

S⁻¹ = β(λI + ΦᵀΦ), m = βSΦᵀt, and a prediction is N(mᵀφ, 1/β + φᵀSφ).
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from streamreg.compiled import Flags, Floats, Ints
from streamreg.learners import factor
from streamreg.learners.base import DEFAULT_LEVEL, LEARN, PREDICT, Arrays, Events, Feature, Weights
from streamreg.learners.evidence import Search, log_evidence, maximise
from streamreg.learners.factor import predict
from streamreg.learners.posterior import learn
from streamreg.learners.ridge import Ridge
from streamreg.learners.vectors import lean_kernel
from streamreg.settings import Settings

# A model's progress: samples learned, their faded total, when α and β are next estimated, and
# whether β is known.
LEARNED, COUNT, DUE, SCALED = range(4)
# An estimate costs about as much as 2M samples do.
_SAMPLES_PER_FEATURE, _SHORTEST_INTERVAL = 32, 128


class Bayes(Ridge):
    options = ("alpha", "beta", "half_life", "level", "prior")
    outputs = ("mean", "std", "lower", "upper")

    def __init__(self, settings: Settings, features: Sequence[Feature]) -> None:
        super().__init__(settings, features)
        self.quantile = NormalDist().inv_cdf((1 + (settings.level or DEFAULT_LEVEL)) / 2)
        self.estimates = not (settings.alpha and settings.beta)
        self.tied = bool(settings.alpha or settings.beta or settings.prior)

    def blank(self, slots: int) -> Arrays:
        progress = [0.0, 0.0, 2.0 if self.estimates else -1.0, bool(self.settings.beta)]
        return super().blank(slots) | {
            "beta": np.full((slots, self.targets), self._first_scales()[1]),
            "progress": np.tile(progress, (slots, 1)),
        }

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        arrays = models["posterior"], models["data"], models["ridge"], models["beta"]
        rows = events.phi, events.targets, events.slots, events.flags, events.out
        constants = self.prior, self.retention, self.quantile, self._row()
        # Estimating is a kernel of its own, so that it is compiled and set up only when needed.
        done = 0
        while (done := _walk(*arrays, models["progress"], *constants, *rows, done)) > 0:
            self._estimate(models, events.slots[done - 1])

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        posterior, ridge, beta = (models[name][slot] for name in ("posterior", "ridge", "beta"))
        mean, unscaled = factor.mean_and_covariance(posterior, self.width, self.targets)
        count = models["progress"][slot, COUNT]
        figures = {}
        names = [""] if self.tied or self.targets == 1 else [f".{t}" for t in self.settings.target]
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
        super().absorb(models, slot, other_models, other_slot, columns)
        progress = models["progress"][slot]
        progress[[LEARNED, COUNT]] += other_models["progress"][other_slot, [LEARNED, COUNT]]
        if self.estimates and progress[LEARNED] >= 2:
            self._estimate(models, slot)

    def _first_scales(self) -> tuple[float, float]:
        beta = float(self.settings.beta or 1)
        return (self.settings.alpha or 1) / beta, beta

    def _estimate(self, models: Arrays, slot: int) -> None:
        alpha, beta = float(self.settings.alpha or 0), float(self.settings.beta or 0)
        search = Search.of(alpha, beta, self.tied, self.prior, np.empty((self.targets, self.width)))
        posterior, data, progress = (models[n][slot] for n in ("posterior", "data", "progress"))
        if ridge := maximise(posterior, data, models["beta"][slot], progress[COUNT], search):
            models["ridge"][slot], progress[SCALED] = ridge, 1
        used = np.count_nonzero(search.squares[: self.width])
        interval = max(_SAMPLES_PER_FEATURE * used, _SHORTEST_INTERVAL)
        progress[DUE] = progress[LEARNED] + min(interval, math.ceil(progress[COUNT]))


@lean_kernel
def _walk(
    posteriors: Floats,
    data: Floats,
    ridges: Floats,
    betas: Floats,
    progresses: Floats,
    prior: Floats,
    retention: float,
    quantile: float,
    x: Floats,
    phi: Floats,
    targets: Floats,
    slots: Ints,
    flags: Flags,
    out: Floats,
    start: int,
) -> int:
    """Returns the next event once α and β are due to be estimated, or 0 at the end."""
    for i in range(start, len(flags)):
        slot = slots[i]
        posterior, beta, progress = posteriors[slot], betas[slot], progresses[slot]
        if flags[i] & PREDICT:
            leverage = predict(posterior, phi[i], x)
            for k in range(len(beta)):
                mean = x[phi.shape[1] + k]
                std = math.sqrt(1 + leverage) / math.sqrt(beta[k]) if progress[SCALED] else np.nan
                out[i, k] = mean
                out[i, k + len(beta)] = std
                out[i, k + 2 * len(beta)] = mean - quantile * std
                out[i, k + 3 * len(beta)] = mean + quantile * std
        if flags[i] & LEARN:
            ridge = ridges[slot]
            learn(posterior, data[slot], prior, ridge, beta[0], retention, phi[i], targets[i], x)
            progress[LEARNED] += 1
            progress[COUNT] = retention * progress[COUNT] + 1
            if progress[LEARNED] == progress[DUE]:
                return i + 1
    return 0
