"""Which labels of a number to believe, and whether the stream is still the one that was learned.

Every layer learns from what this lets through, so a bad label reaches no summary and no refit.
"""

import math
from typing import NamedTuple

from streamreg.compiled import Record, Records, inlined
from streamreg.learners.common import quarantine
from streamreg.learners.common.noise import believe, track
from streamreg.learners.common.scaler import RESOLUTION

SPAN_MARGIN = 0.1  # of the labels' range, by which an expert may leave it
OVERALL_RATE, KEY_RATE, KEY_PRIOR_ROWS = 0.001, 0.005, 2.0
MOST_GROWTH = 10.0  # of a variance by a label that is not believed
COLLAPSE, QUICK_RATE, LONG_RATE = 0.05, 0.02, 2e-4
USUAL_SPAN = 15.0  # mean deviations
IGNORED, NEW_WORLD = -1.0, -2.0  # in place of a belief


class Screen(NamedTuple):
    """Each has one record. Errors are in units of the key's own scale."""

    start: Records  # the labels, until they have a scale
    noise: Records
    tail: Records
    quarantine: Records


@inlined
def unit_of(stream: Record, key: Record) -> float:
    """The scale of the key's errors, which begins as the stream's."""
    rows = min(key.count, 1 / KEY_RATE)
    variance = (rows * key.variance + KEY_PRIOR_ROWS * stream.variance) / (rows + KEY_PRIOR_ROWS)
    return math.sqrt(max(variance, 1e-6 * stream.variance, RESOLUTION**2))


@inlined
def clamp(stream: Record, value: float, margin: float) -> float:
    """Near the range of the labels seen, and not below 0 if none has been."""
    reach = margin * (stream.high - stream.low)
    low = max(stream.low - reach, 0.0) if stream.low >= 0 else stream.low - reach
    return min(max(value, low), stream.high + reach)


@inlined
def judge(screen: Screen, stream: Record, y: float, error: float, unit: float) -> float:
    """The label's weight, or IGNORED while labels are grossly off or stuck, or NEW_WORLD."""
    noise, tail, state = screen.noise[0], screen.tail[0], screen.quarantine[0]
    span = stream.high - stream.low  # which heavy tails stretch far beyond the usual labels
    span = min(span, max(span / 4, USUAL_SPAN * stream.long_size))
    is_large = abs(error) > max(span, quarantine.LARGE * unit)
    verdict = quarantine.hold(state, y, is_large, stream.count)
    if verdict == quarantine.HELD:
        tail.pending = 0.0
        return IGNORED
    if verdict == quarantine.CHANGED:
        return NEW_WORLD
    if stream.count > quarantine.YOUNG:
        noise.alarm = 0.0
    belief = believe(tail, error / unit, math.sqrt(track(noise, error / unit)), stream.count)
    return NEW_WORLD if belief == 1 and _has_collapsed(stream, state, y) else belief


@inlined
def _has_collapsed(stream: Record, state: Record, y: float) -> bool:
    """Whether the labels have varied far less than they used to, for longer than ever."""
    stream.quick_mean += max(1 / (stream.count + 1), QUICK_RATE) * (y - stream.quick_mean)
    size = abs(y - stream.quick_mean)
    stream.quick_size += QUICK_RATE * (size - stream.quick_size)
    stream.long_size += max(1 / (stream.count + 1), LONG_RATE) * (size - stream.long_size)
    is_calm = stream.quick_size < COLLAPSE * stream.long_size
    return not state.repeats and quarantine.is_unheard_of(state, is_calm)


@inlined
def learn_scales(stream: Record, key: Record, error: float, unit: float, belief: float) -> None:
    square = error**2 if belief == 1 else min(error**2, MOST_GROWTH * unit**2)
    stream.variance += max(1 / (stream.count + 2), OVERALL_RATE) * (square - stream.variance)
    key.variance += max(1 / (key.count + 1), KEY_RATE) * (square - key.variance)
