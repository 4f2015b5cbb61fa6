"""The experts' mix as one set of weights, in the user's units."""

from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats
from streamreg.learners.adaptive_bank import ISSUED, LEVELS, STACK
from streamreg.learners.adaptive_filter import DRIFT, records
from streamreg.learners.adaptive_frame import COLUMN, frame_matrix
from streamreg.learners.adaptive_keyed import Keys
from streamreg.learners.adaptive_shares import MOVED, POOLED, shares_of
from streamreg.learners.base import Arrays


class Posterior(NamedTuple):
    """A model in the user's units, by target."""

    mean: Floats
    covariance: Floats
    noise: Floats  # a variance
    drift: Floats


def posterior(arrays: Arrays, slot: int, numbers: Bools, filters: Floats) -> Posterior:
    """The stack's weights. Covariance and drift are the filters', by the size of their parts."""
    c, noise = arrays["stack_m"][slot], arrays["noise"][slot, :, :, 0]
    parts = np.concatenate([1 - c[:, :-LEVELS].sum(1, keepdims=True), c[:, :-LEVELS]], axis=1)
    mean = np.einsum("tk,ktj->tj", parts, arrays["m"][slot])
    mean[:, 0] += (c[:, -LEVELS:] * arrays["levels"][slot]).sum(1)
    sizes = abs(parts) / abs(parts).sum(1, keepdims=True)
    p = np.einsum("tk,kij->tij", sizes * noise[:, :STACK], arrays["p"][slot])
    a = frame_matrix(records(arrays["columns"][slot], COLUMN), numbers)
    return Posterior(mean @ a, a.T @ p @ a, noise[:, ISSUED], sizes @ filters[:, DRIFT])


def blend(keys: Keys, slot: int, pool: Posterior, own: Posterior) -> Posterior:
    """A key's model: the pool's and its own, averaged by their shares."""
    pairs = zip(keys.losses[slot], keys.cohorts, strict=True)
    shares = np.array([shares_of(keys.labels[slot], *pair) for pair in pairs])
    pooled, moved, mine = shares.T
    mean, covariance, _, drift = (
        ((1 - mine) * a.T + mine * b.T).T for a, b in zip(pool, own, strict=True)
    )
    mean[:, 0] += moved * keys.offset[slot]
    ratios = keys.ratios[slot]["variance"]
    noise = pool.noise * (pooled * ratios[:, POOLED] + moved * ratios[:, MOVED]) + mine * own.noise
    return Posterior(mean, covariance, noise, drift)
