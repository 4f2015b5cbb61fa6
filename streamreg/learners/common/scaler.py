"""The frame of the adaptive models: each number as z = (x − centre) / scale.

Priors and drift rates are stated for z, so no result depends on a column's unit or origin. A
frame stands still until the column's running moments have left it. It then moves, and the
filters move with it by an exact change of variables.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamreg.compiled import Bools, Floats, Record, Records, inlined, kernel
from streamreg.compiled.records import record_type, records
from streamreg.errors import SettingsError
from streamreg.learners.base import Feature, Kind
from streamreg.learners.common.kalman import INTERCEPT_PRIOR, PRIOR, clip, substitute, tighten
from streamreg.settings import Settings

# Until a column has a scale, `centre` is its most credible value, seen `count` times, and
# `last` is one other value, or the same.
COLUMN = record_type("centre", "scale", "count", "mean", "variance", "last")

MEMORY = 1000.0  # rows that the moments remember
WILD = 12.3  # scales from the centre, past which a value is not believed
FAINT = 0.00213  # scales from the mean, within which few values should fall
REACH = 10.0  # scales of extrapolation that each value seen earns
ABSURD = 123.4  # scales from the centre, past which a value counts as missing
MINUTE = 1.3e-5  # scales from the last value, within which a step shows that the scale is too large
ESTRANGED = 64.0  # such values in a row, after which the column starts again
# No threshold is round, so that whole-numbered data never lands on one and turns on rounding.
SLACK = 0.5137
RESOLUTION = 1e-100  # smaller differences count as none, so that every square fits a float


@inlined
def standardise(columns: Records, numbers: Bools, phi: Floats, z: Floats) -> float:
    """Fill z, with the mean for a missing number.

    Returns the row's weight: 1, or so little that its wildest value counts at most as one at WILD.
    """
    wildest = WILD
    for j in range(len(z)):
        column = columns[j]
        if not numbers[j]:
            z[j] = phi[j]
        elif column.scale == 0:
            z[j] = 0.0
        else:
            value = ((column.mean if math.isnan(phi[j]) else phi[j]) - column.centre) / column.scale
            if abs(value) > WILD:
                wildest = max(wildest, abs(value))
                value = 0.0 if abs(value) > ABSURD else clip(value, WILD + REACH * column.count)
            z[j] = value
    return (WILD / wildest) ** 2


@inlined
def settle(column: Record, x: float) -> None:
    """Find a first centre and scale that no single value decides.

    The centre is the median of the first three values, and the scale is the smaller of the first
    two distances from it.
    """
    if column.count == 0:
        column.centre = column.last = x
    elif column.count == 1 and column.last != column.centre:
        low, high = min(column.centre, column.last), max(column.centre, column.last)
        column.centre = min(max(x, low), high)
        column.last, x = (high, min(x, low)) if x < high else (low, x)
    near, far = abs(x - column.centre), abs(column.last - column.centre)
    if near < RESOLUTION:
        column.count += 1
    elif far < RESOLUTION:
        column.last = x
    else:
        column.scale = min(near, far)
        column.count, column.mean, column.variance = 2.0, column.centre, column.scale**2


@inlined
def accumulate(column: Record, x: float) -> None:
    """Update the running mean and variance, with x pulled in to where it would be believed."""
    column.count = min(column.count + 1, MEMORY)
    rate, limit = 1 / column.count, WILD * column.scale
    deviation = x - column.mean
    if abs(deviation) > limit or (x != column.last and abs(deviation) < FAINT * column.scale):
        # A shorter memory: one odd value changes little, and a run of them is soon the norm.
        column.count = max(column.count / 2, 2.0)
        deviation = clip(deviation, limit)
    column.mean += rate * deviation
    # A column that has stopped moving keeps its scale for when it moves again.
    if x != column.last or deviation**2 > column.variance:
        column.variance += rate * (deviation**2 - column.variance)
    column.last = x


@inlined
def observe(
    columns: Records,
    runs: Floats,
    numbers: Bools,
    phi: Floats,
    m: Floats,
    p: Floats,
    filters: Floats,
    gain: Floats,
) -> None:
    """Add a row to the moments, and move each frame that they have left, with the filters.

    `runs` counts each column's latest values that its frame cannot hold.
    """
    for j in range(len(phi)):
        column = columns[j]
        if not numbers[j] or math.isnan(phi[j]):
            continue
        if column.scale == 0:
            settle(column, phi[j])
            continue
        is_absurd, step = (
            abs(phi[j] - column.centre) > ABSURD * column.scale,
            abs(phi[j] - column.last),
        )
        if is_absurd or step:
            runs[j] = runs[j] + 1 if is_absurd or step < MINUTE * column.scale else 0.0
        if runs[j] > min(ESTRANGED, column.count + 1):
            column.scale = column.count = runs[j] = 0.0
            for k in range(len(p)):
                substitute(m[k], p[k], j, 0.0, 0.0)
                p[k, j, j], p[k, 0, 0] = filters[k, PRIOR], p[k, 0, 0] + INTERCEPT_PRIOR
            continue
        if is_absurd and runs[j] > 1:  # it may be a passing fault
            continue
        accumulate(column, phi[j])
        shift, square = column.mean - column.centre, column.scale**2
        if (
            abs(shift) > SLACK * column.scale
            or column.variance * SLACK > square
            or column.variance < SLACK * square
        ):
            scale = max(math.sqrt(column.variance), RESOLUTION)
            shift, stretch = shift / column.scale, scale / column.scale
            for k in range(len(p)):
                substitute(m[k], p[k], j, shift, stretch)
                tighten(m[k], p[k], j, filters[k, PRIOR], gain)
            column.centre, column.scale = column.mean, scale


@kernel
def unscale(columns: Records, numbers: Bools, mean: Floats, covariance: Floats) -> None:
    """Change each target's weights and covariance from z to the user's x, in place."""
    for j in range(len(numbers)):
        if numbers[j]:
            stretch = 1 / columns[j].scale if columns[j].scale > 0 else 0.0
            for t in range(len(mean)):
                substitute(mean[t : t + 1], covariance[t], j, -columns[j].centre * stretch, stretch)


def typical(columns: Floats, otherwise: Floats | float = 0.0) -> Floats:
    """The values that stand in for missing numbers."""
    moments = records(columns, COLUMN)
    return np.where(moments["scale"] > 0, moments["mean"], otherwise)


def typical_of_key(pool: Floats, own: Floats, own_share: float) -> Floats:
    pooled = typical(pool)
    return pooled + own_share * (typical(own, pooled) - pooled)


def number_columns(settings: Settings, features: Sequence[Feature]) -> Bools:
    """Which features are standardised. The others are 0 or 1, and are used as they are."""
    if not settings.intercept:
        raise SettingsError(
            "the adaptive models centre their features, which needs an intercept: "
            "drop --no-intercept, or choose --model bayes or bpm"
        )
    return np.array([feature.kind == Kind.NUMBER for feature in features])
