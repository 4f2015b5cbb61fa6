"""A Kalman filter over drifting weights, N(m, P), in units of the noise variance.

One P serves several rows of means m, one for each target. Sums run in index order, so that a
column of zeros changes no bit; the loops over P vectorise all the same.
"""

from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from streamreg.compiled import Floats, Function
from streamreg.learners.vectors import add_scaled, clear, copy, dot

Record = Any
Records = NDArray[np.void]

PRIOR = 1.0  # variance of a weight; a power of two, so that drift leaves it exactly as it is
INTERCEPT_PRIOR = 16.0


def inline(function: Function) -> Function:
    """Compile a part of a kernel. It cannot allocate, and so slices arrays free of charge."""
    options = {"error_model": "numpy", "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(function, cache=True, no_cfunc_wrapper=True, **options))


def record_type(*fields: str) -> np.dtype[np.void]:
    """Names for the last axis of an array of floats."""
    return np.dtype([(field, np.float64) for field in fields])


def records(array: Floats, dtype: np.dtype[np.void]) -> Records:
    return array.view(dtype)[..., 0]


def prior(*shape: int) -> Floats:
    width = shape[-1]
    p = np.zeros((*shape, width))
    p[..., range(width), range(width)] = PRIOR
    p[..., 0, 0] = INTERCEPT_PRIOR
    return p


@inline
def project(p: Floats, z: Floats, gain: Floats) -> float:
    """Set gain = Pz, reading only the rows where z is not zero, and return zᵀPz."""
    clear(gain)
    for j in range(len(z)):
        if z[j] != 0:
            add_scaled(gain, z[j], p[j])
    return max(dot(gain, z), 0.0)


@inline
def update(p: Floats, gain: Floats, shrink: float, level_drift: float, drift: float) -> None:
    """P ← (1 − q/P₀)(P − shrink·ggᵀ) + Q, with Q = diag(level_drift, q, q, …).

    Drift draws P towards the prior P₀ and never past it, however long a direction sees no data.
    """
    keep = 1 - drift / PRIOR
    shrink *= keep
    for i in range(len(gain)):
        row, g = p[i], gain[i]
        for j in range(len(gain)):
            row[j] = keep * row[j] - shrink * (g * gain[j])
    p[0, 0] += level_drift
    for i in range(1, len(gain)):
        p[i, i] += drift


@inline
def reframe(m: Floats, p: Floats, j: int, shift: float, stretch: float, gain: Floats) -> None:
    """Change variables from z_j to z′_j, where z_j = shift + stretch·z′_j.

    Where that leaves the weight less certain than its prior, observe it to be zero with the
    precision that is lacking.
    """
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
    if p[j, j] > PRIOR:
        shrink = (p[j, j] - PRIOR) / p[j, j] ** 2
        copy(gain, p[j])
        for t in range(len(m)):
            add_scaled(m[t], -shrink * m[t, j], gain)
        update(p, gain, shrink, 0.0, 0.0)
