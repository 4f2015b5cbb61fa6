"""The size of errors: which labels to believe, and which rows are noisier than others."""

import math

from streamreg.compiled import Floats, Record, inlined
from streamreg.compiled.records import record_type
from streamreg.compiled.simd import dot_run
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.scaler import RESOLUTION

NOISE = record_type("variance", "count", "alarm")
# The largest error that the stream is known to bring, and the one that it will be after a wait;
# the labels since an error came near it, and the usual gap between those.
TAIL = record_type("peak", "pending", "wait", "quiet", "gap")

OUTLIER = 3.1  # standard deviations, past which an error does not count in full as noise
OPEN, CLOSE = 3.0, 0.5  # factors on the square of that limit, after an outlier and otherwise
NOISE_RATE = 0.02

MARGIN = 1.7  # an error up to this many times the peak is believed
GROWTH = 11.3  # the most that one outlier raises the peak, over the limit that it broke
ABSURD = 1.1e5  # times that limit, past which it raises nothing
NEAR, GAP_RATE = 0.23, 0.1
PEAK_DECAY, OVERDUE_DECAY, OVERDUE_GAPS = 1e-4, 0.02, 8.0
LONGEST_WAIT = 100.0

SPREAD_RATE = 0.007
SPREAD_DECAY = 1e-4
SPREAD_CLIP = 3.0
SPREAD_RANGE = 8.0  # of the log of a row's variance over the usual one


@inlined
def track(noise: Record, error: float) -> float:
    """Add an error to a running variance, cut to a limit. Returns the square of that limit.

    Each outlier raises the limit for the next, so that a run of them is soon taken for a change.
    """
    gate = 1 + noise.alarm
    limit = OUTLIER**2 * noise.variance * gate
    noise.alarm = gate * OPEN - 1 if error**2 > limit else max(gate * CLOSE - 1, 0.0)
    noise.count += 1
    rate = max(2 / (noise.count + 2), NOISE_RATE)
    square = min(error**2, limit)
    noise.variance = max(noise.variance + rate * (square - noise.variance), RESOLUTION**2)
    return limit


@inlined
def believe(tail: Record, error: float, usual: float, age: float) -> float:
    """The weight of an error: 1 up to a limit, and then limit² / error², so that its pull fades.

    Rare large errors are part of the mean, so the limit is beyond the largest that have recurred,
    and at least `usual`. An outlier raises it only after a wait, which lets a burst of bad labels
    pass without teaching the model to believe them.
    """
    size, limit = abs(error), max(usual, MARGIN * tail.peak)
    if size > tail.peak and size < ABSURD * limit:
        if not tail.pending:
            tail.wait = min(age / 16, LONGEST_WAIT)
        tail.pending = max(tail.pending, min(size, GROWTH * limit))
    tail.quiet += 1
    if size > NEAR * tail.peak:
        tail.gap, tail.quiet = tail.gap + GAP_RATE * (tail.quiet - tail.gap), 0.0
    is_overdue = tail.quiet > OVERDUE_GAPS * tail.gap + LONGEST_WAIT
    tail.peak *= 1 - (OVERDUE_DECAY if is_overdue else PEAK_DECAY)
    tail.wait -= 1
    if tail.pending and tail.wait <= 0:
        if tail.pending > MARGIN * tail.peak:  # one so large has come once in the stream's life
            tail.gap = age
        tail.peak, tail.pending = max(tail.peak, tail.pending), 0.0
    return 1.0 if size <= limit else (limit / size) ** 2


@inlined
def weigh(noise: Record, tail: Record, error: float) -> float:
    return believe(tail, error, math.sqrt(track(noise, error)), noise.count)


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
