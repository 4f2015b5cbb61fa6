"""The experts' mix as one set of weights, in the user's units."""

from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats, kernel
from streamreg.compiled.records import records
from streamreg.compiled.vectors import add_scaled, dot
from streamreg.learners.adaptive.expert_weights import MOVED, OWN, shares_of
from streamreg.learners.adaptive.number_ensemble import FILTERS, ISSUED, KEY_FILTERS, LEVELS, TALLY
from streamreg.learners.adaptive.number_keyed import pool_ratio
from streamreg.learners.base import Arrays
from streamreg.learners.common.bursts import BURST, answer
from streamreg.learners.common.calibration import CORRECTION, age_of, bias_of
from streamreg.learners.common.kalman import DRIFT
from streamreg.learners.common.noise import NOISE
from streamreg.learners.common.scaler import COLUMN, typical, typical_of_key, unscale


class Posterior(NamedTuple):
    """A model, by target."""

    mean: Floats
    covariance: Floats
    noise: Floats  # a variance
    drift: Floats
    typical: Floats  # by feature


def posterior_alone(models: Arrays, slot: int, numbers: Bools) -> Posterior:
    whole = np.ones(models["m"].shape[2])
    model = _posterior(models, slot, numbers, FILTERS, whole, whole)
    model.mean[:, 0] += [
        *map(bias_of, records(models["corrections"][slot], CORRECTION), model.noise)
    ]
    return model


def key_posterior(models: Arrays, shared: Arrays, slot: int, numbers: Bools) -> Posterior:
    """A key's model: the pool's and its own, averaged by their shares."""
    labels, losses, cohorts = models["labels"][slot], models["losses"][slot], shared["cohorts"]
    shares = np.array([shares_of(labels, losses[t], cohorts[t]) for t in range(len(losses))])
    own_share, ratios = shares[:, OWN].copy(), records(models["ratios"][slot], NOISE)
    has_scale = records(models["start"][slot], COLUMN)["scale"] > 0
    ratio = np.array([*map(pool_ratio, ratios, shares, has_scale)])
    pool = _posterior(shared, 0, numbers, FILTERS, 1 - own_share, ratio)
    own = _posterior(models, slot, numbers, KEY_FILTERS, own_share, own_share)
    usual = typical_of_key(shared["columns"][0], models["columns"][slot], own_share.mean())
    model = Posterior(*map(np.add, pool, own))._replace(typical=usual)
    corrections = records(shared["corrections"], CORRECTION)[:, age_of(labels)]
    model.mean[:, 0] += shares[:, MOVED] * models["offset"][slot]
    model.mean[:, 0] += [*map(bias_of, corrections, model.noise)]
    return model


def _posterior(
    arrays: Arrays, slot: int, numbers: Bools, filters: Floats, share: Floats, ratio: Floats
) -> Posterior:
    """One ensemble's model. For each target, its mean is times `share` and its variances `ratio`.

    The covariance is the one that its predictions' spread holds: the steady filter's.
    """
    m, p, levels, c = (arrays[name][slot] for name in ("m", "p", "levels", "stack_m"))
    tallies, own = records(arrays["tallies"][slot], TALLY), records(arrays["bursts"][slot], BURST)
    answers = map(answer, own, tallies["clock"], tallies["delay"])
    origin, gain, stretch = np.array([*answers]).T
    noise = ratio * stretch**2 * arrays["noise"][slot, :, ISSUED, 0]
    mean, covariance, drift = np.zeros(m.shape[1:]), noise[:, None, None] * p[0], np.zeros(len(c))
    _stack(m, levels, c, filters, share, mean, drift)
    mean *= gain[:, None]
    mean[:, 0] += share * origin
    unscale(records(arrays["columns"][slot], COLUMN), numbers, mean, covariance)
    return Posterior(mean, covariance, noise, drift, typical(arrays["columns"][slot]))


@kernel
def _stack(
    m: Floats,
    levels: Floats,
    c: Floats,
    filters: Floats,
    share: Floats,
    mean: Floats,
    drift: Floats,
) -> None:
    """Add the stack's weights. The drift is the filters', by the sizes of their parts."""
    for t in range(len(share)):
        steady, total = 1.0, 0.0
        for part in c[t, :-LEVELS]:
            steady, total = steady - part, total + abs(part)
        mean[t, 0] = share[t] * dot(c[t, -LEVELS:], levels[t])
        for k in range(len(m)):
            part = share[t] * (c[t, k - 1] if k else steady)
            add_scaled(mean[t], part, m[k, t])
            drift[t] += abs(part) / (total + abs(steady)) * filters[k, DRIFT]
