"""`adaptive`'s arrays of format 2, where each filter judged the labels for itself."""

from collections.abc import Callable

import numpy as np

from streamreg.compiled import Floats
from streamreg.learners.base import Arrays, Learner

_GONE = "lags", "tails", "quarantines"


def shared_arrays(old: Arrays, learner: Learner) -> Arrays:
    return ensemble(old) if old else old


def key_arrays(old: Arrays, learner: Learner) -> Arrays:
    return ensemble(old)


def ensemble(old: Arrays) -> Arrays:
    """A noise was a variance, a count and an alarm: for each filter, the stack, and the answer."""
    new = {name: array for name, array in old.items() if name not in _GONE}
    noise, scale = old["noise"][:, :, -2:].copy(), old["start"][..., 1]
    variance, count, none = noise[:, :, 0, 0], noise[:, :, 0, 1], np.zeros_like(scale)
    # The first scale of the labels is what a model that had locked at zero still knows of them.
    peak = np.maximum(old["tails"][:, :, -1, 0], scale) if "tails" in old else scale
    tallies = np.stack([count, count, none, variance, peak, none], -1)
    return new | {"noise": noise, "tallies": tallies}


def contexts(learner: Learner) -> Callable[[Floats], Floats]:
    return np.asarray
