"""The size of errors: which labels to believe, and how wide an interval must be."""

import math
from statistics import NormalDist

import numpy as np

from streamreg.compiled import Floats, inlined
from streamreg.learners.adaptive.kalman import Record, clip, record_type
from streamreg.learners.adaptive.scaler import RESOLUTION
from streamreg.learners.simd import dot_run

NOISE = record_type("variance", "count", "alarm")
QUANTILE = record_type("value", "count")

OUTLIER = 3.1  # standard deviations, past which an error is doubted
OPEN, CLOSE = 3.0, 0.5  # factors on the square of that limit, after an outlier and otherwise
NOISE_RATE = 0.02

SPREAD_RATE = 0.007
SPREAD_DECAY = 1e-4
SPREAD_CLIP = 3.0
SPREAD_RANGE = 8.0  # of the log of a row's variance over the usual one

QUANTILE_START = 0.3  # the step is this over √rows, until it falls to the next
QUANTILE_RATE = 0.003


@inlined
def weigh(noise: Record, error: float) -> float:
    """Add an error to a running variance, and return its weight: min(1, limit² / error²).

    The pull of an outlier, weight × error, so falls to zero as it grows. Each outlier raises the
    limit for the next, so that a run of them is soon taken for a real change.
    """
    gate = 1 + noise.alarm
    square, limit = error**2, OUTLIER**2 * noise.variance * gate
    weight = 1.0
    if square > limit:
        weight, square = limit / square, limit
        noise.alarm = gate * OPEN - 1
    else:
        noise.alarm = max(gate * CLOSE - 1, 0.0)
    noise.count += 1
    rate = max(2 / (noise.count + 2), NOISE_RATE)
    noise.variance = max(noise.variance + rate * (square - noise.variance), RESOLUTION**2)
    return weight


@inlined
def tame(z: Floats, tamed: Floats) -> None:
    """z as the spread sees it: clipped, and without the intercept."""
    for j in range(len(z)):
        tamed[j] = clip(z[j], SPREAD_CLIP if j else 0.0)


@inlined
def spread_at(theta: Floats, z: Floats) -> float:
    """exp(θᵀz), for a tamed z: the noise variance of this row over that of the usual row."""
    return math.exp(clip(dot_run(theta, z), SPREAD_RANGE))


@inlined
def learn_spread(noise: Record, theta: Floats, z: Floats, error: float) -> None:
    """A normalised gradient step on the likelihood of error ~ N(0, variance · exp(θᵀz))."""
    error /= math.sqrt(spread_at(theta, z))
    surprise = min(error**2 / noise.variance, OUTLIER**2) - 1
    weigh(noise, error)
    step = SPREAD_RATE * surprise / math.sqrt(1 + dot_run(z, z))
    for j in range(len(z)):
        theta[j] += step * z[j] - SPREAD_DECAY * theta[j]


def gaussian_quantiles(level: float, *shape: int) -> Floats:
    return np.tile([NormalDist().inv_cdf((1 + level) / 2), 0.0], (*shape, 1))


@inlined
def steer(quantile: Record, score: float, level: float) -> None:
    """Track the `level` quantile of |error| / std: log q ← log q + step·(miss − (1 − level)).

    The score is held against today's quantile and not the one that was issued, so that late
    labels put no delay in the loop and cannot make it swing.
    """
    quantile.count += 1
    rate = max(QUANTILE_START / math.sqrt(quantile.count + 10), QUANTILE_RATE)
    step = min(rate / math.sqrt(level * (1 - level)), 0.5)
    value = quantile.value * math.exp(step * ((score > quantile.value) - (1 - level)))
    quantile.value = min(max(value, 1e-3), 1e3)


@inlined
def answer(out: Floats, t: int, targets: int, mean: float, variance: float, width: float) -> None:
    """Write a target's mean, std, lower and upper."""
    std = math.sqrt(variance)
    out[t], out[targets + t] = mean, std
    out[2 * targets + t], out[3 * targets + t] = mean - width * std, mean + width * std
