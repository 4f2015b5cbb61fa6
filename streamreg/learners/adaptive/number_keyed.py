"""A number per key: the blend of all keys' model, the key's offset from it, and its own model."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Flags, Floats, Record, Records, inlined, kernel
from streamreg.compiled.prefetch import prefetch
from streamreg.compiled.records import records
from streamreg.learners.adaptive.expert_weights import (
    EXPERTS,
    MOVED,
    OWN,
    POOLED,
    charge,
    share_out,
)
from streamreg.learners.adaptive.late_labels import notes_of
from streamreg.learners.adaptive.number_ensemble import (
    EXPLAINED,
    FATE,
    FILTERS,
    KEY_FILTERS,
    LEARNED,
    LEVERAGE,
    note_at,
    note_width,
)
from streamreg.learners.base import AGAIN, LEARN, PREDICT, Arrays, Events
from streamreg.learners.common import quantiles
from streamreg.learners.common.calibration import (
    DOUBT,
    FORECAST,
    KEY_ERROR,
    RAW_MEAN,
    ROW_NOISE,
    USUAL,
    Calibration,
    age_of,
    answer,
    calibrate,
    floor_of,
    see_label,
)
from streamreg.learners.common.kalman import weighed
from streamreg.learners.common.noise import NOISE, track

NEWCOMER = 2.0  # a new key's error variance over that of the keys that the pool knows
OFFSET_RATE, ERROR_RATE = 0.02, 0.1
MOST_LOSS = 8.0
ALIKE = 1e4  # the most variance of a key, over the pool's

# Where each part of a prediction starts, in numbers per target, after the four outputs.
POOL_NOTES = 4
OWN_NOTES = POOL_NOTES + note_width(FILTERS)
BLEND_NOTES = OWN_NOTES + note_width(KEY_FILTERS)
OFFSET, AGE, BLEND_WIDTH = range(FORECAST, FORECAST + 3)  # after the blend's forecast
KEYED_WIDTH = BLEND_NOTES + BLEND_WIDTH


class Keys(NamedTuple):
    """The blend's state. All but the last are by slot."""

    labels: Floats
    offset: Floats  # T
    ratios: Records  # T × 2: the key's error variance over the pool's, without and with offset
    losses: Floats  # T × EXPERTS
    errors: Floats  # T: the mean absolute error of its answers
    cohorts: Floats  # T × AGES × (EXPERTS + 1)


def blank_keys(slots: int, targets: int) -> Arrays:
    return {
        "labels": np.zeros(slots),
        "offset": np.zeros((slots, targets)),
        "ratios": np.tile([NEWCOMER, 1.0, 0.0], (slots, targets, 2, 1)),
        "losses": np.zeros((slots, targets, EXPERTS)),
        "errors": np.zeros((slots, targets)),
        "misfits": np.zeros(slots),
        "pool_clock": np.zeros(slots),
    }


def open_keys(models: Arrays, shared: Arrays) -> Keys:
    ratios = records(models["ratios"], NOISE)
    by_slot = models["labels"], models["offset"], ratios, models["losses"], models["errors"]
    return Keys(*by_slot, shared["cohorts"])


@inlined
def forecast_key(
    keys: Keys, slot: int, t: int, pool: Floats, own: Floats, shares: Floats, note: Floats
) -> None:
    """The experts' means and variances, averaged by their shares."""
    share_out(keys.labels[slot], keys.losses[slot, t], keys.cohorts[t], shares)
    note[OFFSET], note[AGE] = keys.offset[slot, t], age_of(keys.labels[slot])
    mean = (1 - shares[OWN]) * pool[RAW_MEAN] + shares[MOVED] * note[OFFSET]
    note[RAW_MEAN], note[KEY_ERROR] = mean + shares[OWN] * own[RAW_MEAN], keys.errors[slot, t]
    ratio = pool_ratio(keys.ratios[slot, t], shares, own[USUAL] > 0)
    for variance in USUAL, ROW_NOISE, DOUBT:
        note[variance] = ratio * pool[variance] + shares[OWN] * own[variance]


@kernel
def pool_ratio(ratios: Records, shares: Floats, own_has_scale: bool) -> float:
    """The pool's part in a key's variance. Labels that have all been the same give no scale."""
    moved = shares[MOVED] + (0.0 if own_has_scale else shares[OWN])
    return shares[POOLED] * ratios[POOLED].variance + moved * ratios[MOVED].variance


@inlined
def learn_offset(keys: Keys, slot: int, t: int, error: float, pool: Floats, weight: float) -> None:
    """A running mean of the pool's errors on this key, damped for unusual rows."""
    ratios, rest = keys.ratios[slot, t], error - keys.offset[slot, t]
    unit = math.sqrt(pool[ROW_NOISE] + pool[DOUBT])
    track(ratios[POOLED], error / unit)
    track(ratios[MOVED], rest / unit)
    rate, damping = max(1 / (ratios[MOVED].count - 1), OFFSET_RATE), 1 / (1 + pool[LEVERAGE])
    keys.offset[slot, t] += weighed(weight, rate) * rate * damping * rest


@inlined
def squared_losses(errors: Floats, variance: float) -> None:
    """Each expert's excess over the best, in place. Only the squared error favours the mean."""
    least = min(errors[POOLED] ** 2, errors[MOVED] ** 2, errors[OWN] ** 2)
    for k in range(EXPERTS):
        errors[k] = min((errors[k] ** 2 - least) / (2 * variance), MOST_LOSS)


@inlined
def write_quantiles(offsets: Floats, seen: Record, out: Floats, t: int, targets: int) -> None:
    """They come last in a prediction, but for the clock."""
    own = out[len(out) - 1 - len(offsets) * targets + t :]
    quantiles.write(offsets, out[t], out[targets + t], floor_of(seen), own, targets)


@kernel
def blend(
    keys: Keys,
    calibration: Calibration,
    seen: Records,
    experts: Floats,
    level: float,
    levels: Floats,
    forecasts: Flags,
    events: Events,
) -> None:
    """Answer from the notes that the pool and the keys' own models have left."""
    targets = events.targets.shape[1]
    reaches, corrections, offsets = calibration
    for i in range(len(events.slots)):
        slot, out = events.slots[i], events.out[notes_of(events, forecasts, i)]
        prefetch(keys[:5], events.slots[min(i + 2, len(events.slots) - 1)])
        for t in range(targets):
            pool = out[note_at(POOL_NOTES * targets, len(FILTERS), t)]
            own = out[note_at(OWN_NOTES * targets, len(KEY_FILTERS), t)]
            note, y = out[BLEND_NOTES * targets + t * BLEND_WIDTH :], events.targets[i, t]
            if forecasts[i]:
                forecast_key(keys, slot, t, pool, own, experts, note)
            age = int(note[AGE])
            group = reaches[t, age], corrections[t, age], seen[t]
            if events.flags[i] & PREDICT:
                answer(*group, note, out, t, targets)
                write_quantiles(offsets[t, age], seen[t], out, t, targets)
            if not events.flags[i] & LEARN:
                continue
            if pool[USUAL] > 0 and pool[FATE] != EXPLAINED:
                error, variance = y - pool[RAW_MEAN], note[ROW_NOISE] + note[DOUBT]
                weight = events.weights[i]
                if note[ROW_NOISE] > 0:
                    # A key of another scale would drown the bias that the others share.
                    is_believed = pool[FATE] == LEARNED and note[USUAL] < ALIKE * pool[USUAL]
                    score = calibrate(*group, note, y, is_believed, level, weight)
                    quantiles.learn(offsets[t, age], levels, score, group[0].count, weight)
                if pool[FATE] == LEARNED:
                    learn_offset(keys, slot, t, error, pool, weight)
                    rate = max(1 / (keys.labels[slot] + 1), ERROR_RATE)
                    rate = rate if age > 1 else (1.0, 0.7)[age]
                    keys.errors[slot, t] += rate * (abs(y - note[RAW_MEAN]) - keys.errors[slot, t])
                experts[POOLED], experts[MOVED] = error, error - note[OFFSET]
                experts[OWN] = y - own[RAW_MEAN]
                squared_losses(experts, variance * max(corrections[t, age].excess, 1.0))
                charge(keys.losses[slot, t], keys.cohorts[t], age, experts, weight)
            see_label(seen[t], y)
        keys.labels[slot] += events.flags[i] & (LEARN | AGAIN) == LEARN
