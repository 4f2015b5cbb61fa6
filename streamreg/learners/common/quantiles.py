"""Quantiles of the standardised errors, each tracked by a gradient step on its pinball loss.

So the share of labels below each is its level, whatever the shape of the errors.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from streamreg.compiled import Floats, inlined
from streamreg.learners.common.calibration import QUANTILE_RATE, QUANTILE_START


def of_normal(levels: Sequence[float], *shape: int) -> Floats:
    return np.tile(np.array([*map(NormalDist().inv_cdf, levels)], float), (*shape, 1))


@inlined
def write(offsets: Floats, mean: float, std: float, floor: float, out: Floats, step: int) -> None:
    """Into every so many places of `out`. None is below the one before."""
    least = floor
    for n, offset in enumerate(offsets):
        least = max(mean + offset * std, least)
        out[n * step] = math.nan if math.isnan(std) else least


@inlined
def learn(offsets: Floats, levels: Floats, score: float, count: float, weight: float) -> None:
    rate = weight * max(QUANTILE_START / math.sqrt(count + 10), QUANTILE_RATE)
    for n, level in enumerate(levels):
        step = min(rate / math.sqrt(level * (1 - level)), 1.0) * max(abs(offsets[n]) / 2, 1.0)
        offsets[n] += step * (level - (score < offsets[n]))
