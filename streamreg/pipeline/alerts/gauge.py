"""A gauge watches the mean of some quantity, window by window, against all its earlier windows.

It knows the band in which those means have lain, so a stream that has seasons and spells is allowed
them, and one that has none is held to its noise. While it is raised it learns nothing, so a fault
does not become the norm before it has lasted.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Floats, Record, inlined, kernel, summing
from streamreg.compiled.records import record_type

WINDOW = 64
# `value` is the latest window's mean. `strikes` and `raised` are above 0 for too high a one.
# A usual window is held back until the next is usual too, since it may hold the start of a fault.
GAUGE = record_type(
    *("count", "mean", "variance", "low", "high", "value", "strikes", "raised", "calm", "lasted"),
    *("raises", "peak", "is_held", "held_mean", "held_square"),
    "strain",  # counts down from the latest window that was above the band at all
)


class Rule(NamedTuple):
    """What is too far from the band."""

    least: float = 0.0  # change that counts
    relative: float = 0.0  # the same, as a share of the mean
    share: float = 0.25  # of a window, that must be out of the band
    side: float = 0.0  # ±1 if only one counts


class Terms(NamedTuple):
    """In windows."""

    warm_up: float  # that a gauge learns from before it judges
    patience: float  # after which a change is the norm
    is_harmless: bool  # so that a change is usual once it has passed


STRIKES, CALM = 2, 3  # windows in a row, to be raised and to be cleared
_LEAST_VALUES = 8
_STRAIN = 0.05
_HABIT = 3  # times raised, after which a passing change is usual
_REACH = 6.0  # standard deviations past the band, for which one value can count


@kernel
def watch_values(gauge: Record, values: Floats, rule: Rule, terms: Terms) -> None:
    """A window of them, with NaN where there is none."""
    reach = _REACH * max(math.sqrt(gauge.variance), rule.least) + gauge.high - gauge.low
    least, most = gauge.low - reach, gauge.high + reach
    if gauge.count < STRIKES:
        least, most = inner_range(values)
        least, most = (least, most) if least <= most else (0.0, 0.0)
    elif not reach:
        least, most = -math.inf, math.inf
    centre = gauge.mean if gauge.count else least
    count, above, below, raw, total, squares = _sums(gauge, values, least, most, centre)
    mean, square = total / max(count, 1), squares / max(count, 1)
    variance = max(square - mean * mean, 0.0)
    _judge(gauge, (count, above, below), centre + mean, variance, rule, terms)
    gauge.value = raw / max(count, 1)


@summing
def _sums(
    gauge: Record, values: Floats, least: float, most: float, centre: float
) -> tuple[int, int, int, float, float, float]:
    """The values: how many, how many are above and below the band, and their sum. Then the sum and
    the sum of squares of their gaps from the centre, once they are cut to the range."""
    low, high = gauge.low, gauge.high
    count, above, below, raw, total, squares = 0, 0, 0, 0.0, 0.0, 0.0
    for r in range(np.uintp(len(values))):
        value = values[r]
        is_value = value == value
        gap = min(max(value, least), most) - centre if is_value else 0.0
        count, above, below = count + is_value, above + (value > high), below + (value < low)
        raw, total, squares = raw + (value if is_value else 0.0), total + gap, squares + gap * gap
    return count, above, below, raw, total, squares


@kernel
def watch_share(gauge: Record, some: int, count: int, rule: Rule, terms: Terms) -> None:
    gauge.value = share = some / max(count, 1)
    outside = some * (gauge.high < 1), (count - some) * (gauge.low > 0)
    _judge(gauge, (count, *outside), share, share * (1 - share), rule, terms)


@inlined
def inner_range(values: Floats) -> tuple[float, float]:
    """Without the least and the greatest, so that one absurd value does not set the scale.

    It is empty if the values are few.
    """
    count, lowest, low, high, highest = 0, math.inf, math.inf, -math.inf, -math.inf
    for value in values:
        if not math.isnan(value):
            low, lowest = min(low, max(lowest, value)), min(lowest, value)
            high, highest = max(high, min(highest, value)), max(highest, value)
            count += 1
    return (low, high) if count >= _LEAST_VALUES else (math.inf, -math.inf)


@kernel
def _judge(
    gauge: Record,
    counts: tuple[int, int, int],
    mean: float,
    variance: float,
    rule: Rule,
    terms: Terms,
) -> None:
    count, above, below = counts
    least, relative, share, sides = rule
    side = 0.0
    is_outside = not gauge.low <= mean <= gauge.high
    gauge.strain = max(gauge.strain - 1, 0.0)
    if is_outside and count >= _LEAST_VALUES and gauge.count >= terms.warm_up:
        gauge.strain = CALM if mean > gauge.high + _STRAIN * abs(gauge.mean) else gauge.strain
        noise = math.sqrt(gauge.variance) * max(0.5, 4 / math.sqrt(count))
        wander = (0.5 + 16 / max(gauge.count, 8.0)) * (gauge.high - gauge.low)
        margin = max(max(noise, wander), max(least, relative * abs(gauge.mean)))
        if sides >= 0 and mean > gauge.high + margin and above >= share * count:
            side = 1.0
        elif sides <= 0 and mean < gauge.low - margin and below >= share * count:
            side = -1.0
    gauge.strikes = side + gauge.strikes * (side * gauge.strikes > 0)
    gauge.peak = mean if side else gauge.peak
    if gauge.raised:
        _wait(gauge, side, terms)
    elif side:
        gauge.is_held = 0.0
        if abs(gauge.strikes) >= STRIKES:
            gauge.raised, gauge.calm, gauge.lasted = side, 0.0, 0.0
            gauge.raises += 1
    elif count >= _LEAST_VALUES:
        if gauge.is_held:
            _learn(gauge, gauge.held_mean, gauge.held_square)
        gauge.is_held, gauge.held_mean, gauge.held_square = 1.0, mean, variance


@inlined
def _wait(gauge: Record, side: float, terms: Terms) -> None:
    gauge.calm, gauge.lasted = 0.0 if side else gauge.calm + 1, gauge.lasted + 1
    if gauge.lasted >= terms.patience:  # it is the norm now
        gauge.raised = gauge.strikes = gauge.count = gauge.variance = 0.0
    elif gauge.calm >= CALM:
        gauge.raised = 0.0
        if terms.is_harmless or (gauge.raises >= _HABIT and terms.patience < math.inf):
            gauge.low, gauge.high = min(gauge.low, gauge.peak), max(gauge.high, gauge.peak)


@inlined
def _learn(gauge: Record, mean: float, variance: float) -> None:
    if not gauge.count:
        gauge.mean = gauge.low = gauge.high = mean
    gauge.count += 1
    rate, gap = max(1 / gauge.count, 1 / 1024), mean - gauge.mean
    gauge.variance += rate * (variance + gap * gap - gauge.variance)
    gauge.mean += rate * gap
    # The band narrows as a power of the stream's age, so a yearly season is still remembered.
    gauge.low = min(gauge.low + (gauge.mean - gauge.low) / (4 * gauge.count), mean)
    gauge.high = max(gauge.high + (gauge.mean - gauge.high) / (4 * gauge.count), mean)
