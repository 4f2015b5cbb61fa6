"""From a model's raw forecast of a number to its answer: the mean, the spread and the interval.

Each is corrected by what the labels have shown, so that the means add up to the labels and the
intervals cover their share, whatever the shape of the errors. A late label is held against today's
corrections and not those that were issued, so that no delay is in a loop, to make it swing.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Floats, Record, Records, inlined, kernel
from streamreg.compiled.records import blank_records, record_type, records
from streamreg.learners.base import Arrays
from streamreg.learners.common.kalman import clip

QUANTILE = record_type("value", "count")
# `bias` is in usual standard deviations, of which `unit` is the running mean. `excess` is the mean
# square of the errors in standard deviations, which heavy tails raise. The variance of the noise
# is multiplied by exp(2·(scale + by_level·u + by_key·v)), for the log ratios u and v of
# `_scales`, whose running moments follow.
CORRECTION = record_type(
    "bias", "unit", "skew", "excess", "scale", "by_level", "by_key", "u", "v", "uu", "uv", "vv"
)
LABELS = record_type("count", "lowest")

# A forecast: its mean; the variance of a usual row's noise, of this row's, and of the weights; and
# the key's mean absolute error, or 0.
RAW_MEAN, USUAL, ROW_NOISE, DOUBT, KEY_ERROR, FORECAST = range(6)

AGES = 12  # of keys, that are calibrated apart
QUANTILE_START = 0.3  # the step is this over √rows, until it falls to the next
QUANTILE_RATE = 0.003
MOST_SKEW = 2.0
BIAS_START, BIAS_RATE, MOST_BIAS = 100.0, 5e-4, 2.0
SCALE_START, SCALE_RATE, SCALE_RANGE = 30.0, 0.002, 6.0
UNIT_RATE, FAR, EXCESS_GROWTH = 0.005, 20.0, 1000.0
SCALE_RIDGE = 0.3
ABSOLUTE_TO_STD = math.sqrt(math.pi / 2)


class Calibration(NamedTuple):
    quantiles: Records
    corrections: Records
    offsets: Floats  # of the quantiles that are asked for


def normal_reach(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def blank_calibration(level: float, offsets: Floats, *shape: int) -> Arrays:
    quantiles = np.tile([normal_reach(level), 0.0], (*shape, 1))
    arrays = {"quantiles": quantiles, "corrections": blank_records(CORRECTION, *shape)}
    return arrays | {"offsets": np.tile(offsets, (*shape, 1))}


def open_calibration(arrays: Arrays) -> Calibration:
    quantiles, corrections = arrays["quantiles"], arrays["corrections"]
    return Calibration(
        records(quantiles, QUANTILE), records(corrections, CORRECTION), arrays["offsets"]
    )


@kernel
def age_of(labels: float) -> int:
    """0 for a new key, and one more each time its labels double."""
    return min(math.frexp(labels)[1], AGES - 1)


@inlined
def see_label(labels: Record, y: float) -> None:
    labels.lowest = min(labels.lowest, y) if labels.count else y
    labels.count += 2 if labels.count == -1 else 1  # below 0, it counts labels still to be seen


@inlined
def floor_of(labels: Record) -> float:
    """Labels that have never been negative are taken to stay so."""
    return 0.0 if labels.count > 0 and labels.lowest >= 0 else -math.inf


@kernel
def bias_of(c: Record, usual_variance: float) -> float:
    """In proportion to the noise, as keys may differ vastly, unless that is far above its norm."""
    return c.bias * min(math.sqrt(usual_variance), 2 * c.unit)


@inlined
def _scales(labels: Record, forecast: Floats) -> tuple[float, float]:
    """Errors often grow with the level and with the key's own errors: their logs, in noises."""
    noise = math.sqrt(forecast[ROW_NOISE])
    level = min(max(forecast[RAW_MEAN] - labels.lowest, 0.0) / noise, 1e3)
    own = (
        clip(math.log(forecast[KEY_ERROR] / noise + 0.01), SCALE_RANGE)
        if forecast[KEY_ERROR]
        else 0.0
    )
    return math.log(level + 0.1), own


@inlined
def _moments(
    c: Record, labels: Record, forecast: Floats, u: float, v: float
) -> tuple[float, float]:
    mean = max(forecast[RAW_MEAN] + bias_of(c, forecast[USUAL]), floor_of(labels))
    exponent = clip(c.scale + c.by_level * (u - c.u) + c.by_key * (v - c.v), SCALE_RANGE)
    return mean, math.sqrt(forecast[ROW_NOISE] * math.exp(2 * exponent) + forecast[DOUBT])


@inlined
def answer(
    quantile: Record, c: Record, labels: Record, forecast: Floats, out: Floats, t: int, targets: int
) -> None:
    """Write a target's mean, std, lower and upper."""
    mean, std = max(forecast[RAW_MEAN], floor_of(labels)), math.nan
    if forecast[ROW_NOISE] > 0:
        u, v = _scales(labels, forecast)
        mean, std = _moments(c, labels, forecast, u, v)
    write_interval(quantile, c, mean, std, floor_of(labels), out, t, targets)


@inlined
def write_interval(
    quantile: Record,
    c: Record,
    mean: float,
    std: float,
    floor: float,
    out: Floats,
    t: int,
    targets: int,
) -> None:
    width, lean = quantile.value * std, math.exp(c.skew)
    lower = mean - width / lean
    out[t], out[targets + t], out[3 * targets + t] = mean, std, mean + width * lean
    out[2 * targets + t] = floor if lower < floor else lower


@inlined
def calibrate(
    quantile: Record,
    c: Record,
    labels: Record,
    forecast: Floats,
    y: float,
    is_believed: bool,
    level: float,
    weight: float,
) -> float:
    """Learn from a label. Returns its error in standard deviations."""
    u, v = _scales(labels, forecast)
    mean, std = _moments(c, labels, forecast, u, v)
    quantile.count += 1
    steer(quantile, c, (y - mean) / std, level, weight)
    _learn_scale(c, quantile.count, u, v, min(ABSOLUTE_TO_STD * abs(y - mean) / std, 8.0) - 1)
    if not is_believed:  # it was a miss all the same
        return (y - mean) / std
    learn_bias(c, quantile.count, weight * (y - mean), math.sqrt(forecast[USUAL]), FAR)
    square = min(((y - mean) / std) ** 2, EXCESS_GROWTH * max(c.excess, 1.0))
    c.excess += max(1 / (quantile.count + SCALE_START), SCALE_RATE) * (square - c.excess)
    return (y - mean) / std


@inlined
def learn_bias(c: Record, count: float, error: float, usual: float, growth: float) -> None:
    """`growth` is the most that `usual` may exceed the unit by, unless the errors have grown."""
    before = c.unit
    c.unit += max(1 / count, UNIT_RATE) * (min(usual, 3 * c.unit or usual) - c.unit)
    if usual > growth * before:  # or a bias from when the errors were small would grow with them
        c.bias *= before / c.unit
    c.bias = clip(c.bias + bias_rate(count) * error / max(c.unit, usual / FAR), MOST_BIAS)


@inlined
def bias_rate(count: float) -> float:
    return max(1 / (count + BIAS_START), BIAS_RATE)


@inlined
def steer(quantile: Record, c: Record, score: float, level: float, weight: float) -> None:
    """log q ← log q + step·(miss − (1 − level)), and the skew leans to the side that is missed."""
    rate = weight * max(QUANTILE_START / math.sqrt(quantile.count + 10), QUANTILE_RATE)
    step, lean = min(rate / math.sqrt(level * (1 - level)), 0.5), math.exp(c.skew)
    above, below = score > quantile.value * lean, -score > quantile.value / lean
    value = quantile.value * math.exp(step * ((above or below) - (1 - level)))
    quantile.value = min(max(value, 1e-3), 1e3)
    c.skew = clip(c.skew + step / 2 * (1.0 * above - below), MOST_SKEW)


@inlined
def _learn_scale(c: Record, count: float, u: float, v: float, surprise: float) -> None:
    """A step of Fisher's scoring on the log of the spread, as a line in u and v."""
    rate = max(1 / count, SCALE_RATE)
    c.u, c.v = c.u + rate * (u - c.u), c.v + rate * (v - c.v)
    u, v = u - c.u, v - c.v
    c.uu, c.uv, c.vv = (
        c.uu + rate * (u * u - c.uu),
        c.uv + rate * (u * v - c.uv),
        c.vv + rate * (v * v - c.vv),
    )
    uu, vv = c.uu + SCALE_RIDGE, c.vv + SCALE_RIDGE
    step, determinant = max(2 / (count + SCALE_START), SCALE_RATE) * surprise, uu * vv - c.uv**2
    c.scale = clip(c.scale + step, SCALE_RANGE)
    c.by_level = clip(c.by_level + step * (vv * u - c.uv * v) / determinant, 1.5)
    c.by_key = clip(c.by_key + step * (uu * v - c.uv * u) / determinant, 1.5)
