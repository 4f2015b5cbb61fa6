"""A block of rows through the trees, and on to the answer.

Each leaf is a basis function, whose weight goes on learning row by row. So refits can be rare.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Record, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import copy
from streamreg.learners.adaptive.expert_weights import AGES, age_of
from streamreg.learners.auto import layout as at
from streamreg.learners.auto import screen
from streamreg.learners.auto.blend import learn_mix, mix
from streamreg.learners.auto.likelihood import GAUSSIAN, LOGISTIC, SOFTMAX, expect, outcome
from streamreg.learners.auto.sparse import correct, learn_correction, slowed
from streamreg.learners.auto.state import Block, Forests, Top
from streamreg.learners.base import LEARN, PREDICT, Events
from streamreg.learners.common import calibration as c
from streamreg.learners.common.kalman import clip

TREES, UNIT, START = range(3)  # a row of `Forests.about`
LEAF_PRIOR, LEAF_DRIFT = (0.1, 0.3, 2.0), 1e-3  # of all a row's leaves together, by family
LEVEL_RATE, ERROR_RATE, HELD_RATE = 0.1, 0.2, 0.3
LEAD_RATE, LEAD_PRIOR = 1e-3, 2.0
SHARPNESS_RATE, SHARPNESS_PRIOR = 5e-4, 100.0
TIERS = AGES + 2
TIER_SHARE, TIER_ROWS, TIER_AGE, TIER_RATE = 0.12, 300, 4, 0.03
QUICK_RATE, LONG_RATE = 1e-3, 5e-5


class Row(NamedTuple):
    """What the answer for a number needs of one row of a block."""

    is_fresh: bool
    age: int  # of its key, as a tier
    labels: float  # learned before it
    belief: float
    believed: float
    seen: Record
    note: Floats


@kernel
def find_leaves(forests: Forests, inputs: Floats, by_column: Floats, found: Flags) -> None:
    """Each question is put to all of the rows at once."""
    rows = len(inputs)
    for j in range(len(forests.fill) if len(forests.columns) else 0):
        for r in range(rows):
            value = inputs[r, j]
            by_column[j, r] = forests.fill[j] if math.isnan(value) else value
    for t in range(len(forests.columns)):
        leaves = found[t, :rows]
        for r in range(rows):
            leaves[r] = 0
        for d in range(forests.columns.shape[1]):
            values, threshold = by_column[forests.columns[t, d]], forests.thresholds[t, d]
            for r in range(rows):
                leaves[r] = np.uint8(2) * leaves[r] + np.uint8(values[r] > threshold)


@kernel
def run_top(
    family: int,
    keyed: bool,
    stream: Record,
    key: Record,
    top: Top,
    block: Block,
    events: Events,
    i: int,
    r: int,
) -> None:
    forests, active = top.forests, block.active[r]
    note, said, now, y = events.out[block.notes[r]], block.said[r], block.now, block.labels[r]
    is_anew = block.fresh[r] or family == SOFTMAX
    learns = events.flags[i] & LEARN != 0 and block.beliefs[r] >= 0
    for t in range(len(forests.columns)):
        block.rows[t] = (t << forests.columns.shape[1]) + block.leaves[t, r]
    first = 0
    for f in range(2):
        e, trees = at.RESIDUAL_FOREST + f, int(forests.about[f, TREES])
        scores, unit = now[e, :active], note[at.UNIT]
        copy(scores, said[at.BASE, :active])
        if trees and e == at.DIRECT_FOREST:
            unit = forests.about[f, UNIT]
            for k in range(active):
                scores[k] = forests.about[f, START]
        layer = 0, 2, LEAF_PRIOR[family] / max(trees, 1), LEAF_DRIFT
        leaves = forests.leaves, block.rows[first : first + trees], block.ones
        correct(*leaves, layer, family, unit, scores, block.doubts[e])
        if is_anew:
            copy(said[e], scores)
        if learns:
            layer = slowed(layer, block.delays[r])
            learn_correction(*leaves, layer, family, unit, scores, block.doubts[e], y)
        first += trees
    if is_anew:
        _add_levels(family, active, block.ranges[r], key, said)
    if family != SOFTMAX:
        for e in range(at.RESIDUAL_FOREST, at.EXPERTS):
            if is_anew:
                note[at.NOTED_EXPERTS + e] = said[e, 0]
            said[e, 0] = note[at.NOTED_EXPERTS + e]
    scores = now[0, :active]
    mix(top.mix, said[at.BASE :], scores)

    if family == GAUSSIAN:
        age = age_of(note[at.AGE]) if keyed else AGES - 1
        row = Row(block.fresh[r], age, block.counts[r], block.beliefs[r], y, block.ranges[r], note)
        answering = top.calibration, top.seen[0], top.level
        event = events.flags[i], events.targets[i, 0], events.out[i]
        _answer_number(stream, key, row, answering, event, scores[0], said[at.PLAIN, 0])
    else:
        for k in range(active):
            scores[k] *= 1 + stream.sharpness
        if events.flags[i] & PREDICT:
            _answer_classes(family, scores, events.out[i])
    if not learns:
        return
    if family != GAUSSIAN:
        _learn_sharpness(family, stream, scores, y)
    learn_mix(top.mix, said[at.BASE :], active, family, block.ranges[r].overall, y, block.delays[r])
    expect(family, scores, scores)
    loss = 0.0
    for k in range(active):
        loss += (outcome(family, y, k) - scores[k]) ** 2
    if family == GAUSSIAN:
        key.last_level = y - (said[at.RESIDUAL_FOREST, 0] + said[at.DIRECT_FOREST, 0]) / 2
        key.slow_level += LEVEL_RATE * (key.last_level - key.slow_level)
    stream.quick_loss += max(1 / (block.counts[r] + 1), QUICK_RATE) * (loss - stream.quick_loss)
    stream.long_loss += max(1 / (block.counts[r] + 1), LONG_RATE) * (loss - stream.long_loss)
    if block.counts[r] >= stream.recording_from:
        kept = int(stream.window_rows)
        stream.window_rows += 1
        copy(top.inputs[kept], block.inputs[r])
        top.outcomes[kept, 0], top.outcomes[kept, 1] = y, note[at.UNIT]
        copy(top.outcomes[kept, 2:], said[at.BASE, :active])


@inlined
def _add_levels(family: int, active: int, seen: Record, key: Record, said: Floats) -> None:
    """Two more experts: the forests, plus what they lately got wrong on this key."""
    for k in range(active):
        said[at.LAST_LEVEL, k] = (said[at.RESIDUAL_FOREST, k] + said[at.DIRECT_FOREST, k]) / 2
        said[at.SLOW_LEVEL, k] = said[at.LAST_LEVEL, k]
    if family == GAUSSIAN:
        said[at.LAST_LEVEL, 0] += key.last_level
        said[at.SLOW_LEVEL, 0] += key.slow_level
        for e in range(at.RESIDUAL_FOREST, at.EXPERTS):
            said[e, 0] = screen.clamp(seen, said[e, 0], screen.SPAN_MARGIN)


@inlined
def _learn_sharpness(family: int, stream: Record, scores: Floats, y: float) -> None:
    """A Newton step on a factor of all scores, since a mix of tempered experts is too modest."""
    means = scratch(len(scores))
    expect(family, scores, means)
    slope, first, second = 0.0, 0.0, 0.0
    for k in range(len(scores)):
        slope += (outcome(family, y, k) - means[k]) * scores[k]
        first, second = first + means[k] * scores[k], second + means[k] * scores[k] ** 2
    stream.sharpness_evidence += second - first**2 - SHARPNESS_RATE * stream.sharpness_evidence
    step = slope / (stream.sharpness_evidence + SHARPNESS_PRIOR)
    stream.sharpness = min(max(stream.sharpness + clip(step, 0.05), -0.5), 1.0)


@inlined
def _answer_classes(family: int, scores: Floats, out: Floats) -> None:
    """For classes the first output is the likeliest, and a class that has not come has 0."""
    if family == LOGISTIC:
        expect(family, scores, out)
        return
    probabilities, out[0] = out[at.NOTED_EXPERTS :], 0.0 if len(scores) else math.nan
    expect(family, scores, probabilities)
    for k in range(len(probabilities)):
        if k >= len(scores):
            probabilities[k] = 0.0
        elif probabilities[k] > probabilities[int(out[0])]:
            out[0] = k


@kernel
def _answer_number(
    stream: Record,
    key: Record,
    row: Row,
    answering: tuple[c.Calibration, Record, float],
    event: tuple[int, float, Floats],
    mixed: float,
    plain: float,
) -> None:
    """While the plain line does as well as the mix, it answers: only a line can extrapolate."""
    (calibration, labels, level), (flags, y, out), note = answering, event, row.note
    forecast = scratch(c.FORECAST)
    forecast[c.RAW_MEAN] = mean = mixed + plain_share(stream) * (plain - mixed)
    if row.is_fresh:
        note[at.KEY_ERROR], note[at.TIER] = key.error, _tier(stream, row.age, row.labels, mean)
    forecast[c.ROW_NOISE], forecast[c.DOUBT] = note[at.ROW_NOISE], note[at.DOUBT]
    forecast[c.USUAL], forecast[c.KEY_ERROR] = note[at.UNIT] ** 2, note[at.KEY_ERROR]
    tier = int(note[at.TIER])
    own = calibration.quantiles[tier], calibration.corrections[tier], labels
    if flags & PREDICT:
        if note[at.HELD] and not math.isnan(key.held):  # the latest labels are all that is of use
            forecast[c.RAW_MEAN], forecast[c.DOUBT] = (
                key.last_held if stream.held_lead > 0 else key.held,
                stream.held_variance,
            )
            forecast[c.USUAL] = 0.0
        c.answer(*own, forecast, out, 0, 1)
    if not flags & LEARN:
        return
    belief = row.belief
    if belief >= 0:
        if not note[at.HELD]:
            c.calibrate(*own, forecast, y, belief, level)
        _learn_tiers(stream, row.labels, row.seen, mean)
        believed = row.believed
        rate = max(1 / (note[at.AGE] + 0.4), ERROR_RATE) if note[at.AGE] else 1.0
        key.error += rate * (abs(believed - forecast[c.RAW_MEAN]) - key.error)
        gain = ((believed - mixed) ** 2 - (believed - plain) ** 2) / (2 * row.seen.overall**2)
        stream.lead = (1 - LEAD_RATE) * stream.lead + clip(gain, 10.0)
        key.held, stream.held_variance = math.nan, 0.0
    elif math.isnan(key.held):
        key.held = key.last_held = y
    else:
        stream.held_variance += HELD_RATE * ((y - key.held) ** 2 - stream.held_variance)
        stream.held_lead += HELD_RATE * (
            abs(y - key.held) - abs(y - key.last_held) - stream.held_lead
        )
        key.held, key.last_held = key.held + HELD_RATE * (y - key.held), y
    c.see_label(labels, y)


@inlined
def _tier(stream: Record, age: int, count: float, mean: float) -> int:
    """Young keys, the lowest predictions and the highest are each calibrated apart."""
    if age < TIER_AGE or count < TIER_ROWS or stream.low_tier <= mean <= stream.high_tier:
        return age
    return AGES + (mean > stream.high_tier)


@inlined
def _learn_tiers(stream: Record, count: float, seen: Record, mean: float) -> None:
    if count < 2:
        stream.low_tier = stream.high_tier = mean
    step = seen.overall * max(10 / math.sqrt(count + 10), TIER_RATE)
    stream.low_tier += step * (TIER_SHARE - (mean < stream.low_tier))
    stream.high_tier -= step * (TIER_SHARE - (mean > stream.high_tier))


@kernel
def plain_share(stream: Record) -> float:
    """By the likelihood of the recent labels under each."""
    return 1 / (1 + math.exp(-clip(stream.lead + LEAD_PRIOR, 700.0)))
