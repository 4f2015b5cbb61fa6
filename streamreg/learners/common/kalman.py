"""A Kalman filter over drifting weights, N(m, P), with P in units of the noise variance.

One P serves several rows of means m, one for each target. A filter's `rates` are P₀, the prior
variance of a weight, and the variance that each row adds to the intercept and to a weight.
"""

import numpy as np

from streamreg.compiled import Floats, inlined
from streamreg.compiled.simd import add_outer, add_rows, dot_run
from streamreg.compiled.vectors import add_scaled, clear, copy

Rates = Floats | tuple[float, float, float]

PRIOR, LEVEL_DRIFT, DRIFT = range(3)
INTERCEPT_PRIOR = 16.0


def prior(slots: int, filters: Floats, width: int) -> Floats:
    """P₀ for each slot, and each row of rates in `filters`."""
    p = np.zeros((slots, len(filters), width, width))
    p[..., range(width), range(width)] = filters[:, PRIOR, None]
    p[..., 0, 0] = INTERCEPT_PRIOR
    return p


@inlined
def clip(x: float, limit: float) -> float:
    return min(max(x, -limit), limit)


@inlined
def weighed(weight: float, explained: float) -> float:
    """How many of its own updates a sample of this weight comes to.

    One update would take the share `explained` from the variance of the sample's score.
    """
    return weight / (1 + (weight - 1) * explained)


@inlined
def _band(p: Floats) -> int:
    """Rows of P to take at once: a large P must be read nearly in the order of its memory."""
    return 64 if len(p) <= 64 else 2


@inlined
def project(p: Floats, z: Floats, gain: Floats) -> float:
    """Set gain = Pz, reading only the rows where z is not zero, and return zᵀPz."""
    clear(gain)
    band = _band(p)
    for i in range(0, len(p), band):
        add_rows(gain, z[i:], p[i : i + band])
    return max(dot_run(gain, z), 0.0)


@inlined
def update(p: Floats, gain: Floats, shrink: float, rates: Rates) -> None:
    """P ← (1 − q/P₀)(P − shrink·ggᵀ) + Q, with Q = diag(q₀, q, q, …).

    Drift draws P towards the prior and never past it, however long a direction sees no data.
    Rates that are powers of two leave an unused feature's variance exactly as it is.
    """
    drift = rates[DRIFT]
    keep = 1 - drift / rates[PRIOR]
    band = _band(p)
    for i in range(0, len(p), band):
        add_outer(p[i : i + band], keep, -shrink * keep, gain[i:], gain)
    p[0, 0] += rates[LEVEL_DRIFT]
    for i in range(1, len(gain)):
        p[i, i] += drift


@inlined
def stack_rates(drift: float, delay: float) -> tuple[float, float, float]:
    """Rates for a stack, whose P starts as I, when `delay` other labels overtook this one.

    Predictions that wait together err together. A stack that chased their errors would always
    be a delay behind, so it drifts the more slowly the later its labels come.
    """
    drift /= (1 + delay) ** 2
    return 1.0, drift, drift


@inlined
def substitute(m: Floats, p: Floats, j: int, shift: float, stretch: float) -> None:
    """Change variables from z_j to z′_j, where z_j = shift + stretch·z′_j."""
    for t in range(len(m)):
        m[t, 0] += shift * m[t, j]
        m[t, j] *= stretch
    for i in range(len(p)):
        p[0, i] += shift * p[j, i]
        p[j, i] *= stretch
    for i in range(len(p)):
        p[i, 0] += shift * p[i, j]
        p[i, j] *= stretch
    p[j, 0] = p[0, j]


@inlined
def tighten(m: Floats, p: Floats, j: int, p0: float, gain: Floats) -> None:
    """If weight j is less certain than its prior, observe it to be 0 with the precision lacking."""
    if p[j, j] > p0:
        shrink = (p[j, j] - p0) / p[j, j] ** 2
        copy(gain, p[j])
        for t in range(len(m)):
            add_scaled(m[t], -shrink * m[t, j], gain)
        update(p, gain, shrink, (p0, 0.0, 0.0))
