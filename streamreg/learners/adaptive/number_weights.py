"""The experts' mix as one set of weights, in the user's units."""

from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats, lean_kernel
from streamreg.learners.adaptive.expert_weights import MOVED, OWN, POOLED, shares_of
from streamreg.learners.adaptive.kalman import DRIFT, records
from streamreg.learners.adaptive.number_ensemble import FILTERS, ISSUED, KEY_FILTERS, LEVELS
from streamreg.learners.adaptive.scaler import COLUMN, typical, typical_of_key, unscale
from streamreg.learners.base import Arrays
from streamreg.learners.vectors import add_scaled, dot


class Posterior(NamedTuple):
    """A model, by target."""

    mean: Floats
    covariance: Floats
    noise: Floats  # a variance
    drift: Floats
    typical: Floats  # by feature


def posterior(
    arrays: Arrays, slot: int, numbers: Bools, filters: Floats, share: Floats
) -> Posterior:
    """One ensemble's model, times each target's `share`."""
    shape = len(share), len(numbers)
    mean, covariance, drift = np.zeros(shape), np.zeros((*shape, shape[1])), np.zeros(shape[0])
    m, p, noise, levels, c = (arrays[n][slot] for n in ("m", "p", "noise", "levels", "stack_m"))
    _stack(m, p, noise, levels, c, filters, share, mean, covariance, drift)
    unscale(records(arrays["columns"][slot], COLUMN), numbers, mean, covariance)
    noises = share * noise[:, ISSUED, 0]
    return Posterior(mean, covariance, noises, drift, typical(arrays["columns"][slot]))


def key_posterior(models: Arrays, shared: Arrays, slot: int, numbers: Bools) -> Posterior:
    """A key's model: the pool's and its own, averaged by their shares."""
    labels, losses, cohorts = models["labels"][slot], models["losses"][slot], shared["cohorts"]
    shares = np.array([shares_of(labels, losses[t], cohorts[t]) for t in range(len(losses))]).T
    pool = posterior(shared, 0, numbers, FILTERS, 1 - shares[OWN])
    own = posterior(models, slot, numbers, KEY_FILTERS, shares[OWN].copy())
    pool.mean[:, 0] += shares[MOVED] * models["offset"][slot]
    ratios = models["ratios"][slot, :, :, 0].T
    ratio = shares[POOLED] * ratios[POOLED] + shares[MOVED] * ratios[MOVED]
    pool.noise[:] = ratio * shared["noise"][0, :, ISSUED, 0]
    usual = typical_of_key(shared["columns"][0], models["columns"][slot], shares[OWN].mean())
    return Posterior(*map(np.add, pool, own))._replace(typical=usual)


@lean_kernel
def _stack(
    m: Floats,
    p: Floats,
    noise: Floats,
    levels: Floats,
    c: Floats,
    filters: Floats,
    share: Floats,
    mean: Floats,
    covariance: Floats,
    drift: Floats,
) -> None:
    """Add the stack's weights. Covariance and drift are the filters', by their parts' sizes."""
    for t in range(len(share)):
        steady, total = 1.0, 0.0
        for part in c[t, :-LEVELS]:
            steady, total = steady - part, total + abs(part)
        mean[t, 0] = share[t] * dot(c[t, -LEVELS:], levels[t])
        for k in range(len(p)):
            part = share[t] * (c[t, k - 1] if k else steady)
            size = abs(part) / (total + abs(steady))
            add_scaled(mean[t], part, m[k, t])
            for i in range(p.shape[1]):
                add_scaled(covariance[t, i], size * noise[t, k, 0], p[k, i])
            drift[t] += size * filters[k, DRIFT]
