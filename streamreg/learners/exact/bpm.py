"""The Bayes Point Machine: a label is true when wᵀφ plus Gaussian noise is at least 0.

P(true) = NormalCDF(mᵀφ / √(φᵀSφ + noise variance)). Assumed-density filtering fixes each label's
site when it arrives. With a window, the latest sites are revised by EP before they are settled.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from streamreg.compiled import Floats, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import copy
from streamreg.learners.base import (
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learned,
    Learner,
    Rows,
    Weights,
    unpacked,
)
from streamreg.learners.exact import factor
from streamreg.learners.exact.factor import add_row, forget, predict
from streamreg.learners.exact.posterior import fading, prior_factor, rebuild, retention
from streamreg.learners.exact.sites import (
    LABEL,
    MEASUREMENT,
    PRECISION,
    add_sites,
    log_evidence,
    match,
    measure,
    measure_and_predict,
    sweep,
)
from streamreg.learners.probit import normal_cdf
from streamreg.settings import Settings

# After each label, the window is swept until no site moves by this many standard deviations.
_CONVERGED, _MOST_SWEEPS = 1e-3, 8


class Bpm(Learner):
    options = ("noise_variance", "window", "half_life", "prior", "weight")
    family = "yes-no"
    outputs = ("probability",)
    refines = True

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        self.noise = float(settings.value("noise_variance"))
        self.retention = retention(settings)
        self.window = settings.window or 0
        self.revises = bool(settings.window or settings.half_life)
        self.prior = prior_factor(settings, features)
        pivots = factor.pivots(self.width, 1)
        self.prior[pivots[self.prior[pivots] == 0]] = 1

    @property
    def needs_copies(self) -> bool:
        return True

    def blank(self, slots: int) -> Arrays:
        models = {"posterior": np.tile(self.prior, (slots, 1))}
        if self.revises:
            models["settled"] = np.zeros((slots, len(self.prior)))
            models["sites"] = np.zeros((slots, self.window, self.width - LABEL))
            models["count"] = np.zeros(slots)
        if self.window and self.settings.weight:
            models["weights"] = np.zeros((slots, self.window))
        return models

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        rows = unpacked(events), events.unseen
        if self.revises:
            arrays = models["posterior"], models["settled"], models["sites"], models["count"]
            weights = models.get("weights", np.zeros((len(models["count"]), 0)))
            rest = self.prior, self.noise, self.retention, np.empty_like(self.prior)
            return partial(_walk_revising, *arrays, weights, *rest, *rows)
        return partial(_walk, models["posterior"], self.noise, *rows)

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        mean, covariance = factor.mean_and_covariance(models["posterior"][slot], self.width, 1)
        return Weights(mean, covariance[None])

    def widen(self, models: Arrays, narrow: Learner) -> Arrays:
        wide = dict(models)
        for name in models.keys() & {"posterior", "settled"}:
            wide[name] = factor.widened(models[name], narrow.width, self.width, 1)
        wide["posterior"][:, factor.pivots(self.width, 1)[narrow.width :]] = 1
        if self.revises:
            added = [narrow.width] * (self.width - narrow.width)
            wide["sites"] = np.ascontiguousarray(np.insert(models["sites"], added, 0, axis=2))
        return wide

    def refine(
        self, models: Arrays, shared: Arrays, slot: int, learned: Learned, passes: int
    ) -> dict[str, float]:
        phi, targets, weights = learned
        sites = np.column_stack([phi, targets, np.zeros((len(phi), 2))])
        posterior, x = models["posterior"][slot], np.empty(self.width + 1)
        posterior[:] = self.prior
        for _ in range(passes):
            sweep(posterior, self.prior, sites, weights, 0, self.noise, self.retention, x)
        if self.revises:
            older = max(len(sites) - self.window, 0)
            models["settled"][slot], models["count"][slot] = 0, len(sites)
            add_sites(models["settled"][slot], sites[:older], x)
            places = np.arange(older, len(sites)) % max(self.window, 1)
            models["sites"][slot, places] = sites[older:]
            if "weights" in models:
                models["weights"][slot, places] = weights[older:]
        if self.settings.half_life or (weights != 1).any():
            return {}  # parts of labels have no joint probability
        return {"log_evidence": log_evidence(posterior, self.prior, sites, self.noise, x)}


@inlined
def _widened(probability: float, mean: float, variance: float, unseen: Floats) -> float:
    """With the prior's variance of 1 for each weight that the model does not have yet."""
    added = unseen[0] + unseen[1]
    return normal_cdf(mean / math.sqrt(variance + added)) if added else probability


@kernel
def _walk(
    posteriors: Floats,
    noise: float,
    rows: Rows,
    unseen: Floats,
) -> None:
    phi, targets, sample_weights, slots, flags, out = rows
    width = phi.shape[1]
    # A site waits for the next event, whose prediction can share its pass over the factor.
    x, site, precision, owner = scratch(width + 1), scratch(width + 1), 0.0, 0
    for i in range(len(flags)):
        if precision and slots[i] != owner:
            add_row(posteriors[owner], site, width, precision)
            precision = 0.0
        owner = slots[i]
        variance = measure_and_predict(posteriors[owner], site, precision, phi[i], x)
        copy(site, phi[i])
        label = targets[i, 0] if flags[i] & LEARN else 0.0
        probability, precision, site[width] = match(x[-1], variance, noise, label)
        if flags[i] & PREDICT:
            out[i, 0] = _widened(probability, x[-1], variance + noise, unseen[i])
        precision = precision * sample_weights[i] if flags[i] & LEARN else 0.0
    if precision:
        add_row(posteriors[owner], site, width, precision)


@kernel
def _walk_revising(
    posteriors: Floats,
    settleds: Floats,
    rings: Floats,
    counts: Floats,
    weights: Floats,
    prior: Floats,
    noise: float,
    retention: float,
    base: Floats,
    rows: Rows,
    unseen: Floats,
) -> None:
    """The posterior is the prior, the settled sites, and a ring of sites that EP still revises."""
    phi, targets, sample_weights, slots, flags, out = rows
    width, window = phi.shape[1], rings.shape[1]
    x = scratch(width + 1)
    for i in range(len(flags)):
        slot = slots[i]
        posterior, settled, ring = posteriors[slot], settleds[slot], rings[slot]
        variance = predict(posterior, phi[i], x)
        label = targets[i, 0] if flags[i] & LEARN else 0.0
        probability, precision, measurement = match(x[-1], variance, noise, label)
        if flags[i] & PREDICT:
            out[i, 0] = _widened(probability, x[-1], variance + noise, unseen[i])
        if not flags[i] & LEARN:
            continue
        kept, weight = fading(retention, sample_weights[i])
        forget(settled, width, len(x), kept)
        for n in range(window):
            ring[n, PRECISION] *= kept
        count, precision = int(counts[slot]), weight * precision
        if weights.shape[1]:
            weights[slot, count % window] = sample_weights[i]
        counts[slot] += 1
        if window:
            site = ring[count % window]
            measure(settled, site[:LABEL], site[PRECISION], site[MEASUREMENT], x)
            copy(site, phi[i])
            site[LABEL], site[PRECISION], site[MEASUREMENT] = label, precision, measurement
        else:
            measure(settled, phi[i], precision, measurement, x)
        rebuild(base, settled, prior, 1.0, 1.0, x, width)
        sites = ring[: count + 1]
        copy(posterior, base)
        add_sites(posterior, sites, x)
        for _ in range(_MOST_SWEEPS if window else 0):
            moved = sweep(posterior, base, sites, weights[slot], count + 1, noise, retention, x)
            if moved < _CONVERGED:
                break
