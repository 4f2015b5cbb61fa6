"""The size of errors: as a running variance, and which rows are noisier than others."""

import math

from streamreg.compiled import Floats, Record, inlined
from streamreg.compiled.records import record_type
from streamreg.compiled.simd import dot_run
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.scaler import RESOLUTION

NOISE = record_type("variance", "count", "alarm")

OUTLIER = 3.1  # standard deviations, past which an error does not count in full as noise
OPEN, CLOSE = 3.0, 0.5  # factors on the square of that limit, after an outlier and otherwise
NOISE_RATE = 0.02

SPREAD_RATE = 0.007
SPREAD_DECAY = 1e-4
SPREAD_CLIP = 3.0
SPREAD_RANGE = 8.0  # of the log of a row's variance over the usual one


@inlined
def track(noise: Record, error: float) -> None:
    """Add an error to a running variance, cut to a limit.

    Each outlier raises the limit for the next, so that a run of them is soon taken for a change.
    """
    gate = 1 + noise.alarm
    limit = OUTLIER**2 * noise.variance * gate
    noise.alarm = gate * OPEN - 1 if error**2 > limit else max(gate * CLOSE - 1, 0.0)
    noise.count += 1
    rate = max(2 / (noise.count + 2), NOISE_RATE)
    square = min(error**2, limit)
    noise.variance = max(noise.variance + rate * (square - noise.variance), RESOLUTION**2)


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
def learn_spread(noise: Record, theta: Floats, z: Floats, error: float, leverage: float) -> None:
    """A normalised gradient step on the likelihood of N(0, variance · (exp(θᵀz) + leverage))."""
    error /= math.sqrt(spread_at(theta, z) + leverage)
    surprise = min(error**2 / noise.variance, OUTLIER**2) - 1
    track(noise, error)
    step = SPREAD_RATE * surprise / math.sqrt(1 + dot_run(z, z))
    for j in range(len(z)):
        theta[j] += step * z[j] - SPREAD_DECAY * theta[j]
