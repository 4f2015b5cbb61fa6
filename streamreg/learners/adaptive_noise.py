"""The size of errors: which labels to believe, and how wide an interval must be."""

import math

from streamreg.compiled import Floats
from streamreg.learners.adaptive_filter import Record, inline, record_type
from streamreg.learners.adaptive_frame import RESOLUTION

NOISE = record_type("variance", "count", "alarm")

OUTLIER = 3.1  # standard deviations, past which an error is doubted
OPEN = 8.0
CLOSE = 0.25
NOISE_RATE = 0.02
SPREAD_RATE = 0.01
SPREAD_DECAY = 1e-4
SPREAD_CLIP = 3.0
SPREAD_RANGE = 8.0
QUANTILE_RATE = 0.01
QUANTILE_START = 0.3


@inline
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


@inline
def spread_at(theta: Floats, z: Floats) -> float:
    """exp(θᵀz), with z clipped: the noise variance of this row over that of the usual row."""
    total = 0.0
    for j in range(1, len(z)):
        total += theta[j] * min(max(z[j], -SPREAD_CLIP), SPREAD_CLIP)
    return math.exp(min(max(total, -SPREAD_RANGE), SPREAD_RANGE))


@inline
def learn_spread(noise: Record, theta: Floats, z: Floats, error: float) -> None:
    """A normalised gradient step on the likelihood of error ~ N(0, variance · exp(θᵀz))."""
    error /= math.sqrt(spread_at(theta, z))
    surprise = min(error**2 / noise.variance, OUTLIER**2) - 1
    weigh(noise, error)
    norm = 1.0
    for j in range(1, len(z)):
        norm += min(z[j] ** 2, SPREAD_CLIP**2)
    step = SPREAD_RATE * surprise / math.sqrt(norm)
    for j in range(1, len(z)):
        theta[j] += step * min(max(z[j], -SPREAD_CLIP), SPREAD_CLIP) - SPREAD_DECAY * theta[j]


QUANTILE = record_type("value", "count")


@inline
def steer(quantile: Record, score: float, level: float) -> None:
    """Track the `level` quantile of |error| / std, by a gradient step on the pinball loss.

    The score is held against today's quantile and not the one that was issued, so that late
    labels put no delay in the loop and cannot make it swing.
    """
    quantile.count += 1
    rate = max(QUANTILE_START / math.sqrt(quantile.count + 10), QUANTILE_RATE)
    step = rate * ((score > quantile.value) - (1 - level)) / math.sqrt(level * (1 - level))
    quantile.value = min(max(quantile.value * math.exp(min(step, 0.5)), 1e-3), 1e3)
